"""Runs any model in float64, whatever types its code asks for."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_CASTS = dict(zip(_FLOATS, ("float", "half", "bfloat16"), strict=True))
_ACCESSORS = ("__get__", "__set__", "__setitem__")


class _Float64Mode(TorchFunctionMode):
    def __init__(self, types: tuple[torch.dtype, ...]) -> None:
        super().__init__()
        self.types, self.casts = types, {_CASTS[dtype] for dtype in types}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, dict(kwargs or {})
        if name in self.casts:
            return args[0].double()
        if name == "rms_norm" and not args[3:] and kwargs.get("eps") is None:
            kwargs["eps"] = 2**-23  # The default follows the type.
        in_place = name.endswith("_") and not name.endswith("__")
        kept = 1 if in_place or name in _ACCESSORS else 0  # These need the tensor, not a copy.
        given = [*args[:kept], *map(self.convert, args[kept:])]
        if name == "conv2d" and given[1:]:  # In float64, its gradient refuses some strides.
            given[1] = given[1].clone(memory_format=torch.contiguous_format)
        return func(*given, **{key: self.convert(value) for key, value in kwargs.items()})

    def convert(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self.convert, value))
        if isinstance(value, torch.dtype) and value in self.types:
            return torch.float64
        return value.double() if torch.is_tensor(value) and value.dtype in self.types else value


@contextlib.contextmanager
def in_float64(
    weights: Iterable[torch.Tensor], types: tuple[torch.dtype, ...] = _FLOATS
) -> Iterator[None]:
    """Computes in float64 in place of `types`. The weights get their types back afterwards."""
    narrow = [(tensor, tensor.dtype) for tensor in weights if tensor.dtype in types]
    default = torch.get_default_dtype()
    for tensor, _ in narrow:
        tensor.grad = None
        tensor.data = tensor.data.double()
    torch.set_default_dtype(torch.float64)
    try:
        with _Float64Mode(types):
            yield
    finally:
        torch.set_default_dtype(default)
        for tensor, dtype in narrow:
            tensor.grad = None
            tensor.data = tensor.data.to(dtype)


def backward(loss: torch.Tensor) -> None:
    """Unlike `loss.backward()`, this stays in the function modes, which recomputed layers need."""
    if loss.requires_grad:
        torch.autograd.backward(get_gradient_edge(loss), torch.ones_like(loss))
