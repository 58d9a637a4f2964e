"""Keeps a user's code on the CPU of a machine that has a GPU."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_CPU = torch.device("cpu")


def hide_gpus() -> None:
    """From now on, code that asks for the best device gets the CPU, as its model does."""
    for module in (torch.cuda, torch.mps, torch.backends.mps):
        if module.is_available():
            vars(module).update(is_available=lambda: False, device_count=lambda: 0)


class _CpuMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to and args[1:] and isinstance(args[1], str | int | torch.device):
            args = (args[0], _CPU, *args[2:])
        if kwargs.get("device") is not None:
            kwargs["device"] = _CPU
        return func(*args, **kwargs)


def on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function use the CPU wherever its code names a device, as in `x.cuda()`."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with _CpuMode():
            return function(*args, **kwargs)

    return call
