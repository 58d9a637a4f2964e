"""Finds what a model does on the host in every step, which a CUDA graph would leave out."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from suite.frameworks.torch.internals import TREE_LEAVES, dispatch_mode

_COPIES = "copies values from the host in every step"
_FACTORIES = (
    *(torch.arange, torch.empty, torch.eye, torch.full, torch.linspace, torch.ones, torch.zeros),
    *(torch.rand, torch.randint, torch.randn, torch.randperm),
)


def refused_by_capture(func: Any, args: Any) -> str | None:
    """Why this operation would make the host wait for a GPU."""
    name = func.overloadpacket.__name__
    if name == "lift_fresh" and args[0].ndim:
        return _COPIES
    if torch.Tag.data_dependent_output in func.tags:
        return "reads a tensor's value in Python"
    by_mask = name == "index" and any(i is not None and i.dtype == torch.bool for i in args[1])
    if by_mask if name == "index" else torch.Tag.dynamic_output_shape in func.tags:
        return "makes a tensor whose shape depends on the data"
    return None


class _Script:
    """The operations of one pass, with all that Python decided about them."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.refusal: str | None = None

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.refusal = self.refusal or refused_by_capture(func, args)
        given = [a.shape if torch.is_tensor(a) else a for a in TREE_LEAVES.get()((args, kwargs))]
        if func.overloadpacket.__name__ == "lift_fresh":
            given.append(args[0].flatten()[:1].tolist())
        plain = [a for a in given if isinstance(a, int | float | torch.Size | list)]
        self.lines.append(f"{func} {plain}")
        return func(*args, **kwargs)


class _Placement(TorchFunctionMode):
    """On a CPU, only the arguments show which tensors would have to cross over to a GPU."""

    copies = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        placed = (kwargs or {}).get("device") is not None
        if func in _FACTORIES:
            self.copies |= not placed and result.ndim > 0
        elif func in (torch.tensor, torch.as_tensor) and args:
            self.copies |= placed and not torch.is_tensor(args[0])
        return result


def _host_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def host_work(forward: Callable[[], object]) -> str | None:
    """As a predicate. The caller has made a first pass already, in which a model may set up."""
    before, scripts = _host_generators(), [_Script(), _Script()]
    placement = _Placement()
    for script in scripts:
        with dispatch_mode(script.run), placement:
            forward()
    if _host_generators() != before:
        return "draws random numbers in Python or NumPy"
    if refusal := scripts[0].refusal or scripts[1].refusal or _COPIES * placement.copies:
        return refusal
    return "changes from step to step in Python" if scripts[0].lines != scripts[1].lines else None
