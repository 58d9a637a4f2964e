"""Operations that rearrange values: reshaping, permuting, broadcasting and concatenating."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.contract.layers import Shape
from suite.frameworks.codegen import call, unless
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Axes, Node, Operation, Untranslatable
from suite.models.translate.operations.operands import Constant, Positions, sized
from suite.models.translate.port_files import Step
from suite.models.translate.sizes import BATCH_SIZE, Size, has_samples, varies
from suite.models.translate.torch_file import TorchFile


@dataclass(frozen=True)
class Reshape(Operation):
    #: Whether it flattens an image for dense layers alone, which can take features in any order.
    any_order: bool = False
    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        keeps_samples = step.x.batch_first and step.shape[:1] == step.x.shape[:1] and step.shape[1:]
        sizes = _with_one_free(step.shape[1:] if keeps_samples else step.shape)
        if any(map(varies, sizes)):
            return sized(step, "reshape", _with_one_free(step.shape), step.x)
        if not keeps_samples:
            return call("ops.reshape", step.x, sizes)
        return step.apply("Flatten") if len(sizes) == 1 else step.apply("Reshape", sizes)

    def to_torch(self, step: Step) -> str:
        assert isinstance(step.file, TorchFile)
        if len(step.shape) == 2 < len(step.x.shape) and step.shape[0] == step.x.shape[0]:
            return f"{step.x}.flatten(1)"
        sizes = [*map(step.file.size, _with_one_free(step.shape))]
        return call(f"{step.x}.reshape", *(sizes or [()]))


def _with_one_free(shape: Shape) -> Shape:
    """Puts -1 for one size that varies: by choice one that follows the samples' shape."""
    varying = [axis for axis, size in enumerate(shape) if varies(size)]
    free = max(varying, key=lambda axis: isinstance(shape[axis], Size), default=None)
    return tuple(-1 if axis == free else size for axis, size in enumerate(shape))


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


def reshape(g: Builder, x: Node, shape: Sequence[int]) -> Node:
    source = x.inputs[0] if isinstance(x.op, Reshape) else x
    if tuple(shape) in (x.shape, source.shape):
        return x if tuple(shape) == x.shape else source
    if isinstance(x.op, Constant):
        node = g.add(Constant(x.op.values.reshape(shape)), shape=shape, dtype=x.dtype)
    elif isinstance(x.op, Positions) and max(shape) == math.prod(shape):
        node = g.add(x.op, shape=shape, dtype=x.dtype)
    else:
        node = g.add(Reshape(), source, shape=shape)
    node.piece = x.piece and x.piece.then(("reshape", tuple(shape)))
    return node


@converts("view", "_unsafe_view", "squeeze", "unsqueeze", "split_dim", "collapse_view")
def _reshape(g: Builder, x: Node, *_: Any) -> Node:
    return reshape(g, x, g.shape)


@converts("clone", "alias", "lift_fresh_copy", "view_of")
def _unchanged(g: Builder, x: Node, memory_format: Any = None) -> Node:
    return x


@dataclass(frozen=True)
class Permute(Operation):
    """The original's permutations are never written. The writer adds those that the port needs."""

    axes: Axes
    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        if step.x.batch_first and self.axes[0] == 0:
            return step.apply("Permute", self.axes[1:])
        return call("ops.transpose", step.x, self.axes)

    def to_torch(self, step: Step) -> str:
        return call(f"{step.x}.permute", *self.axes)


@converts("permute")
def permute(g: Builder, x: Node, dims: Sequence[int]) -> Node:
    axes = tuple(axis % x.rank for axis in dims) or (0,)[: x.rank]
    if axes == tuple(range(x.rank)):
        return x
    node = g.add(Permute(axes), x, shape=[x.shape[axis] for axis in axes])
    node.piece = x.piece and x.piece.then(("transpose", axes))
    return node


