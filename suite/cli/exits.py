"""Exit statuses, and the one message that goes with a failure."""

import contextlib
import io
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from suite.errors import BadInput, StorageError, Unavailable
from suite.text import printable

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def leave(status: int, message: str) -> NoReturn:
    with contextlib.suppress(OSError):
        print(printable(message), file=sys.stderr)
    sys.exit(status)


def guarded(command: Callable[[], object]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        command()
    except BadInput as error:
        leave(BAD_INPUT, f"Error: {error}")
    except (StorageError, Unavailable) as error:
        leave(FAILED, f"Error: {error}")
    except KeyboardInterrupt:
        leave(INTERRUPTED, "Interrupted.")
