"""Finds the line of the user's code that made a layer, or that is running."""

import contextlib
import functools
import inspect
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

_FRAMEWORKS = ("torch", "keras", "suite", "optree", "numpy")


def is_user_module(module: str) -> bool:
    """A library of models, such as torchvision, counts as the user's code."""
    return module.partition(".")[0] not in (*_FRAMEWORKS, *sys.stdlib_module_names)


def running_line(outermost: FrameType) -> str:
    """Describes the innermost line of the user's code that runs within `outermost`, if any."""
    frame: FrameType | None = sys._getframe()
    while frame and frame is not outermost:
        file, number = frame.f_code.co_filename, frame.f_lineno
        if is_user_module(frame.f_globals.get("__name__", "")):
            text = linecache.getline(file, number).strip()
            place = f"{Path(file).name}, line {number}"
            return f"{place}: {text[:200]}" if text else place
        frame = frame.f_back
    return ""


@contextlib.contextmanager
def creation_lines(base_class: Any, outermost: FrameType) -> Iterator[dict[int, str]]:
    """Collects the user's line that creates each object of this class, by the object's id."""
    lines: dict[int, str] = defaultdict(str)
    initialise = base_class.__init__

    @functools.wraps(initialise)
    def recording_init(self: Any, *args: Any, **kwargs: Any) -> None:
        lines[id(self)] = running_line(outermost)
        initialise(self, *args, **kwargs)

    # Keras reads the names of the arguments, and does not follow `wraps`.
    recording_init.__signature__ = inspect.signature(initialise)  # type: ignore[attr-defined]
    with mock.patch.object(base_class, "__init__", recording_init):
        yield lines
