"""One trial's worker among others: it runs in its turns, and is held between them."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from suite.workers import suspension
from suite.workers.events import Epoch, Waiting
from suite.workers.jobs import Measurement, TimeEpochs
from suite.workers.peer import WorkerFailed
from suite.workers.team import OtherNodes, hire

#: A turn lasts about this long at least, so that refilling the CPU's caches is a small part of it.
TURN_S = 0.1
#: Thread pools spin for up to 0.2 s after their last work, unless they can be suspended.
_SETTLE_S = 0.25
_RECHECK_S = 0.01


@dataclass(frozen=True)
class Entrant:
    name: str
    job: TimeEpochs
    python: str | None
    patience_s: float
    #: An epoch's time in earlier rounds.
    expected_s: float | None = None
    nodes: OtherNodes | None = None


@dataclass(frozen=True)
class Outcome:
    found: Measurement
    #: The first epoch and the timed ones, and then the same of loading alone if that was asked.
    epochs: list[Epoch]
    #: None if it started beside others.
    startup_s: float | None
    #: Its share of the time that the round took.
    wall_s: float
    sliced: bool = False


class TrialFailed(Exception):
    def __init__(self, name: str, failure: WorkerFailed) -> None:
        super().__init__(name)
        self.name, self.failure = name, failure


@contextlib.contextmanager
def _blaming(entrant: Entrant) -> Iterator[None]:
    try:
        yield
    except WorkerFailed as failure:
        raise TrialFailed(entrant.name, failure) from None


class Runner:
    def __init__(self, entrant: Entrant, shares_machine: bool) -> None:
        self.entrant, self.shares_machine = entrant, shares_machine
        with _blaming(entrant):
            self.worker = hire(entrant.job, entrant.python, entrant.patience_s, entrant.nodes)
        self.pid, self.can_suspend = self.worker.pid, False
        self.startup_s: float | None = None
        self.wall_s, self.sliced = 0.0, False
        #: When it was suspended and resumed, for each time that this cut an epoch.
        self.gaps: list[tuple[float, float]] = []
        self.suspended_at: float | None = None

    def await_start(self, beside: int = 0) -> None:
        """Start-up is measured only if no others are starting `beside` it."""
        worker = self.worker
        with _blaming(self.entrant):
            worker.wait(beside=beside)
        if not beside:
            self.startup_s = self.wall_s = time.perf_counter() - worker.started
        is_worker = isinstance(worker.state, Waiting) and worker.state.pid == self.pid
        self.can_suspend = self.shares_machine and suspension.SUPPORTED and is_worker

    @property
    def epochs_left(self) -> int:
        return self.entrant.job.all_epochs - len(self.worker.epochs)

    @property
    def can_be_sliced(self) -> bool:
        """Processes of its own, such as a DataLoader's, would work on while it is suspended."""
        return self.can_suspend and len(self.worker.family()) == 1

    @property
    def expected_s(self) -> float:
        """Of the next epoch. A first epoch, which traces and compiles, is the poorest guide."""
        first, *timed = self.worker.epochs
        if timed:
            return self._without_gaps(timed[-1]).seconds
        return self.entrant.expected_s or first.seconds

    def epochs(self) -> list[Epoch]:
        return [self._without_gaps(epoch) for epoch in self.worker.epochs]

    def _without_gaps(self, epoch: Epoch) -> Epoch:
        ended = epoch.began + epoch.seconds
        lost_s = sum(max(0.0, min(b, ended) - max(a, epoch.began)) for a, b in self.gaps)
        return replace(epoch, seconds=epoch.seconds - lost_s)

    def run_epochs(self, at_least: int = 1) -> None:
        """A turn of whole epochs, with more of them if they are short."""
        goal = self.epochs_left - at_least
        with self._turn() as began:
            while self.epochs_left > max(0, goal) or (
                self.epochs_left and time.perf_counter() - began < TURN_S
            ):
                self.worker.go_on()
                self.worker.wait()

    def run_slice(self, seconds: float) -> bool:
        """A turn within an epoch. True if that epoch is over."""
        with self._turn():
            if self.worker.state:
                self.worker.go_on()
            self.sliced = True
            over = self.worker.wait(seconds)
            # A sleep or a read would pass for free during a suspension, so it is waited out.
            while not over and not suspension.is_computing(self.pid):
                over = self.worker.wait(_RECHECK_S)
        return over

    def finish(self) -> Measurement:
        with self._turn():
            found: Measurement = self.worker.finish()
        if found.peak_rss_bytes is None:  # On Windows, only the parent can ask.
            peak = self.worker.total(lambda process: getattr(process.memory_info(), "peak_wset", 0))
            return replace(found, peak_rss_bytes=int(peak) or None)
        return found

    @contextlib.contextmanager
    def _turn(self) -> Iterator[float]:
        began = time.perf_counter()
        if self.suspended_at is not None:
            if not self.worker.state:
                self.gaps.append((self.suspended_at, began))
            suspension.resume(self.pid)
        with _blaming(self.entrant):
            yield began
        if self.can_suspend:
            suspension.suspend(self.pid)
            self.suspended_at = time.perf_counter()
            suspension.await_suspension(self.pid)
        elif self.shares_machine:
            time.sleep(_SETTLE_S)
        self.wall_s += time.perf_counter() - began
