"""Shares the wall time of a profiled epoch among the events that ran in it."""

import gzip
import heapq
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Span:
    """An event of a profiler. Its times are in seconds, from any origin."""

    start: float
    end: float
    name: str
    #: Indices of places. It is empty if nothing says where the event belongs.
    places: tuple[int, ...] = ()
    backward: bool = False
    #: If false, it only surrounds or awaits operations, as a layer's Python does.
    computes: bool = True


def share_time(spans: Sequence[Span]) -> dict[Span, float]:
    """Operations that run side by side get equal parts of each moment.

    While none runs, the moment goes to the other span that began last, if there is one.
    """
    shares = dict.fromkeys(spans, 0.0)
    lasting = [(number, span) for number, span in enumerate(spans) if span.end > span.start]
    edges = [(s.start, True, n) for n, s in lasting] + [(s.end, False, n) for n, s in lasting]
    running: set[Span] = set()
    around: list[tuple[float, float, int]] = []
    before = 0.0
    for moment, begins, number in sorted(edges):
        while around and around[0][1] <= before:
            heapq.heappop(around)
        owners = running or {spans[entry[2]] for entry in around[:1]}
        for owner in owners:
            shares[owner] += (moment - before) / len(owners)
        before, span = moment, spans[number]
        if span.computes:
            running ^= {span}
        elif begins:
            heapq.heappush(around, (-span.start, span.end, number))
    return shares


def trace_file(spans: Sequence[Span], details: Sequence[dict[str, str]]) -> bytes:
    """Return the spans as gzipped JSON in the Trace Event Format, which Perfetto opens.

    That format cannot hold events that overlap in one thread, so each takes the first free lane.
    """
    origin = min((span.start for span in spans), default=0.0)
    titles = {True: "operations", False: "around the operations"}
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": 2 - computes, "args": {"name": title}}
        for computes, title in titles.items()
    ]
    lanes: dict[bool, list[float]] = defaultdict(list)
    for span, args in sorted(zip(spans, details, strict=True), key=lambda pair: pair[0].start):
        ends = lanes[span.computes]
        lane = next((n for n, end in enumerate(ends) if end <= span.start), len(ends))
        ends[lane : lane + 1] = [span.end]
        start_us, end_us = (round(1e6 * (time - origin), 3) for time in (span.start, span.end))
        where = {"pid": 2 - span.computes, "tid": lane + 1, "ts": start_us}
        what = {"ph": "X", "name": span.name or args["layer"], "args": args}
        events.append(what | where | {"dur": round(end_us - start_us, 3)})
    return gzip.compress(json.dumps({"traceEvents": events}).encode(), 3)
