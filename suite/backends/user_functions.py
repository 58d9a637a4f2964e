"""Calls the user's function that builds a model, and finds their line in a traceback."""

import importlib.util
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from suite.backends.handing import unpack
from suite.backends.patching import host_seeded
from suite.contract.code import Source
from suite.errors import BadInput

_folders: set[Path] = set()


@cache
def _load(path: Path) -> ModuleType:
    # As when Python runs it as a script: its neighbours can be imported, and it sees no flags.
    _folders.add(path.parent)
    sys.path.insert(0, str(path.parent))
    sys.argv[:] = [str(path)]
    sys.dont_write_bytecode = True
    name = f"user_model_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise BadInput(f"{path} is not a Python file. Give FILE.py:FUNCTION.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _function(source: Source) -> Callable[[], Any]:
    if source.pickled:
        return unpack(source)
    function = getattr(_load(Path(source.path)), source.function, None)
    if not callable(function):
        raise BadInput(f"{source.path} has no function {source.function}. Check the name.")
    return function


def call(source: Source, kind: type, kind_name: str) -> Any:
    try:
        with host_seeded():  # For constants that the model draws: every worker must get the same.
            model = _function(source)()
    except BadInput:
        raise
    except (Exception, SystemExit) as error:
        raise BadInput(
            f"{source} raised {describe(error)}. It must build the model when it is called with "
            "no arguments."
        ) from None
    if not isinstance(model, kind):
        raise BadInput(f"{source} returned {type(model).__name__}. Return a {kind_name}.")
    return model


def describe(error: BaseException) -> str:
    text = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split())
    return f"{type(error).__name__}: {text[:400]}".rstrip(".: ") + _users_line(error)


def _users_line(error: BaseException) -> str:
    """The innermost line of the user's own, ready to append to a message; or nothing."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        ours = "site-packages" in path.parts or Path(__file__).parents[1] in path.parents
        if not ours and _folders.intersection(path.parents):
            return f" ({path.name}, line {frame.lineno}: {frame.line})"
    return ""
