"""Finds the numbers that a model keeps in Python, such as a count of its steps."""

import sys
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from suite.models.code.ownership import is_installed
from suite.models.inspect.port import Port

_DEEPEST, _MOST_ITEMS = 4, 1000


def python_numbers(port: Port) -> dict[str, str]:
    """Returns each number in the layers, and in the user's classes and files, by its name."""
    owners: dict[str, Any] = {"the global ": {}}
    for label, layer in port.layers():
        owners[f"{label.name}." if label.name else ""] = vars(layer)
        if _is_the_users((kind := type(layer)).__module__):
            method = getattr(kind, "call" if port.api == "keras" else "forward")
            owners[f"{kind.__name__}."] = vars(kind)
            owners["the global "] |= getattr(method, "__globals__", {})
    return {
        prefix + path: repr(number)  # As text, NaN equals itself.
        for prefix, names in owners.items()
        for name, value in names.items()
        if not str(name).startswith("__")
        for path, number in _numbers(name, value, _DEEPEST)
    }


@cache
def _is_the_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return not is_installed(Path(file)) if file else module not in sys.stdlib_module_names


def _numbers(path: str, value: Any, depth: int) -> Iterator[tuple[str, float]]:
    if isinstance(value, int | float):
        yield path, value
    elif depth and isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in islice(items, _MOST_ITEMS):
            yield from _numbers(f"{path}[{key!r}]", item, depth - 1)
    elif depth and not isinstance(value, torch.nn.Module | type | ModuleType):
        own = _is_the_users(type(value).__module__) or type(value).__name__.endswith("Namespace")
        for name, item in getattr(value, "__dict__", {}).items() if own else ():
            yield from _numbers(f"{path}.{name}", item, depth - 1)
