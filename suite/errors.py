"""The failures that are reported as a message, and how any other error becomes one line."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

#: The folders from which this process has loaded the user's code.
USER_FOLDERS: set[Path] = set()
#: In a worker, holds the function that sends the parent a refusal and ends the process.
ON_ABORT: list[Callable[[str], None]] = []


class BadInput(ValueError):
    """The request cannot be carried out. The message gives the cause and the remedy."""


class WrongPart(BadInput):
    """The remedy is to give a file or a folder within or around the one that was given."""


class Unavailable(Exception):
    """This machine cannot run a contender. The message gives the reason."""


class StorageError(Exception):
    """A file could not be written. The message names its path."""


class NodeLost(Unavailable):
    """Another machine of the run is gone. The message names it."""


class DataNotice(str):
    """A notice that names something in the user's data, and so stays out of shared files."""


class Remark(str):
    """A notice that most runs of its kind have, and that a brief report therefore leaves out."""


def abort(message: str) -> NoReturn:
    """Refuse from within others' code. A worker ends at once, so no handler there gets to run."""
    for end in ON_ABORT:
        end(message)
    raise BadInput(message)


def describe_error(error: BaseException) -> str:
    """The error's type and text, with the innermost line of the user's code that led to it."""
    text = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split())
    summary = f"{type(error).__name__}: {text[:400]}".rstrip(".: ")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        in_library = "site-packages" in path.parts or Path(__file__).parent in path.parents
        if not in_library and USER_FOLDERS.intersection(path.parents):
            return f"{summary} ({path.name}, line {frame.lineno}: {frame.line})"
    return summary
