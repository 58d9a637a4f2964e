"""Suspending a worker in the middle of its work.

Only Linux does this: there, a suspended worker still dies with its parent.
"""

import contextlib
import os
import signal
import sys
from pathlib import Path

SUPPORTED = sys.platform == "linux"


def suspend(pid: int) -> None:
    os.kill(pid, signal.SIGSTOP)


def await_suspension(pid: int) -> None:
    """Returns once every thread has stopped, or the process has died."""
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def resume(pid: int) -> None:
    os.kill(pid, signal.SIGCONT)


def is_computing(pid: int) -> bool:
    """Whether any of its threads is running, or ready to."""
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            # The state follows the thread's name, which is in brackets and may hold anything.
            if (thread / "stat").read_bytes().rpartition(b")")[2].startswith(b" R"):
                return True
    return False
