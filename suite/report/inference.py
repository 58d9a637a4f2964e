"""The latencies of a run in inference mode, and those of Keras' ways to predict."""

import statistics

from suite.report.page import Section, Table, listed, seconds
from suite.results.schema import ContenderResult, Results

#: With fewer requests, the 99th percentile would be the slowest one.
_FEWEST_FOR_TAIL = 100


def _latencies(contender: ContenderResult) -> list[float]:
    return [latency for trial in contender.trials for latency in trial.latency_s]


def sentences(results: Results) -> list[str]:
    medians = [
        f"{seconds(statistics.median(own))} in {contender.name}"
        for contender in results.ranking()[:3]
        if (own := _latencies(contender))
    ]
    size = results.workload.batch_size
    return [f"At the median, a batch of {size:,} takes {listed(medians)}."] if medians else []


def _latency(results: Results) -> Section:
    rows = []
    for contender in results.ranking():
        if own := _latencies(contender):
            enough = len(own) >= _FEWEST_FOR_TAIL
            tail = statistics.quantiles(own, n=100, method="inclusive")[-1] if enough else None
            times = map(seconds, (statistics.median(own), tail))
            rows.append([contender.name, str(contender.options.get("call", "-")), *times])
            rows[-1].append(f"{len(own):,}")
    headers = ["contender", "call", "median", "99th percentile", "batches"]
    notes = ["A latency runs from a batch in the host's memory to its outputs there."]
    if any(row[3] == "-" for row in rows):
        notes.append(f"The percentile needs {_FEWEST_FOR_TAIL} batches: raise --epochs.")
    return Section("Latency", Table(headers, rows, text_columns=(0, 1)), notes)


def _alternatives(results: Results) -> Section:
    tried = {
        contender.name: found
        for contender in results.ranking()
        if (found := [trial.alternatives_s for trial in contender.trials if trial.alternatives_s])
    }
    ways = list(dict.fromkeys(way for found in tried.values() for way in found[0]))
    rows = [
        [name, *(seconds(statistics.median(each.get(way, 0) for each in found)) for way in ways)]
        for name, found in tried.items()
    ]
    note = (
        "These medians come from a short try, so they are hints. The option call ranks one, as in "
        "keras_tf:call=direct. predict is called once for each batch here, and given many batches "
        "it sets itself up only once."
    )
    return Section("Ways to call Keras", Table(["contender", *ways], rows), [note])


def sections(results: Results) -> list[Section]:
    return [_latency(results), _alternatives(results)]
