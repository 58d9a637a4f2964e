"""Exit statuses, and the one message that goes with a failure."""

import contextlib
import errno
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from suite.errors import BadInput, StorageError, Unavailable
from suite.text import printable

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
OUT_OF_MEMORY = "Out of memory. Close other programs, or lower --samples or --image-size."


def exit_with(status: int, message: str) -> NoReturn:
    with contextlib.suppress(OSError):
        print(printable(message), file=sys.stderr)
    sys.exit(status)


def run_command(command: Callable[[], object]) -> None:
    """Call `command`, and turn each expected failure into one message and an exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A closed terminal ends the run as Ctrl-C does, unless nohup has said otherwise.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            command()
        finally:
            sys.stdout.flush()
    except BadInput as error:
        exit_with(BAD_INPUT, f"Error: {error}")
    except (StorageError, Unavailable) as error:
        exit_with(FAILED, f"Error: {error}")
    except OSError as error:
        exit_with(FAILED, f"Error: {_explain(error)}")
    except MemoryError:
        exit_with(FAILED, f"Error: {OUT_OF_MEMORY}")
    except KeyboardInterrupt:
        exit_with(INTERRUPTED, "Interrupted.")


def _explain(error: OSError) -> str:
    if error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path."
    if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
        return f"{error.strerror or error}. Run `epochbench doctor`."
    # Files are written under `storage.writing`, which names them. That leaves standard output,
    # whose buffer Python would try to write once more as it exits.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return f"Cannot write to standard output: {error.strerror}. Send it to another place."
