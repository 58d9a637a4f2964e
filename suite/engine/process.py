"""Runs one job in a fresh worker process."""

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
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Generic, TypeVar

import psutil

from suite.errors import BadInput
from suite.results.privacy import scrub
from suite.results.schema import Status
from suite.storage import cache_folder, writing
from suite.worker import launch
from suite.worker.jobs import Epoch, Failure, Finished, Job, Ready

Answer = TypeVar("Answer")


class WorkerFailed(Exception):
    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, scrub(reason, words=True)


@dataclass(frozen=True)
class Outcome(Generic[Answer]):
    answer: Answer
    startup_s: float
    wall_s: float
    #: Of the worker and its children.
    cpu_s: float
    windows_peak_bytes: int | None


def run_job(
    job: Job[Answer],
    python: str | None = None,
    patience_s: float = 600.0,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> Outcome[Answer]:
    """Blocks until the job is done. A worker that is silent for `patience_s` is ended."""
    with contextlib.ExitStack() as stack:
        with writing(Path(tempfile.gettempdir()), "Free some space, or set TMPDIR."):
            made = tempfile.TemporaryDirectory(prefix="epochbench-", ignore_cleanup_errors=True)
            scratch = Path(stack.enter_context(made))
            (scratch / "job").write_bytes(pickle.dumps(job, protocol=5))
            log = stack.enter_context((scratch / "log").open("wb"))
        started = time.perf_counter()
        worker = _start(python or sys.executable, scratch, log)
        stack.callback(_end, worker)
        events: queue.SimpleQueue[object] = queue.SimpleQueue()
        threading.Thread(target=_read, args=(worker.stdout, events), daemon=True).start()
        startup_s = 0.0
        while True:
            try:
                event = events.get(timeout=patience_s)
            except queue.Empty:
                raise WorkerFailed(
                    "failed",
                    f"hung: no progress within the time limit of {patience_s:.0f} s. "
                    "If it is only slow, raise --timeout",
                ) from None
            match event:
                case Ready():
                    startup_s = time.perf_counter() - started
                case Epoch():
                    on_epoch(event)
                case Finished(answer):
                    wall_s = time.perf_counter() - started
                    return Outcome(answer, startup_s, wall_s, *_accounts(worker.pid))
                case Failure("bad_input", reason):
                    raise BadInput(reason)
                case Failure(status, reason):
                    raise WorkerFailed("failed" if status == "failed" else "unavailable", reason)
                case _:
                    raise WorkerFailed("failed", _cause_of_death(worker, scratch / "log"))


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


def _accounts(pid: int) -> tuple[float, int | None]:
    cpu_s, peaks = 0.0, []
    for process in _family(pid):
        with contextlib.suppress(psutil.Error):
            cpu_s += sum(process.cpu_times()[:4])
            peaks.append(getattr(process.memory_info(), "peak_wset", 0))
    return cpu_s, max(peaks, default=0) or None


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
