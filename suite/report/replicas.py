"""The parts of a run's report that are about replicas."""

import statistics
from collections.abc import Iterable
from itertools import pairwise

from suite.report.answer import ranked_only
from suite.report.page import Section, Table, listed, percent, ratio_cells
from suite.results import scaling, standing
from suite.results.schema import Results
from suite.text import counted, format_bytes


def winners(results: Results) -> list[str]:
    """Name the winner for each number of replicas, and say where it changes."""
    if len(results.workload.replicas) < 2:
        return []
    parts = {n: part for n, part in scaling.by_count(results).items() if len(part.ranking()) > 1}
    sentences, fastest = [], {}
    for count, part in parts.items():
        start = f"With {counted(count, 'replica')},"
        if name := standing.winner(part):
            fastest[count] = scaling.plain_name(part.contender(name))
            sentences.append(f"{start} {fastest[count]} is fastest{ranked_only(part)}.")
        else:
            sentences.append(f"{start} there is no clear winner.")
    for fewer, more in pairwise(fastest):
        both = {fastest[fewer], fastest[more]}
        ranked = ({*map(scaling.plain_name, parts[count].ranking())} for count in (fewer, more))
        if len(both) == 2 and all(both <= names for names in ranked):
            sentences.append(f"The winner changes between {fewer} and {more} replicas.")
    return sentences


def speedups(results: Results) -> Section:
    rows = []
    for step in scaling.steps(results):
        name, speedup = scaling.plain_name(step.scaled), step.speedup
        counts = f"{step.base.replicas} to {step.scaled.replicas}"
        bounds = "none"
        if speedup.low and speedup.high:
            bounds = f"{percent(speedup.low / step.factor)}-{percent(speedup.high / step.factor)}"
            bounds = "too wide" if speedup.high > 100 * speedup.low else bounds
        efficiency = percent(speedup.ratio / step.factor)
        rows.append([name, counts, *ratio_cells(speedup), efficiency, bounds])
    headers = ["contender", "replicas", "speed-up", "95% interval", "efficiency", "95% interval"]
    note = "The efficiency is the speed-up divided by the growth in replicas."
    return Section("Scaling", Table(headers, rows), [note], main=True)


def memory(results: Results) -> Section:
    rows = []
    for contender in results.ranking():
        processes = _median_sizes(trial.process_rss_bytes for trial in contender.trials)
        devices = _median_sizes(trial.replica_device_bytes for trial in contender.trials)
        if not processes:
            continue
        per_process = contender.replicas // len(processes)
        shared = f", shared by {per_process}" if per_process > 1 else ""
        for replica in range(contender.replicas):
            process = processes[replica // per_process] + shared
            device = devices[replica] if replica < len(devices) else "-"
            rows.append([contender.name, str(replica), process, device])
    table = Table(["contender", "replica", "its process", "on its device"], rows).grouped()
    note = "A process's peak includes what its allocator kept."
    return Section("Memory of each replica", table.without_empty("on its device"), [note])


def _median_sizes(trials: Iterable[list[int]]) -> list[str]:
    return [format_bytes(statistics.median(peaks)) for peaks in zip(*trials, strict=False)]


def describe_replicas(results: Results) -> str:
    """Return the words that follow the device's name in the description of a workload."""
    counts, nodes = results.workload.replicas, results.workload.nodes
    if (counts, nodes) == ([1], 1):
        return ""
    number = listed([*map(str, counts[:-1]), counted(counts[-1], "replica")])
    return f", with {number} on each of {nodes} nodes" if nodes > 1 else f", with {number}"
