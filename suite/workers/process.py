"""Starts a worker as a child process, reads its events and ends it."""

import contextlib
import os
import pickle
import queue
import signal
import site
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any, TypeVar

import psutil

from suite.cache import cache_folder
from suite.workers import launch, limits
from suite.workers.events import GO_ON, NEW_JOB, Failure
from suite.workers.handle import TIMEOUT_S, OnStage, WorkerFailed, WorkerHandle, ignore
from suite.workers.jobs import Job
from suite.workers.scratch import scratch_folder, writing_scratch

Answer = TypeVar("Answer")

#: The variable through which an implementation's own environment sees the main one's packages.
MAIN_PACKAGES = "EPOCHBENCH_MAIN_PACKAGES"


class Worker(WorkerHandle):
    def __init__(
        self, job: Job[Any], python: str | None = None, timeout_s: float = TIMEOUT_S
    ) -> None:
        super().__init__(timeout_s)
        with contextlib.ExitStack() as stack:
            self.scratch = stack.enter_context(scratch_folder())
            with writing_scratch():
                log = stack.enter_context((self.scratch / "log").open("wb"))
            self.started = time.perf_counter()
            variables = getattr(job, "environment", {})
            self.process = _start(python or sys.executable, self.scratch, log, variables)
            self.pid = self.process.pid
            stack.callback(_kill, self.process)
            pipe = self.process.stdout
            threading.Thread(target=_read_events, args=(pipe, self.events), daemon=True).start()
            self.submit(job)
            self.resources = stack.pop_all()

    def submit(self, job: Job[Any]) -> None:
        with writing_scratch():
            (self.scratch / "job").write_bytes(pickle.dumps(job, protocol=5))
        self._command(NEW_JOB)

    def go_on(self) -> None:
        self._command(GO_ON)

    def _command(self, command: bytes) -> None:
        assert self.process.stdin
        self.mark_working()
        with contextlib.suppress(OSError):  # The worker has died, and `wait` will say why.
            os.write(self.process.stdin.fileno(), command)

    def cause_of_death(self) -> Failure:
        cause, killed = _explain_exit(self.process), self.process.returncode == -9
        log = (self.scratch / "log").read_bytes()[-2000:].decode(errors="replace")
        lines = [] if killed or self.process.returncode is None else log.strip().splitlines()
        last = f". Its last output: {lines[-1][:300]}" if lines else ""
        return Failure("failed", cause + last, killed, died=True, summary=cause)

    def processes(self) -> list[psutil.Process]:
        return process_tree(self.process.pid)


def run_job(
    job: Job[Answer],
    python: str | None = None,
    timeout_s: float = TIMEOUT_S,
    on_stage: OnStage = ignore,
) -> Answer:
    """Run the job in a fresh worker, and return its answer."""
    with contextlib.closing(Worker(job, python, timeout_s)) as worker:
        answer: Answer = worker.finish(on_stage)
        return answer


def main_packages() -> dict[str, str]:
    """Return the variable that lets another interpreter find what a user's model imports."""
    folders = [*site.getsitepackages(), *([site.USER_SITE] if site.ENABLE_USER_SITE else [])]
    return {MAIN_PACKAGES: os.pathsep.join(filter(None, folders))}


def _start(
    python: str, scratch: Path, log: IO[bytes], variables: dict[str, str]
) -> subprocess.Popen[bytes]:
    # Workers are killed, not asked to exit, so their temporary files go where we clean up.
    environment = {"TORCHINDUCTOR_CACHE_DIR": str(cache_folder() / "inductor")}
    environment |= main_packages()
    if limits.cpu_quota():  # This limits the libraries that the threads option does not reach.
        environment["OMP_NUM_THREADS"] = str(limits.cores())
    try:
        return subprocess.Popen(
            [python, launch.__file__, scratch / "job"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment | dict(os.environ) | variables | {"TMPDIR": str(scratch)},
            start_new_session=True,  # Ctrl-C is for the parent, which then ends the worker.
        )
    except OSError as error:
        raise WorkerFailed("unavailable", f"{python} did not start: {error.strerror}") from None


def _read_events(pipe: IO[bytes], events: queue.SimpleQueue[object]) -> None:
    # However the stream ends, cut off or garbled, the worker has nothing more to say.
    with pipe, contextlib.suppress(Exception):
        while True:
            events.put(pickle.load(pipe))
    events.put(None)


def process_tree(pid: int) -> list[psutil.Process]:
    try:
        worker = psutil.Process(pid)
        return [worker, *worker.children(recursive=True)]
    except psutil.Error:
        return []


def _kill(worker: subprocess.Popen[bytes]) -> None:
    if hasattr(os, "killpg"):
        # The group also reaches the children of a worker that has crashed.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.pid, signal.SIGKILL)
    else:
        for process in process_tree(worker.pid):
            with contextlib.suppress(psutil.Error):
                process.kill()
    worker.wait()
    if worker.stdin:
        worker.stdin.close()


def _explain_exit(worker: subprocess.Popen[bytes]) -> str:
    try:
        code = worker.wait(5)
    except subprocess.TimeoutExpired:
        return "its interpreter printed something of its own. Give python= a plain interpreter"
    if code == -9:
        return (
            "killed by SIGKILL, which usually means that the system ran out of memory. "
            "Lower --batch-size or --samples"
        )
    if code < 0:
        return f"crashed with signal {-code} ({signal.strsignal(-code)})"
    return f"crashed with exit status {code}"
