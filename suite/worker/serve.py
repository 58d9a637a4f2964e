"""A worker's life: read one job, report events to the parent, and never outlive it."""

import contextlib
import ctypes
import os
import pickle
import signal
import sys
import threading
import traceback
from pathlib import Path

from suite.backends.user_functions import describe
from suite.errors import BadInput, Unavailable
from suite.worker.jobs import Failure, Finished

_PR_SET_PDEATHSIG = 1


def serve(job_file: Path) -> None:
    # Events get standard output to themselves; whatever a framework prints goes to the log.
    events = os.dup(1)
    os.dup2(2, 1)
    if hasattr(os, "register_at_fork"):
        # A DataLoader worker that held the pipe open would hide this process's death.
        os.register_at_fork(after_in_child=lambda: os.dup2(2, events))
    watcher = _die_with_parent()
    with os.fdopen(events, "wb") as pipe:

        def emit(event: object) -> None:
            pickle.dump(event, pipe, protocol=5)
            pipe.flush()

        try:
            emit(Finished(pickle.loads(job_file.read_bytes()).run(emit)))
        except Unavailable as error:
            emit(Failure("unavailable", str(error)))
        except BadInput as error:
            emit(Failure("bad_input", str(error)))
        except Exception as error:
            traceback.print_exc()
            emit(Failure("failed", _cause(error)))
    watcher.join()  # The parent reads this process's accounts, then ends it.


def _die_with_parent() -> threading.Thread:
    """The parent holds the other end of standard input, which closes however it dies."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        with contextlib.suppress(OSError):
            os.read(lifeline, 1)
        if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    if sys.platform == "linux":
        # Also covers a hang in native code that holds the GIL, where no thread could run.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    return watcher


def _cause(error: Exception) -> str:
    cause = describe(error)
    signs = ("MemoryError", "ResourceExhausted", "out of memory", "can't allocate", "bad_alloc")
    if any(sign in f"{cause} {error}" for sign in signs):
        return f"ran out of memory ({cause}). Lower --batch-size or --samples"
    return cause
