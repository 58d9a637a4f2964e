"""Finds the line of the user's code that made a layer, or that is running."""

import contextlib
import functools
import inspect
import linecache
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, takewhile
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

_FRAMEWORKS = ("torch", "keras", "suite", "optree", "numpy")


def is_user_module(module: str) -> bool:
    """A library of models, such as torchvision, counts as the user's code."""
    return module.partition(".")[0] not in (*_FRAMEWORKS, *sys.stdlib_module_names)


def running_line(outermost: FrameType, error: Exception | None = None) -> str:
    """Describes the innermost line of the user's code that runs within `outermost`, if any.

    With an error, the lines that it has left count too.
    """
    left = [*traceback.walk_tb(error.__traceback__)][::-1] if error else []
    running = takewhile(
        lambda each: each[0] is not outermost, traceback.walk_stack(sys._getframe())
    )
    for frame, number in chain(left, running):
        if is_user_module(frame.f_globals.get("__name__", "")):
            if (file := frame.f_code.co_filename) == "<dynamic-code>":  # cloudpickle's word.
                file = frame.f_globals.get("__file__", file)
            text = linecache.getline(file, number).strip()
            place = f"{Path(file).name}, line {number}"
            return f"{place}: {text[:200]}" if text else place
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
