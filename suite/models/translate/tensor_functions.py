"""The nodes for torch's functions that have no weights. Each takes torch's arguments."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from suite.models.translate import graph as g
from suite.models.translate.graph import Untranslatable
from suite.models.translate.recording import Handler, Recorder

_PLAIN = (
    *("relu", "relu6", "silu", "hardswish", "hardsigmoid", "sigmoid", "tanh", "mish", "selu"),
    *("softsign", "exp", "sqrt", "abs", "square"),
)
_SYMBOLS = {"+": "add", "-": "sub subtract", "*": "mul multiply", "/": "div divide truediv"}
_ACROSS = "across the samples of a batch"


def _activation(function: str, r: Recorder, y: Tensor, x: Tensor, inplace: bool = False) -> None:
    r.add(y, g.Activation(function), [r.node(x)])


def _gelu(r: Recorder, y: Tensor, x: Tensor, approximate: str = "none") -> None:
    _activation("gelu_tanh" if approximate == "tanh" else "gelu", r, y, x)


def _leaky_relu(
    r: Recorder, y: Tensor, x: Tensor, negative_slope: float = 0.01, inplace: bool = False
) -> None:
    r.add(y, g.Activation("leaky_relu", (negative_slope,)), [r.node(x)])


def _elu(r: Recorder, y: Tensor, x: Tensor, alpha: float = 1.0, inplace: bool = False) -> None:
    r.add(y, g.Activation("elu", (alpha,)), [r.node(x)])


def _softplus(r: Recorder, y: Tensor, x: Tensor, beta: float = 1, threshold: float = 20) -> None:
    if beta != 1:
        raise Untranslatable("softplus with a beta")
    _activation("softplus", r, y, x)


def _hardtanh(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    min_val: Any = -1.0,
    max_val: Any = 1.0,
    inplace: bool = False,
) -> None:
    if any(
        b is None or (torch.is_tensor(b) and (b.ndim or b in r.known)) for b in (min_val, max_val)
    ):
        raise Untranslatable("clamping without two fixed bounds")
    bounds = float(min_val), float(max_val)
    op = g.Activation("relu6") if bounds == (0, 6) else g.Activation("hardtanh", bounds)
    r.add(y, op, [r.node(x)])


def _clamp(r: Recorder, y: Tensor, x: Tensor, min: Any = None, max: Any = None) -> None:
    _hardtanh(r, y, x, min, max)


def _softmax(
    log: bool, r: Recorder, y: Tensor, x: Tensor, dim: int, _stacklevel: int = 0, dtype: Any = None
) -> None:
    if dim is None or dim % y.ndim == r.node(x).batch:
        raise Untranslatable(f"softmax without an axis, or {_ACROSS}")
    r.add(y, g.Softmax(dim % y.ndim, log), [r.node(x)])


def _arithmetic(symbol: str, r: Recorder, y: Tensor, a: Any, b: Any) -> None:
    for x, noise in ((a, b), (b, a)):
        mask = r.masks.get(noise) if torch.is_tensor(noise) else None
        if mask and mask.scaled and symbol == "*":
            shape = (1,) * (y.ndim - noise.ndim) + tuple(noise.shape)
            return dropout(r, y, x, 1 - mask.kept, shape)
    r.add(y, g.Arithmetic(symbol), *r.operands((a, b), y.shape))
    return None


def _reversed(symbol: str, r: Recorder, y: Tensor, a: Any, b: Any) -> None:
    _arithmetic(symbol, r, y, b, a)


def dropout(r: Recorder, y: Tensor, x: Tensor, rate: float, mask: Sequence[int]) -> None:
    """`mask` is the shape of what is drawn."""
    shared = tuple(axis for axis, size in enumerate(mask) if size < y.shape[axis])
    if r.node(x).batch in shared:
        raise Untranslatable("dropout with one mask for the whole batch")
    if rate:
        r.add(y, g.Dropout(round(rate, 12), shared), [r.node(x)])
    else:
        r.known[y] = r.node(x)


def _matmul(r: Recorder, y: Tensor, a: Tensor, b: Tensor) -> None:
    if a not in r.known or b not in r.known:
        raise Untranslatable("a product with a matrix outside a dense layer")
    if r.node(a).batch or r.node(b).batch or not a.ndim == b.ndim > 2:
        raise Untranslatable(f"a matrix product {_ACROSS}")
    r.add(y, g.MatMul(), [r.node(a), r.node(b)])


def _cat(r: Recorder, y: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> None:
    nodes, batch = r.operands(tensors, y.shape)
    if dim % y.ndim == batch:
        raise Untranslatable(f"concatenating {_ACROSS}")
    if nodes[1:]:
        r.add(y, g.Concat(dim % y.ndim), nodes, batch)
    else:
        r.known[y] = nodes[0]


def reshape(r: Recorder, y: Tensor, x: Tensor, *shape: Any, **named: Any) -> None:
    node = r.node(x)
    old, new = next(group for group in g.axis_groups(node.shape, y.shape) if node.batch in group[0])
    if len(old) > 1 or len(new) > 1:
        raise Untranslatable(f"a reshape {_ACROSS}")
    if node.shape == y.shape:
        r.known[y] = node
    else:
        r.add(y, g.Reshape(), [node], new[0])


def _permute(r: Recorder, y: Tensor, x: Tensor, *order: Any, dims: Any = None) -> None:
    given = dims or (order[0] if isinstance(order[0], Sequence) else order)
    axes = tuple(axis % y.ndim for axis in given)
    r.add(y, g.Permute(axes), [r.node(x)], axes.index(r.node(x).batch))


def _transpose(r: Recorder, y: Tensor, x: Tensor, dim0: int = -2, dim1: int = -1) -> None:
    axes = list(range(y.ndim))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    _permute(r, y, x, axes)


def _movedim(r: Recorder, y: Tensor, x: Tensor, source: Any, destination: Any) -> None:
    sizes = torch.empty(tuple(range(y.ndim)), device="meta").movedim(source, destination).shape
    _permute(r, y, x, tuple(sizes))


def _getitem(r: Recorder, y: Tensor, x: Tensor, key: Any) -> None:
    keys = list(key) if isinstance(key, tuple) else [key]
    if not all(k is None or k is ... or type(k) in (int, slice) for k in keys):
        raise Untranslatable("indexing with a tensor or a list")
    node, keys = r.node(x), [k for k in keys if k is not None]
    if ... not in keys:
        keys.append(...)
    place = keys.index(...)
    keys[place : place + 1] = [slice(None)] * (x.ndim - len(keys) + 1)
    entries = tuple(range(size)[k] for size, k in zip(node.shape, keys, strict=True))
    if keys[node.batch] != slice(None) and entries[node.batch] != range(node.shape[node.batch]):
        raise Untranslatable(f"indexing {_ACROSS}")
    if entries != tuple(map(range, node.shape)):
        batch = sum(isinstance(entry, range) for entry in entries[: node.batch])
        r.add(x := x[tuple(keys)], g.Index(entries), [node], batch)
    reshape(r, y, x)


def _split(r: Recorder, ys: Sequence[Tensor], x: Tensor, *given: Any, **named: Any) -> None:
    """Also `chunk` and `unbind`. The results show the sizes."""
    dropped = ys[0].ndim < x.ndim
    axis, start = named.get("dim", (*given, 0, 0)[0 if dropped else 1]) % x.ndim, 0
    for y in ys:
        size = 1 if dropped else y.shape[axis]
        _getitem(r, y, x, (*[slice(None)] * axis, start if dropped else slice(start, start + size)))
        start += size


def reduce(
    function: str,
    r: Recorder,
    y: Any,
    x: Tensor,
    dim: Any,
    keepdim: bool = False,
    dtype: Any = None,
) -> None:
    if torch.is_tensor(dim):
        raise Untranslatable("the maximum of two tensors")
    node, given = r.node(x), [dim] if isinstance(dim, int) else dim
    axes = tuple(sorted(axis % x.ndim for axis in given or range(x.ndim)))
    if node.batch in axes:
        raise Untranslatable(f"{function} {_ACROSS}")
    batch = node.batch - (not keepdim) * sum(axis < node.batch for axis in axes)
    r.add(y if torch.is_tensor(y) else y.values, g.Reduce(function, axes, keepdim), [node], batch)


def _pad(
    r: Recorder, y: Tensor, x: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None
) -> None:
    pairs = [(pad[first], pad[first + 1]) for first in range(0, len(pad), 2)]
    amounts = ((0, 0),) * (y.ndim - len(pairs)) + tuple(reversed(pairs))
    if mode not in ("constant", "reflect") or min(pad, default=0) < 0:
        raise Untranslatable(f"{mode} padding" if min(pad, default=0) >= 0 else "negative padding")
    if any(amounts[r.node(x).batch]):
        raise Untranslatable(f"padding {_ACROSS}")
    if any(pad):
        r.add(y, g.Pad(amounts, float(value or 0), mode == "reflect"), [r.node(x)])
    else:
        r.known[y] = r.node(x)


HANDLERS: dict[str, Handler] = {
    **{name: partial(_activation, name) for name in _PLAIN},
    **{
        prefix + name: partial(_reversed if prefix == "r" else _arithmetic, symbol)
        for symbol, names in _SYMBOLS.items()
        for name in names.split()
        for prefix in ("", "i", "r")
    },
    "true_divide": partial(_arithmetic, "/"),
    "pow": partial(_arithmetic, "**"),
    "neg": lambda r, y, x: _arithmetic("*", r, y, x, -1),
    "gelu": _gelu,
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "softplus": _softplus,
    "hardtanh": _hardtanh,
    **dict.fromkeys(("clamp", "clip"), _clamp),
    "softmax": partial(_softmax, False),
    "log_softmax": partial(_softmax, True),
    **dict.fromkeys(("matmul", "bmm"), _matmul),
    **dict.fromkeys(("cat", "concat", "concatenate"), _cat),
    **dict.fromkeys(("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"), reshape),
    **dict.fromkeys(("view_as", "reshape_as"), reshape),
    "permute": _permute,
    **dict.fromkeys(("transpose", "swapaxes", "mT"), _transpose),
    **dict.fromkeys(("movedim", "moveaxis"), _movedim),
    "getitem": _getitem,
    **dict.fromkeys(("split", "chunk", "unbind"), _split),
    **{name: partial(reduce, name) for name in ("mean", "sum", "amax")},
    "max": partial(reduce, "amax"),
    "pad": _pad,
}
