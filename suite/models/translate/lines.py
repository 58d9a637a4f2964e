"""Finds the line of the user's code that made a layer, or that is running."""

import contextlib
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

_FRAMEWORKS = ("torch", "keras", "suite", "optree", "numpy")


def is_users(module: str) -> bool:
    """A library of models counts as the user's."""
    return module.partition(".")[0] not in (*_FRAMEWORKS, *sys.stdlib_module_names)


def running_line(outermost: FrameType | None = None) -> str:
    frame: FrameType | None = sys._getframe()
    while frame and frame is not outermost:
        file, number = frame.f_code.co_filename, frame.f_lineno
        if is_users(frame.f_globals.get("__name__", "")):
            text = linecache.getline(file, number).strip()
            return f"{Path(file).name}, line {number}" + f": {text[:200]}" * bool(text)
        frame = frame.f_back
    return ""


@contextlib.contextmanager
def noting_lines(kind: Any, outermost: FrameType) -> Iterator[dict[int, str]]:
    """The line that made each object of this class, by its id."""
    lines: dict[int, str] = {}
    initialise = kind.__init__

    @functools.wraps(initialise)
    def noting(self: Any, *args: Any, **kwargs: Any) -> None:
        lines[id(self)] = running_line(outermost)
        initialise(self, *args, **kwargs)

    # Keras reads the names of the arguments, and does not follow `wraps`.
    vars(noting)["__signature__"] = inspect.signature(initialise)
    with mock.patch.object(kind, "__init__", noting):
        yield lines
