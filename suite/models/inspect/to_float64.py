"""Runs any model in float64, whatever types its code asks for."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode

NARROW = (torch.float32, torch.float16, torch.bfloat16)
_CASTS = dict(zip(NARROW, ("float", "half", "bfloat16"), strict=True))


class _Widened(TorchFunctionMode):
    def __init__(self, types: tuple[torch.dtype, ...]) -> None:
        super().__init__()
        self.types, self.casts = types, {_CASTS[dtype] for dtype in types}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__
        if name in self.casts:
            return args[0].double()
        # What is read or written must stay the very tensor that it is.
        kept = int((name.endswith("_") and not name.endswith("__")) or name in _ON_THE_TENSOR)
        given = [*args[:kept], *map(self.widen, args[kept:])]
        return func(*given, **{key: self.widen(value) for key, value in (kwargs or {}).items()})

    def widen(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self.widen, value))
        if isinstance(value, torch.dtype) and value in self.types:
            return torch.float64
        return value.double() if torch.is_tensor(value) and value.dtype in self.types else value


_ON_THE_TENSOR = ("__get__", "__set__", "__setitem__")


@contextlib.contextmanager
def widened(
    weights: Iterable[torch.Tensor], types: tuple[torch.dtype, ...] = NARROW
) -> Iterator[None]:
    """The weights get their own types back afterwards."""
    narrow = [(tensor, tensor.dtype) for tensor in weights if tensor.dtype in types]
    default = torch.get_default_dtype()
    for tensor, _ in narrow:
        tensor.data, tensor.grad = tensor.data.double(), None
    torch.set_default_dtype(torch.float64)
    try:
        with _Widened(types):
            yield
    finally:
        torch.set_default_dtype(default)
        for tensor, dtype in narrow:
            tensor.grad = None
            tensor.data = tensor.data.to(dtype)


def backward(loss: torch.Tensor) -> None:
    """`loss.backward()` would leave the function modes, which a checkpointed layer needs again."""
    if loss.requires_grad:
        torch.autograd.backward(get_gradient_edge(loss), torch.ones_like(loss))
