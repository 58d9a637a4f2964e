"""Operations that rearrange values: concatenating, reshaping, permuting, slicing and padding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from suite.contract.layers import Shape
from suite.models.translate.codegen import Code, call, unless
from suite.models.translate.graph import Axes, Operation, Untranslatable, drop_axes
from suite.models.translate.operations.operands import operands
from suite.models.translate.port_files import Step
from suite.models.translate.recording import Recorder, handles

#: The amounts at the start and at the end of each axis.
Padding = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Concat(Operation):
    axis: int

    def to_keras(self, step: Step) -> str:
        (axis,) = step.x.port_axes(self.axis)
        return step.layer("Concatenate", axis=unless(axis, len(step.shape) - 1))(step.inputs)

    def to_torch(self, step: Step) -> str:
        return call("torch.cat", step.inputs, *step.x.port_axes(self.axis))


@handles("cat", "concat", "concatenate")
def _cat(r: Recorder, y: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> None:
    nodes = operands(r, y, tensors)
    if dim % y.ndim == nodes[0].batch_axis:
        raise Untranslatable("concatenating across the samples of a batch")
    if len(nodes) > 1:
        r.add(y, Concat(dim % y.ndim), *nodes)
    else:
        r.alias(y, tensors[0])


@dataclass(frozen=True)
class Reshape(Operation):
    #: Whether it flattens an image for dense layers alone, which can take features in any order.
    any_order: bool = False

    def to_keras(self, step: Step) -> str:
        sample = step.shape[1:]
        return step.apply("Flatten") if len(sample) == 1 else step.apply("Reshape", sample)

    def to_torch(self, step: Step) -> str:
        if len(step.shape) == 2 < len(step.x.shape):
            return f"{step.x}.flatten(1)"
        return call(f"{step.x}.reshape", -1, *step.shape[1:])


def reshaped_axes(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """Pairs the runs of axes that a reshape turns into each other, without those of size 1."""
    old, new = ([axis for axis, size in enumerate(s) if size > 1] for s in (before, after))
    groups = []
    while old:
        left, right = [old.pop(0)], [new.pop(0)]
        while excess := math.prod(before[a] for a in left) - math.prod(after[a] for a in right):
            if excess < 0:
                left.append(old.pop(0))
            else:
                right.append(new.pop(0))
        groups.append((left, right))
    return groups


@handles("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
def _reshape(r: Recorder, y: Tensor, x: Tensor, *args: Any, **kwargs: Any) -> None:
    node = r.node(x)  # `x` itself has the new shape already, if the call was in place.
    old, new = next(run for run in reshaped_axes(node.shape, y.shape) if node.batch_axis in run[0])
    if len(old) > 1 or len(new) > 1:
        raise Untranslatable("a reshape across the samples of a batch")
    if node.shape == y.shape:
        r.alias(y, x)
    else:
        r.add(y, Reshape(), x, batch_axis=new[0])


@dataclass(frozen=True)
class Permute(Operation):
    """The original's permutations are never written. The writer adds those that the port needs."""

    axes: Axes
    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        return step.apply("Permute", self.axes[1:])

    def to_torch(self, step: Step) -> str:
        return call(f"{step.x}.permute", *self.axes)


@handles("permute")
def _permute(r: Recorder, y: Tensor, x: Tensor, *order: Any, dims: Any = None) -> None:
    dims = dims or (order[0] if isinstance(order[0], Sequence) else order)
    axes = tuple(axis % y.ndim for axis in dims)
    r.add(y, Permute(axes), x, batch_axis=axes.index(r.node(x).batch_axis))


@handles("transpose", "swapaxes", "mT")
def _transpose(r: Recorder, y: Tensor, x: Tensor, dim0: int = -2, dim1: int = -1) -> None:
    axes = list(range(y.ndim))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    _permute(r, y, x, axes)


@handles("movedim", "moveaxis")
def _movedim(r: Recorder, y: Tensor, x: Tensor, source: Any, destination: Any) -> None:
    numbered = torch.empty(tuple(range(y.ndim)), device="meta")  # Each axis' size is its number.
    _permute(r, y, x, numbered.movedim(source, destination).shape)


