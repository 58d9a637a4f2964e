"""The parts of a run's report that are about replicas."""

import statistics
from itertools import pairwise

from suite.report.page import Section, Table, counted, interval, listed, percent, ratio
from suite.results import scaling, standing
from suite.results.schema import Results
from suite.text import format_bytes


def winners(results: Results) -> list[str]:
    """For each number of replicas. A change needs a winner on both of its sides."""
    parts = {n: part for n, part in scaling.by_count(results).items() if len(part.ranking()) > 1}
    sentences, found = [], []
    for count, part in parts.items() if len(results.workload.replicas) > 1 else ():
        start = f"With {counted(count, 'replica')},"
        if name := standing.winner(part):
            found.append((count, scaling.plain_name(part.contender(name))))
            some = " of those that were ranked" * (len(part.ranking()) < len(part.contenders))
            sentences.append(f"{start} {found[-1][1]} is fastest{some}.")
        else:
            sentences.append(f"{start} there is no clear winner.")
    for (fewer, before), (more, after) in pairwise(found):
        names = [{*map(scaling.plain_name, parts[count].ranking())} for count in (fewer, more)]
        if before != after and {before, after} <= names[0] & names[1]:
            sentences.append(f"The winner changes between {fewer} and {more} replicas.")
    return sentences


def speedups(results: Results) -> Section:
    rows = []
    for step in scaling.steps(results):
        found, bounds = step.speedup, "none"
        if found.low and found.high:
            bounds = f"{percent(found.low / step.factor)}-{percent(found.high / step.factor)}"
            bounds = "too wide" if found.high > 100 * found.low else bounds
        rows.append(
            [
                scaling.plain_name(step.scaled),
                f"{step.base.replicas} to {step.scaled.replicas}",
                ratio(found.ratio),
                interval(found.low, found.high),
                percent(found.ratio / step.factor),
                bounds,
            ]
        )
    headers = ["contender", "replicas", "speed-up", "95% interval", "efficiency", "95% interval"]
    note = "The efficiency is the speed-up divided by the growth in replicas."
    return Section("Scaling", Table(headers, rows), [note])


def memory(results: Results) -> Section:
    rows = []
    for contender in results.ranking():
        resident, on_devices = (
            [
                statistics.median(peaks)
                for peaks in zip(*(getattr(t, key) for t in contender.trials), strict=False)
            ]
            for key in ("process_rss_bytes", "replica_device_bytes")
        )
        for replica in range(contender.replicas if resident else 0):
            sharing = contender.replicas // len(resident)
            own = format_bytes(resident[replica // sharing])
            row = [
                contender.name * (not replica),
                str(replica),
                own + f", shared by {sharing}" * (sharing > 1),
            ]
            rows.append([*row, format_bytes(on_devices[replica]) if on_devices[replica:] else "-"])
    width = 3 + any(row[3] != "-" for row in rows)
    headers = ["contender", "replica", "its process", "on its device"][:width]
    return Section("Memory of each replica", Table(headers, [row[:width] for row in rows]))


def describe_replicas(results: Results) -> str:
    """To follow the name of the device."""
    counts, nodes = results.workload.replicas, results.workload.nodes
    if (counts, nodes) == ([1], 1):
        return ""
    number = listed([*map(str, counts[:-1]), counted(counts[-1], "replica")])
    return f", with {number}" + f" on each of {nodes} nodes" * (nodes > 1)
