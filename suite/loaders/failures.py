"""Words a loader's failure, with the line of the user's code that is to blame."""

import contextlib
import inspect
import re
import signal
import traceback
from collections.abc import Iterator
from typing import Any

from suite.errors import BadInput
from suite.models.code.ownership import users_line


class Stalled(BaseException):
    """A loader's own `except Exception` cannot swallow this."""


def definition(thing: Any) -> list[tuple[str, int]]:
    """Returns where a function begins, or the method by which a dataset gives its samples."""
    while hasattr(thing, "dataset"):
        thing = thing.dataset
    parts = thing, getattr(thing, "__getitem__", None), getattr(thing, "__iter__", None)
    codes = [part.__code__ for part in parts if inspect.isfunction(part) or inspect.ismethod(part)]
    return [(code.co_filename, code.co_firstlineno) for code in codes[:1]]


@contextlib.contextmanager
def blaming(suspects: list[tuple[str, int]], timeout_s: float = 0) -> Iterator[None]:
    """Turns a failure inside into a message. Without a line of their own, it names `suspects`."""

    def give_up(*_: Any) -> None:
        raise Stalled

    if watched := timeout_s and hasattr(signal, "setitimer"):
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, timeout_s)
    try:
        yield
    except (BadInput, MemoryError):
        raise
    except (Exception, Stalled, SystemExit) as error:
        places = [(f.filename, f.lineno or 0) for f in traceback.extract_tb(error.__traceback__)]
        # An error in another process or in TensorFlow brings its traceback along as text.
        quoted = [(m[1], int(m[2])) for m in re.finditer(r'File "(.+)", line (\d+)', str(error))]
        line = users_line([*suspects, *places, *quoted])
        if isinstance(error, Stalled):
            raise BadInput(
                f"Your loader gave no batch for {timeout_s:g} s{line}. If it is only slow, raise "
                "--timeout."
            ) from None
        named = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", str(error), re.MULTILINE)
        cause = named[-1] if quoted and named else f"{type(error).__name__}: {error}"
        cause = " ".join(cause.split())[:400].rstrip(".: ")
        raise BadInput(f"Your loader raised {cause}{line}. Correct that.") from None
    finally:
        if watched:
            signal.setitimer(signal.ITIMER_REAL, 0)
