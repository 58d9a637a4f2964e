"""Suspends a worker in the middle of its work.

This is done only on Linux, where a suspended worker still dies with its parent.
"""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

SUPPORTED = sys.platform == "linux"


def suspend(pid: int) -> float:
    """Wait until all threads have stopped or the process has died. Return when it was signalled."""
    os.kill(pid, signal.SIGSTOP)
    signalled_at = time.perf_counter()
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    return signalled_at


def resume(pid: int) -> None:
    os.kill(pid, signal.SIGCONT)


def is_computing(pid: int) -> bool:
    """Return whether any of the process's threads is running, or ready to."""
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            # The state follows the thread's name, which is in brackets and may hold anything.
            if (thread / "stat").read_bytes().rpartition(b")")[2].startswith(b" R"):
                return True
    return False
