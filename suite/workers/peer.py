"""Whatever does jobs for the parent: a worker, one on another node, or a team of them."""

import contextlib
import queue
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import psutil

from suite.errors import BadInput
from suite.results.privacy import scrub
from suite.results.schema import Status
from suite.workers.events import Epoch, Failure, Finished, Stage, Waiting

OnStage = Callable[[Stage], None]
#: Silence is counted in steps no longer than this, so a pause of the parent is not charged.
_STEP_S = 0.5
PATIENCE_S = 600.0


def ignore(stage: Stage) -> None:
    pass


class WorkerFailed(Exception):
    def __init__(
        self, status: Status, reason: str, out_of_memory: bool = False, died: bool = False
    ) -> None:
        super().__init__(reason)
        self.status, self.reason = status, scrub(reason, words=True)
        self.out_of_memory, self.died = out_of_memory, died


class Peer(ABC):
    """Does one job after another. One that is silent for `patience_s` while awaited has failed."""

    #: 0 unless it is one process on this machine.
    pid = 0

    def __init__(self, patience_s: float) -> None:
        self.patience_s, self.silent_s = patience_s, 0.0
        self.epochs: list[Epoch] = []
        self.on_stage: OnStage = ignore
        #: Where it stands. None while it works.
        self.state: Waiting | Finished | None = None
        self.events: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.started, self.resources = time.perf_counter(), contextlib.ExitStack()

    @abstractmethod
    def submit(self, job: Any) -> None: ...

    @abstractmethod
    def go_on(self) -> None: ...

    def close(self) -> None:
        self.resources.close()

    def last_words(self) -> Failure:
        """Why its events have ended."""
        return Failure("failed", "its events ended", died=True)

    def family(self) -> list[psutil.Process]:
        """Its processes on this machine, with their descendants."""
        return []

    def wait(self, limit_s: float = float("inf"), beside: int = 0) -> bool:
        """Until it is waiting or has finished, or for `limit_s`. False if it is still at work.

        `beside` other workers are starting too, so a short time limit is stretched.
        """
        patience_s = max(self.patience_s, min(self.patience_s * (1 + beside), PATIENCE_S))
        deadline = time.perf_counter() + limit_s
        while self.state is None and (now := time.perf_counter()) < deadline:
            step_s = min(_STEP_S, deadline - now)
            try:
                event = self.events.get(timeout=step_s)
            except queue.Empty:
                self.silent_s += step_s
                if self.silent_s >= patience_s:
                    raise WorkerFailed(
                        "failed",
                        f"hung: no progress within the time limit of {patience_s:.0f} s. "
                        "If it is only slow, raise --timeout",
                    ) from None
            else:
                self._take(event)
        return self.state is not None

    def _take(self, event: object) -> None:
        self.silent_s = 0.0
        match event:
            case Waiting() | Finished():
                self.state = event
            case Epoch():
                self.epochs.append(event)
            case Stage():
                self.on_stage(event)
            case Failure("bad_input", reason):
                raise BadInput(reason)
            case Failure(status, reason, out_of_memory, died):
                known: Status = "failed" if status == "failed" else "unavailable"
                raise WorkerFailed(known, reason, out_of_memory, died)
            case _:
                self._take(self.last_words())

    def finish(self, on_stage: OnStage = ignore) -> Any:
        """Let it work to the end of its job, and return the answer."""
        self.on_stage = on_stage
        while self.wait() and not isinstance(self.state, Finished):
            self.go_on()
        assert isinstance(self.state, Finished)
        return self.state.answer

    def total(self, read: Callable[[psutil.Process], float]) -> float:
        found = 0.0
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                found += read(process)
        return found

    def cpu_s(self) -> float:
        return self.total(lambda process: sum(process.cpu_times()[:4]))
