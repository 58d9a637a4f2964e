"""A worker's main loop. It runs the parent's jobs, sends back events, and dies with the parent."""

import contextlib
import ctypes
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from pathlib import Path

from suite.errors import ON_ABORT, BadInput, Unavailable, describe_error
from suite.frameworks.gpu_errors import is_out_of_memory
from suite.workers.events import NEW_JOB, Failure, Finished, Waiting

_PR_SET_PDEATHSIG = 1


def serve(job_file: Path) -> None:
    # Events get standard output to themselves; whatever a framework prints goes to the log.
    events = os.dup(1)
    os.dup2(2, 1)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _after_fork(events))
    _die_with_parent()
    commands = _read_commands()
    with os.fdopen(events, "wb") as pipe:

        def emit(event: object) -> None:
            pickle.dump(event, pipe, protocol=5)
            pipe.flush()
            if isinstance(event, Waiting):
                commands.get()

        def refuse(message: str) -> None:
            emit(Failure("bad_input", message))
            os._exit(1)

        ON_ABORT.append(refuse)
        # The parent ends this process, once it has read its CPU time and memory.
        while commands.get() == NEW_JOB:
            try:
                emit(Finished(pickle.loads(job_file.read_bytes()).run(emit)))
            except Unavailable as error:
                emit(Failure("unavailable", str(error)))
            except BadInput as error:
                emit(Failure("bad_input", str(error)))
            except Exception as error:
                traceback.print_exc()
                emit(_failure(error))


def _read_commands() -> queue.SimpleQueue[bytes]:
    """Queue the commands from standard input, and exit when the parent's death closes it."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    commands: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        with contextlib.suppress(OSError):
            while command := os.read(pipe, 1):
                commands.put(command)
        if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    return commands


def _die_with_parent() -> None:
    """Have the kernel end this process, which works even if it is suspended or the GIL is held."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _after_fork(events: int) -> None:
    """Close the event pipe in a forked child, which would otherwise hide the worker's death."""
    os.dup2(2, events)
    # The signal comes when the thread that forked ends, so only the main one will do.
    if threading.current_thread().name == "MainThread":
        _die_with_parent()


def _failure(error: Exception) -> Failure:
    cause, kind = describe_error(error), type(error).__name__
    if is_out_of_memory(error):
        words = "ran out of memory ({}). Lower --batch-size or --samples"
        return Failure("failed", words.format(cause), True, summary=words.format(kind))
    summary = f"{kind}, whose message is left out because it can quote your data"
    return Failure("failed", cause, summary=summary)
