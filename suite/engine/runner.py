"""Drives one trial's worker, which runs during its turns and is suspended between them."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from suite.plan.energy import Meter, Tally
from suite.workers import suspension
from suite.workers.events import Epoch, Waiting
from suite.workers.handle import WorkerFailed
from suite.workers.jobs import Measurement, TimeEpochs
from suite.workers.replica_group import OtherNodes, start_worker

#: A turn lasts about this long at least, so that refilling the CPU's caches is a small part of it.
TURN_S = 0.1
#: Thread pools spin for up to 0.2 s after their last work, unless they can be suspended.
_SETTLE_S = 0.25
_RECHECK_S = 0.01


@dataclass(frozen=True)
class TrialSpec:
    """All that is needed to start one contender's trial."""

    name: str
    job: TimeEpochs
    python: str | None
    timeout_s: float
    #: How long an epoch took in the contender's latest trial.
    expected_s: float | None = None
    nodes: OtherNodes | None = None
    meter: Meter | None = None


@dataclass(frozen=True)
class TrialOutcome:
    measurement: Measurement
    #: The first epoch and the timed ones, and then the same of loading alone if that was asked.
    epochs: list[Epoch]
    #: None if the worker started at the same time as others.
    startup_s: float | None
    #: The trial's share of the time that the round took.
    wall_s: float
    sliced: bool = False
    #: The mean power during its timed epochs.
    watts: float | None = None


class TrialFailed(Exception):
    def __init__(self, name: str, failure: WorkerFailed) -> None:
        super().__init__(name)
        self.name, self.failure = name, failure


@contextlib.contextmanager
def _failing_as(name: str) -> Iterator[None]:
    try:
        yield
    except WorkerFailed as failure:
        raise TrialFailed(name, failure) from None


class Runner:
    def __init__(self, spec: TrialSpec, shares_machine: bool) -> None:
        self.spec, self.shares_machine = spec, shares_machine
        with _failing_as(spec.name):
            self.worker = start_worker(spec.job, spec.python, spec.timeout_s, spec.nodes)
        self.pid = self.worker.pid
        self.can_suspend = self.sliced = False
        self.startup_s: float | None = None
        self.wall_s = 0.0
        #: The start and end of each suspension that fell within an epoch.
        self.gaps: list[tuple[float, float]] = []
        self.suspended_at: float | None = None
        self.energy = Tally(spec.meter)

    def await_start(self, beside: int = 0) -> None:
        """Wait for the worker to be ready. That is timed only if no others start `beside` it."""
        worker = self.worker
        with _failing_as(self.spec.name):
            worker.wait(beside=beside)
        if not beside:
            self.startup_s = self.wall_s = time.perf_counter() - worker.started
        # Behind a wrapper script, the process that we started is not the one that computes.
        is_worker = isinstance(worker.state, Waiting) and worker.state.pid == self.pid
        self.can_suspend = self.shares_machine and suspension.SUPPORTED and is_worker

    @property
    def epochs_left(self) -> int:
        return self.spec.job.all_epochs - len(self.worker.epochs)

    @property
    def can_be_sliced(self) -> bool:
        """Child processes, such as a DataLoader's, would work on while the worker is suspended."""
        return self.can_suspend and len(self.worker.processes()) == 1

    @property
    def expected_s(self) -> float:
        """The next epoch's likely time. A first epoch compiles, so it is the last resort."""
        first, *timed = self.worker.epochs
        if timed:
            return self._without_gaps(timed[-1]).seconds
        return self.spec.expected_s or first.seconds

    def epochs(self) -> list[Epoch]:
        """Return the epochs so far, without the time for which the worker was suspended."""
        return [self._without_gaps(epoch) for epoch in self.worker.epochs]

    def _without_gaps(self, epoch: Epoch) -> Epoch:
        ended = epoch.began + epoch.seconds
        lost_s = sum(max(0.0, min(b, ended) - max(a, epoch.began)) for a, b in self.gaps)
        return replace(epoch, seconds=epoch.seconds - lost_s)

    def run_epochs(self, at_least: int = 1) -> None:
        """Take a turn of whole epochs, with more of them if they are short."""
        goal = self.epochs_left - at_least
        with self._turn() as began:
            while self.epochs_left > max(0, goal) or (
                self.epochs_left and time.perf_counter() - began < TURN_S
            ):
                with self._metering():
                    self.worker.go_on()
                    self.worker.wait()

    def run_slice(self, seconds: float) -> bool:
        """Take a turn within an epoch. Return whether that epoch is over."""
        with self._turn(), self._metering():
            if self.worker.state:
                self.worker.go_on()
            self.sliced = True
            over = self.worker.wait(seconds)
            # A sleep or a read would pass for free during a suspension, so it is waited out.
            while not over and not suspension.is_computing(self.pid):
                over = self.worker.wait(_RECHECK_S)
        return over

    def try_epoch(self, limit_s: float) -> bool:
        """Take a turn of one epoch. Return whether that ended within the limit."""
        with self._turn():
            self.worker.go_on()
            # If this process was paused past the limit, the epoch's end may be waiting unread.
            return self.worker.wait(limit_s) or self.worker.wait(_RECHECK_S)

    def finish(self) -> Measurement:
        with self._turn():
            measured: Measurement = self.worker.finish()
        if measured.peak_rss_bytes is None:  # On Windows, only the parent can ask.
            peak = self.worker.total(lambda process: getattr(process.memory_info(), "peak_wset", 0))
            return replace(measured, peak_rss_bytes=int(peak) or None)
        return measured

    @property
    def watts(self) -> float | None:
        return self.energy.watts

    def _metering(self) -> contextlib.AbstractContextManager[None]:
        """Count the energy of all or part of an epoch, if that is a timed one."""
        is_timed = 0 < len(self.worker.epochs) <= self.spec.job.epochs
        return self.energy.counting() if is_timed else contextlib.nullcontext()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[float]:
        began = time.perf_counter()
        if self.suspended_at is not None:
            if not self.worker.state:
                self.gaps.append((self.suspended_at, began))
            suspension.resume(self.pid)
        with _failing_as(self.spec.name):
            yield began
        if self.can_suspend:
            self.suspended_at = suspension.suspend(self.pid)
        elif self.shares_machine:
            time.sleep(_SETTLE_S)
        self.wall_s += time.perf_counter() - began
