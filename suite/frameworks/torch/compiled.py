"""Reads where a user's code applies torch.compile. Importing this file imports no framework."""

import copy
import inspect
import json
import sys
from collections.abc import Callable
from typing import Any

from suite.frameworks.torch.internals import UNCOMPILED


def build_uncompiled(build: Callable[[], Any]) -> Any:
    """Builds the model, and takes torch.compile off its modules, on which that is noted.

    The layers can then be examined, and the option `compile` decides who compiles them.
    """
    torch: Any = sys.modules["torch"]
    original = torch.compile

    def noting(model: Any = None, **arguments: Any) -> Any:
        module = getattr(model, "__self__", model)  # `Module.compile` passes a method.
        if not isinstance(module, torch.nn.Module) or arguments.get("disable"):
            return original(model, **arguments)
        usual = {key: each.default for key, each in inspect.signature(original).parameters.items()}
        usual |= {"mode": "default", "backend": "inductor"}
        vars(module)["compile_settings"] = {
            key: value if isinstance(value, bool | int | str) else None
            for key, value in arguments.items()
            if value not in (None, usual.get(key))
        }
        # The user's code may go on to load weights by the wrapper's names.
        return original(model, **arguments) if model is module else model

    torch.compile = noting
    try:
        model = build()
    finally:
        torch.compile = original
    return _unwrapped(model)


def _unwrapped(module: Any) -> Any:
    while (inner := getattr(module, UNCOMPILED.name, module)) is not module:
        module = inner
        vars(module).setdefault("compile_settings", {})
    for name, child in [*module.named_children()]:
        if (plain := _unwrapped(child)) is not child:
            setattr(module, name, plain)
    return module


def uncompiled_copy(model: Any) -> Any:
    """Does the same for a finished model, whose arguments for torch.compile are not known."""
    plain = copy.deepcopy(inner := getattr(model, UNCOMPILED.name, model))
    # Copying drops what `Module.compile` has added.
    if inner is not model or vars(inner).keys() - vars(plain).keys():
        vars(plain)["compile_settings"] = {}
    return plain


def compile_arguments(model: Any) -> str:
    """Returns `Code.compiled_with`."""
    settings: dict[str, Any] = {}
    for name, module in model.named_modules():
        if (arguments := vars(module).get("compile_settings")) is not None:
            whole = {"torch.compile": None, **arguments}
            settings |= {"torch.compile of single layers": None} if name else whole
    return json.dumps({"settings": settings})