class Expand(Operation):
    """Repeats the axes of size 1. Operations that broadcast by themselves skip it."""

    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        sizes = list(zip(step.x.shape, step.shape, strict=True))
        if not any(old != new and varies(new) for old, new in sizes):
            return call("ops.tile", step.x, tuple(new // old for old, new in sizes))
        kept = [None if old == new and varies(new) else new for old, new in sizes]
        return sized(step, "broadcast_to", kept, step.x)

    def to_torch(self, step: Step) -> str:
        assert isinstance(step.file, TorchFile)
        sizes = zip(step.x.shape, step.shape, strict=True)
        return call(f"{step.x}.expand", *(-1 if a == b else step.file.size(b) for a, b in sizes))


def unexpanded(node: Node) -> Node:
    return node.inputs[0] if isinstance(node.op, Expand) else node


def with_rank(g: Builder, x: Node, rank: int) -> Node:
    """Returns it as broadcasting takes it: with leading axes of size 1, and not yet repeated."""
    return reshape(g, x := unexpanded(x), (1,) * (rank - x.rank) + x.shape)


def expand(g: Builder, x: Node, shape: Sequence[int]) -> Node:
    if x.shape == tuple(shape):
        return x
    x = with_rank(g, x, len(shape))
    return x if x.shape == tuple(shape) else g.add(Expand(), x, shape=shape)


@converts("expand")
def _expand(g: Builder, x: Node, size: Any, implicit: bool = False) -> Node:
    return x


@converts("broadcast_in_dim")
def _broadcast(g: Builder, x: Node, shape: Sequence[int], axes: Sequence[int]) -> Node:
    sizes = dict(zip(axes, x.shape, strict=True))
    return reshape(g, x, [sizes.get(axis, 1) for axis in range(len(shape))])


@converts("repeat")
def _repeat(g: Builder, x: Node, repeats: Sequence[int]) -> Node:
    """Each axis that is repeated gets one of size 1 before it, and that is broadcast."""
    sizes = list(zip(repeats, (1,) * (len(repeats) - x.rank) + x.shape, strict=True))
    if all(1 in pair for pair in sizes):
        return x
    axes = (pair for times, size in sizes for pair in ((1, times), (size, size)))
    before, after = zip(*(pair for pair in axes if pair[1] > 1), strict=True)
    return reshape(g, expand(g, reshape(g, x, before), after), g.shape)


def constant(g: Builder, values: np.ndarray, dtype: str = "float32") -> Node:
    """Returns the node for an array. It keeps one value of each axis along which all are equal."""
    small = values
    for axis in range(values.ndim):
        if small.size and (small == (first := small.take([0], axis))).all():
            small = first
    return expand(g, g.add(Constant(small), shape=small.shape, dtype=dtype), values.shape)


def constant_with_samples(g: Builder, values: np.ndarray, shape: Shape, dtype: str) -> Node:
    """`values` were computed for a batch of two, and `shape` is for the exported batch."""
    if not (axes := [axis for axis, size in enumerate(shape) if has_samples(size)]):
        return constant(g, values, dtype)
    axis = axes[0]
    first, second = np.split(values, 2, axis)
    if len(axes) > 1 or (first != second).any():
        raise Untranslatable("a constant that differs from sample to sample")
    if (node := unexpanded(constant(g, first, dtype))).shape[axis] == 1:
        return expand(g, node, shape)
    repeated = (*shape[:axis], BATCH_SIZE, *first.shape[axis:])
    return reshape(g, expand(g, constant(g, np.expand_dims(first, axis), dtype), repeated), shape)


def values_of(node: Node) -> np.ndarray | None:
    """Returns a constant's values, in a shape that broadcasts to its own."""
    return op.values if isinstance(op := unexpanded(node).op, Constant) else None


@dataclass(frozen=True)
class Concat(Operation):
    axis: int

    def to_keras(self, step: Step) -> str:
        (axis,) = step.x.port_axes(self.axis)
        if axis == 0 or not step.x.batch_first:
            return call("ops.concatenate", step.inputs, axis=axis)
        return step.layer("Concatenate", axis=unless(axis, len(step.shape) - 1))(step.inputs)

    def to_torch(self, step: Step) -> str:
        return call("torch.cat", step.inputs, *step.x.port_axes(self.axis))


@converts("cat")
def concat(g: Builder, tensors: Sequence[Node], dim: int = 0) -> Node:
    first, *others = parts = [part for part in tensors if 0 not in part.shape]
    if not others:
        return first
    shape, axis = list(first.shape), dim % first.rank
    if len({has_samples(part.shape[axis]) for part in parts}) > 1:
        raise Untranslatable("concatenating across the samples of a batch")
    shape[axis] = sum(part.shape[axis] for part in parts)
    return g.add(Concat(axis), *parts, shape=shape)
