"""Profiles one epoch, and sums the events up by place, phase and kind."""

import gc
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

_TRIES = 3


@dataclass
class Recording:
    spans: list[Span] = field(default_factory=list)
    #: The names of operations that ran inside those of the spans.
    inner_kernels: set[str] = field(default_factory=set)
    missed: list[MissedPath] = field(default_factory=list)


class Profiler(ABC):
    """One is made before the first epoch, so that a compiler can see its scopes."""

    scopes: Scopes

    #: How many programs had been compiled at the end of each epoch.
    compiled: tuple[int, ...] = ()

    def compilations(self) -> int:
        """Return how many programs the framework has compiled or traced so far."""
        return 0

    def note_epoch(self) -> None:
        self.compiled += (self.compilations(),)

    @abstractmethod
    def recording(self, folder: Path) -> AbstractContextManager[object]:
        """Run the framework's profiler, which writes into `folder`."""

    @abstractmethod
    def read(self, folder: Path) -> Recording: ...

    def profile(self, run: Callable[[int, Any], None], steps: int) -> tuple[Profile, bytes] | None:
        """Profile an epoch of `run`, which is like a trainer's `fit`. Also return a trace file.

        The fastest of a few tries counts. A disturbance would be blamed on whatever it hit, and
        so would the page faults while the heap grows to hold a profiler's small allocations.
        """
        with tempfile.TemporaryDirectory() as root:
            seconds = {}
            for number in range(_TRIES):
                (folder := Path(root, str(number))).mkdir()
                with ExitStack() as stack:
                    run(1, clock := _Clock(stack, self.recording(folder)))
                seconds[folder] = clock.seconds
                gc.collect()
            fastest = min(seconds, key=seconds.__getitem__)
            recording = self.read(fastest)
        # A profiler that may not see the device records nothing, which would pass for overhead.
        if not any(span.computes for span in recording.spans):
            return None
        if len({*self.compiled}) > 1:
            what = "compiles its step again during timed epochs, as batches of a new shape demand"
            recording.missed.append(MissedPath("", what))
        return summarize(recording, self.scopes, seconds[fastest], steps)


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
    kernels: dict[tuple[tuple[int, ...], str, str, bool], dict[str, float]]
    kernels = defaultdict(lambda: defaultdict(float))
    details = []
    for span, seconds in shares.items():
        # Between its layers, the model's own Python is mostly that of our marks.
        own = tuple(index for index in span.places if span.computes or places[index].name)
        own = own or (unknown if span.computes else overhead,)
        phase, kind = _classify(span, [places[index] for index in own])
        kernels[own, phase, kind, span.computes][span.name if span.computes else ""] += seconds
        names = " + ".join(places[index].name or "the model" for index in own)
        details.append({"layer": names, "phase": phase, "kind": kind})
    uncovered_s = max(0.0, epoch_s - sum(shares.values()))
    kernels[(overhead,), profile.OVERHEAD, kinds.BETWEEN, False][""] += uncovered_s
    costs = tuple(
        Cost(*key[:3], max(own, key=own.__getitem__), float(f"{sum(own.values()) / steps:.4g}"))
        for key, own in kernels.items()
        if any(own.values())
    )
    names_seen = recording.inner_kernels | {span.name for span in shares}
    missed = (*recording.missed, *kinds.unfused({cost.kind for cost in costs}, names_seen))
    return Profile(scopes.api, places, costs, missed), trace_file(list(shares), details)