@dataclass(frozen=True)
class Index(Operation):
    #: What is taken from each axis. A number drops its axis.
    entries: tuple[int | range, ...]

    def output_order(self, order: Axes) -> Axes:
        return drop_axes(order, tuple(a for a in order if isinstance(self.entries[a], int)))

    def to_keras(self, step: Step) -> str:
        subscripts = [_subscript(self.entries[a], step.x.original_shape[a]) for a in step.x.order]
        while len(subscripts) > 1 and subscripts[-1] == ":":
            subscripts.pop()
        return f"{step.x}[{', '.join(subscripts)}]"

    to_torch = to_keras


def _subscript(entry: int | range, size: int) -> str:
    if isinstance(entry, int):
        return str(entry)
    bounds = f"{entry.start or ''}:{entry.stop if entry.stop < size else ''}"
    return f"{bounds}:{entry.step}" if entry.step > 1 else bounds


@handles("getitem")
def _getitem(r: Recorder, y: Tensor, x: Tensor, key: Any) -> None:
    keys = list(key) if isinstance(key, tuple) else [key]
    if not all(k is None or k is ... or type(k) in (int, slice) for k in keys):
        raise Untranslatable("indexing with a tensor or a list")
    node = r.node(x)
    keys = [k for k in keys if k is not None]  # The reshape at the end adds the new axes.
    if ... not in keys:
        keys.append(...)
    place = keys.index(...)
    keys[place : place + 1] = [slice(None)] * (x.ndim - len(keys) + 1)
    entries = tuple(range(size)[k] for size, k in zip(node.shape, keys, strict=True))
    if entries[node.batch_axis] != range(node.shape[node.batch_axis]):
        raise Untranslatable("indexing across the samples of a batch")
    if entries != tuple(map(range, node.shape)):
        batch_axis = sum(isinstance(entry, range) for entry in entries[: node.batch_axis])
        x = x[tuple(keys)]
        r.add(x, Index(entries), node, batch_axis=batch_axis)
    _reshape(r, y, x)


@handles("split", "chunk", "unbind")
def _split(r: Recorder, parts: Sequence[Tensor], x: Tensor, *args: Any, **kwargs: Any) -> None:
    unbinds = r.function == "unbind"
    positional = args if unbinds else args[1:]  # The others take the sizes before the axis.
    axis = kwargs.get("dim", positional[0] if positional else 0) % x.ndim
    start = 0
    for part in parts:
        stop = start + (1 if unbinds else part.shape[axis])
        _getitem(r, part, x, (*[slice(None)] * axis, start if unbinds else slice(start, stop)))
        start = stop


@dataclass(frozen=True)
class Pad(Operation):
    amounts: Padding
    value: float
    reflect: bool

    def to_keras(self, step: Step) -> str:
        amounts = tuple(self.amounts[axis] for axis in step.order)
        if self.value or self.reflect or any(amounts[-1]) or step.dims > 3:
            mode = "reflect" if self.reflect else None
            return call("ops.pad", step.x, amounts, mode=mode, constant_values=self.value or None)
        return step.apply(f"ZeroPadding{step.dims}D", keras_padding(amounts[1:-1]))

    def to_torch(self, step: Step) -> str:
        amounts = tuple(self.amounts[axis] for axis in step.order)
        return torch_pad(step.x, amounts, self.value, self.reflect)


def keras_padding(amounts: Padding) -> Any:
    """Returns the shortest argument for a Keras layer that pads or crops by these amounts."""
    sides = {amount for pair in amounts for amount in pair}
    return sides.pop() if len(sides) == 1 else amounts[0] if len(amounts) == 1 else amounts


def torch_pad(x: Code, amounts: Padding, value: float, reflect: bool = False) -> str:
    while len(amounts) > 1 and not any(amounts[0]):
        amounts = amounts[1:]
    sides = tuple(amount for pair in reversed(amounts) for amount in pair)
    mode = "reflect" if reflect else None
    return call("nn.functional.pad", x, sides, mode=mode, value=value or None)


@handles("pad")
def _pad(
    r: Recorder, y: Tensor, x: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None
) -> None:
    if min(pad, default=0) < 0:
        raise Untranslatable("negative padding")
    if mode not in ("constant", "reflect"):
        raise Untranslatable(f"{mode} padding")
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    amounts = ((0, 0),) * (y.ndim - len(pairs)) + tuple(reversed(pairs))
    if any(amounts[r.node(x).batch_axis]):
        raise Untranslatable("padding across the samples of a batch")
    if any(pad):
        r.add(y, Pad(amounts, float(value or 0), mode == "reflect"), x)
    else:
        r.alias(y, x)
