"""Profiles one epoch, and sums the events up by place, phase and kind."""

import gc
import itertools
import tempfile
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from suite.contract import profile
from suite.contract.profile import Cost, MissedPath, Place, Profile
from suite.profiling import kinds
from suite.profiling.scopes import Scopes
from suite.profiling.spans import Span, share_time, trace_file

_SETTLED, _MOST_TRIES = 1.01, 3


@dataclass
class Recording:
    spans: list[Span] = field(default_factory=list)
    #: The names of operations that ran inside those of the spans.
    inner_kernels: set[str] = field(default_factory=set)
    missed: list[MissedPath] = field(default_factory=list)


class Profiler(ABC):
    """One is made before the first epoch, so that a compiler can see its scopes."""

    scopes: Scopes

    @abstractmethod
    def recording(self, folder: Path) -> AbstractContextManager[object]:
        """Run the framework's profiler, which writes into `folder`."""

    @abstractmethod
    def read(self, folder: Path) -> Recording: ...

    def profile(
        self, run: Callable[[int, Any], None], steps: int, peak_bytes: Callable[[], int | None]
    ) -> tuple[Profile, bytes]:
        """Profile one epoch of `run`, which is like a trainer's `fit`. Also return a trace file.

        A profiler's small allocations make the heap grow, and the page faults would count towards
        the largest operations. So it tries again until the process's memory has settled.
        """
        for tries in itertools.count(1):
            with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
                before = peak_bytes() or 0
                run(1, clock := _Clock(stack, self.recording(Path(folder))))
                if (peak_bytes() or 0) <= _SETTLED * before or tries == _MOST_TRIES:
                    recording = self.read(Path(folder))
                    break
            gc.collect()
        return summarize(recording, self.scopes, clock.seconds, steps)


@dataclass
class _Clock:
    stack: ExitStack
    recording: AbstractContextManager[object]
    began: float = 0.0
    seconds: float = 0.0

    def start(self, warm_up: Callable[[], object] = lambda: None) -> None:
        warm_up()
        self.stack.enter_context(self.recording)
        self.began = time.perf_counter()

    def stop(self, loss: float | None) -> None:
        self.seconds = time.perf_counter() - self.began
        self.stack.close()


def _classify(span: Span, places: Sequence[Place]) -> tuple[str, str]:
    """Return the span's phase and kind."""
    part = "" if places[0].type else places[0].name
    kind = kinds.of_operation(span.name, places[0]) if span.computes else kinds.BETWEEN
    if part == profile.INPUT:
        return part, part
    if not span.computes:
        return profile.OVERHEAD, kind
    if part == profile.UPDATE:
        return part, part
    if span.backward:
        return profile.BACKWARD, kind
    return (profile.UNKNOWN if part == profile.UNKNOWN else profile.FORWARD), kind


def summarize(
    recording: Recording, scopes: Scopes, epoch_s: float, steps: int
) -> tuple[Profile, bytes]:
    unknown, overhead = (scopes.index(Place(part)) for part in (profile.UNKNOWN, profile.OVERHEAD))
    places, shares = tuple(scopes.places), share_time(recording.spans)
    kernels: dict[tuple[tuple[int, ...], str, str], dict[str, float]]
    kernels = defaultdict(lambda: defaultdict(float))
    details = []
    for span, seconds in shares.items():
        # Between its layers, the model's own Python is mostly that of our marks.
        own = tuple(index for index in span.places if span.computes or places[index].name)
        own = own or (unknown if span.computes else overhead,)
        phase, kind = _classify(span, [places[index] for index in own])
        kernels[own, phase, kind][span.name if span.computes else ""] += seconds
        names = " + ".join(places[index].name or "the model" for index in own)
        details.append({"layer": names, "phase": phase, "kind": kind})
    uncovered_s = max(0.0, epoch_s - sum(shares.values()))
    kernels[(overhead,), profile.OVERHEAD, kinds.BETWEEN][""] += uncovered_s
    costs = tuple(
        Cost(*key, max(own, key=own.__getitem__), float(f"{sum(own.values()) / steps:.4g}"))
        for key, own in kernels.items()
        if any(own.values())
    )
    names_seen = recording.inner_kernels | {span.name for span in shares}
    missed = (*recording.missed, *kinds.unfused({cost.kind for cost in costs}, names_seen))
    return Profile(scopes.api, places, costs, missed), trace_file(list(shares), details)
