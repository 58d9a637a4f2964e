"""A worker process, as its parent sees it."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import psutil

from suite.errors import BadInput
from suite.results.privacy import scrub
from suite.results.schema import Status
from suite.storage import cache_folder, writing
from suite.worker import launch
from suite.worker.events import GO_ON, NEW_JOB, Epoch, Failure, Finished, Stage, Waiting
from suite.worker.jobs import Job

Answer = TypeVar("Answer")
OnStage = Callable[[Stage], None]
#: Silence is counted in steps no longer than this, so a pause of the parent is not charged.
_STEP_S = 0.5
_PATIENCE_S = 600.0


def _ignore(stage: Stage) -> None:
    pass


class WorkerFailed(Exception):
    def __init__(self, status: Status, reason: str, out_of_memory: bool = False) -> None:
        super().__init__(reason)
        self.status, self.reason = status, scrub(reason, words=True)
        self.out_of_memory = out_of_memory


class Worker:
    """Does one job after another. One that is silent for `patience_s` while awaited has failed."""

    def __init__(
        self, job: Job[Any], python: str | None = None, patience_s: float = _PATIENCE_S
    ) -> None:
        self.patience_s, self.silent_s = patience_s, 0.0
        self.epochs: list[Epoch] = []
        self.on_stage: OnStage = _ignore
        #: Where it stands. None while it works.
        self.state: Waiting | Finished | None = None
        self.events: queue.SimpleQueue[object] = queue.SimpleQueue()
        with contextlib.ExitStack() as stack:
            with _writing_scratch():
                made = tempfile.TemporaryDirectory(
                    prefix="epochbench-", dir=_scratch_root(), ignore_cleanup_errors=True
                )
                self.scratch = Path(stack.enter_context(made))
                log = stack.enter_context((self.scratch / "log").open("wb"))
            self.started = time.perf_counter()
            self.process = _start(python or sys.executable, self.scratch, log)
            stack.callback(_end, self.process)
            pipe = self.process.stdout
            threading.Thread(target=_read, args=(pipe, self.events), daemon=True).start()
            self.submit(job)
            self.close: Callable[[], None] = stack.pop_all().close

    def submit(self, job: Job[Any]) -> None:
        with _writing_scratch():
            (self.scratch / "job").write_bytes(pickle.dumps(job, protocol=5))
        self._command(NEW_JOB)

    def go_on(self) -> None:
        self._command(GO_ON)

    def _command(self, command: bytes) -> None:
        assert self.process.stdin
        self.state, self.silent_s = None, 0.0
        with contextlib.suppress(OSError):  # It has died, and `wait` will say why.
            os.write(self.process.stdin.fileno(), command)

    def wait(self, limit_s: float = float("inf"), beside: int = 0) -> bool:
        """Until it is waiting or has finished, or for `limit_s`. False if it is still at work.

        `beside` other workers are starting too, so a short time limit is stretched.
        """
        patience_s = max(self.patience_s, min(self.patience_s * (1 + beside), _PATIENCE_S))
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
            case Failure(status, reason, out_of_memory):
                failed = status == "failed"
                raise WorkerFailed("failed" if failed else "unavailable", reason, out_of_memory)
            case _:
                cause = _cause_of_death(self.process, self.scratch / "log")
                raise WorkerFailed("failed", cause, self.process.returncode == -9)

    def finish(self, on_stage: OnStage = _ignore) -> Any:
        """Let it work to the end of its job, and return the answer."""
        self.on_stage = on_stage
        while self.wait() and not isinstance(self.state, Finished):
            self.go_on()
        assert isinstance(self.state, Finished)
        return self.state.answer

    def family(self) -> list[psutil.Process]:
        """The process and its descendants."""
        return _family(self.process.pid)

    def total(self, read: Callable[[psutil.Process], float]) -> float:
        found = 0.0
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                found += read(process)
        return found

    def cpu_s(self) -> float:
        return self.total(lambda process: sum(process.cpu_times()[:4]))


def run_job(
    job: Job[Answer],
    python: str | None = None,
    patience_s: float = _PATIENCE_S,
    on_stage: OnStage = _ignore,
) -> Answer:
    """In a fresh process."""
    with contextlib.closing(Worker(job, python, patience_s)) as worker:
        answer: Answer = worker.finish(on_stage)
        return answer


def _scratch_root() -> Path:
    """A DataLoader's workers put a socket below it, and hang if its path exceeds 103 bytes."""
    root = tempfile.gettempdir()
    return Path("/tmp" if len(os.fsencode(root)) > 51 and os.access("/tmp", os.W_OK) else root)


def _writing_scratch() -> contextlib.AbstractContextManager[None]:
    return writing(_scratch_root(), "Free some space, or set TMPDIR.")


def _start(python: str, scratch: Path, log: IO[bytes]) -> subprocess.Popen[bytes]:
    # Workers are killed, not asked to exit, so their temporary files go where we clean up.
    environment = {"TORCHINDUCTOR_CACHE_DIR": str(cache_folder() / "inductor")} | dict(os.environ)
    try:
        return subprocess.Popen(
            [python, launch.__file__, scratch / "job"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment | {"TMPDIR": str(scratch)},
            start_new_session=True,  # Ctrl-C is for the parent, which then ends the worker.
        )
    except OSError as error:
        raise WorkerFailed("unavailable", f"{python} did not start: {error.strerror}") from None


def _read(pipe: IO[bytes], events: queue.SimpleQueue[object]) -> None:
    # However the stream ends, cut off or garbled, the worker has nothing more to say.
    with pipe, contextlib.suppress(Exception):
        while True:
            events.put(pickle.load(pipe))
    events.put(None)


def _family(pid: int) -> list[psutil.Process]:
    try:
        worker = psutil.Process(pid)
        return [worker, *worker.children(recursive=True)]
    except psutil.Error:
        return []


def _end(worker: subprocess.Popen[bytes]) -> None:
    if hasattr(os, "killpg"):
        # The group also reaches the children of a worker that has crashed.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.pid, signal.SIGKILL)
    else:
        for process in _family(worker.pid):
            with contextlib.suppress(psutil.Error):
                process.kill()
    worker.wait()
    if worker.stdin:
        worker.stdin.close()


def _cause_of_death(worker: subprocess.Popen[bytes], log: Path) -> str:
    try:
        code = worker.wait(5)
    except subprocess.TimeoutExpired:
        return "its interpreter printed something of its own. Give python= a plain interpreter"
    lines = log.read_bytes()[-2000:].decode(errors="replace").strip().splitlines()
    last = f". Its last output: {lines[-1][:300]}" if lines else ""
    if code == -9:
        return (
            "killed by SIGKILL, which usually means that the system ran out of memory. "
            "Lower --batch-size or --samples"
        )
    if code < 0:
        return f"crashed with signal {-code} ({signal.strsignal(-code)}){last}"
    return f"crashed with exit status {code}{last}"
