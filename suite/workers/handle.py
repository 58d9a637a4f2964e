"""The parent's handle on a worker, which may be local, on another node, or a group of replicas."""

import contextlib
import queue
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import psutil

from suite.contract import Readback
from suite.errors import BadInput
from suite.results.privacy import scrub
from suite.results.schema import Status
from suite.workers.events import Epoch, Failure, Finished, Stage, Waiting

OnStage = Callable[[Stage], None]
#: Silence is counted in steps no longer than this, so that a pause of the parent is left out.
_STEP_S = 0.5
TIMEOUT_S = 600.0


def ignore(stage: Stage) -> None:
    pass


class WorkerFailed(Exception):
    def __init__(
        self,
        status: Status,
        reason: str,
        out_of_memory: bool = False,
        died: bool = False,
        summary: str = "",
    ) -> None:
        super().__init__(reason)
        self.status, self.reason = status, scrub(reason, words=True)
        self.out_of_memory, self.died = out_of_memory, died
        #: See `Failure.summary`.
        self.summary = scrub(summary or reason, words=True)


class WorkerHung(WorkerFailed):
    pass


class WorkerHandle(ABC):
    """A worker does one job after another, and has hung if `wait` hears nothing for `timeout_s`."""

    #: 0 unless the worker is a single process on this machine.
    pid = 0

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self.silent_s = 0.0
        self.epochs: list[Epoch] = []
        #: Its trainer's settings, if its job sends them before the first epoch.
        self.readback: Readback | None = None
        self.on_stage: OnStage = ignore
        #: None while the worker is busy.
        self.state: Waiting | Finished | None = None
        #: The worker's events, followed by None once it is gone.
        self.events: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.started = time.perf_counter()
        self.resources = contextlib.ExitStack()

    @abstractmethod
    def submit(self, job: Any) -> None: ...

    @abstractmethod
    def go_on(self) -> None:
        """Let a waiting worker continue."""

    def mark_working(self) -> None:
        self.state = None
        self.silent_s = 0.0

    def close(self) -> None:
        self.resources.close()

    def cause_of_death(self) -> Failure:
        return Failure("failed", "its events ended", died=True)

    def processes(self) -> list[psutil.Process]:
        """Return the worker's processes on this machine, with their descendants."""
        return []

    def wait(self, limit_s: float = float("inf"), beside: int = 0) -> bool:
        """Read events for up to `limit_s`. Return True once the worker waits or has finished.

        If `beside` other workers are starting too, a short timeout is stretched.
        """
        timeout_s = max(self.timeout_s, min(self.timeout_s * (1 + beside), TIMEOUT_S))
        deadline = time.perf_counter() + limit_s
        while self.state is None and (now := time.perf_counter()) < deadline:
            step_s = min(_STEP_S, deadline - now)
            try:
                event = self.events.get(timeout=step_s)
            except queue.Empty:
                self.silent_s += step_s
                if self.silent_s >= timeout_s:
                    raise WorkerHung(
                        "failed",
                        f"hung: no progress within the time limit of {timeout_s:.0f} s. "
                        "If it is only slow, raise --timeout",
                    ) from None
            else:
                self._handle(event)
        return self.state is not None

    def _handle(self, event: object) -> None:
        self.silent_s = 0.0
        match event:
            case Waiting() | Finished():
                self.state = event
            case Epoch():
                self.epochs.append(event)
            case Readback():
                self.readback = event
            case Stage():
                self.on_stage(event)
            case Failure("bad_input", reason):
                raise BadInput(reason)
            case Failure(status, reason, out_of_memory, died, summary):
                known: Status = "failed" if status == "failed" else "unavailable"
                raise WorkerFailed(known, reason, out_of_memory, died, summary)
            case _:
                self._handle(self.cause_of_death())

    def finish(self, on_stage: OnStage = ignore) -> Any:
        """Let the worker run to the end of its job, and return the answer."""
        self.on_stage = on_stage
        while self.wait() and not isinstance(self.state, Finished):
            self.go_on()
        assert isinstance(self.state, Finished)
        return self.state.answer

    def total(self, read: Callable[[psutil.Process], float]) -> float:
        """Return the sum of a reading over the worker's processes."""
        total = 0.0
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                total += read(process)
        return total

    def cpu_s(self) -> float:
        return self.total(lambda process: sum(process.cpu_times()[:4]))
