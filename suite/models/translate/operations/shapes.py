"""Operations that rearrange values: reshaping, permuting, broadcasting and concatenating."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.contract.layers import Shape
from suite.frameworks.codegen import Code, call, unless
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import (
    BATCH_SIZE,
    Axes,
    Node,
    Operation,
    Untranslatable,
    has_samples,
)
from suite.models.translate.operations.operands import Constant, SampleNumbers
from suite.models.translate.port_files import Step

_KERAS_PER_SAMPLE = '''

class PerSample(layers.Layer):
    """Repeats a tensor along an axis of size 1, `times` for each sample of a batch."""

    def __init__(self, axis: int = 0, times: int = 1, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.axis, self.times = axis, times

    def compute_output_spec(self, x: keras.KerasTensor, _: object) -> keras.KerasTensor:
        shape = [None if axis == self.axis else n for axis, n in enumerate(x.shape)]
        return keras.KerasTensor(shape, x.dtype)

    def call(self, x: keras.KerasTensor, batch: keras.KerasTensor) -> keras.KerasTensor:
        shape = list(ops.shape(x))
        shape[self.axis] = ops.shape(batch)[0] * self.times
        return ops.broadcast_to(x, shape)
'''


@dataclass(frozen=True)
class Reshape(Operation):
    #: Whether it flattens an image for dense layers alone, which can take features in any order.
    any_order: bool = False
    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        if not (step.x.batch_first and step.shape[0] == step.x.shape[0] and step.shape[1:]):
            return call("ops.reshape", step.x, _free_size(step.shape))
        sample = _free_size(step.shape)[1:]
        return step.apply("Flatten") if len(sample) == 1 else step.apply("Reshape", sample)

    def to_torch(self, step: Step) -> str:
        if len(step.shape) == 2 < len(step.x.shape) and step.shape[0] == step.x.shape[0]:
            return f"{step.x}.flatten(1)"
        return call(f"{step.x}.reshape", *(_free_size(step.shape) or [()]))


def _free_size(shape: Shape) -> Shape:
    if sum(map(has_samples, shape)) > 1:
        raise Untranslatable("reshaping a tensor that compares the samples of a batch")
    return tuple(-1 if has_samples(size) else size for size in shape)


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
    else:
        node = g.add(Reshape(), source, shape=shape)
    node.piece = x.piece and x.piece.then(("reshape", tuple(shape)))
    return node


@converts("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(g: Builder, x: Node, *_: Any) -> Node:
    return reshape(g, x, g.shape)


@converts("clone", "alias", "lift_fresh_copy")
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
    axes = tuple(axis % x.rank for axis in dims)
    if axes == tuple(range(x.rank)):
        return x
    node = g.add(Permute(axes), x, shape=[x.shape[axis] for axis in axes])
    node.piece = x.piece and x.piece.then(("transpose", axes))
    return node


class Expand(Operation):
    """Repeats the axes of size 1. Operations that broadcast by themselves skip it."""

    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        x: Code = step.x
        times = [new // old for old, new in zip(step.x.shape, step.shape, strict=True)]
        if max(fixed := [1 if has_samples(n) else n for n in times]) > 1:
            x = step.file.body.assign(call("ops.tile", x, tuple(fixed)))
        for axis in (axis for axis, n in enumerate(times) if has_samples(n)):
            step.file.helpers["PerSample"] = _KERAS_PER_SAMPLE
            layer = step.layer("PerSample", axis, times=unless(times[axis] // BATCH_SIZE, 1))
            x = step.file.body.assign(layer(x, step.file.batch))
        return x.text

    def to_torch(self, step: Step) -> str:
        def size(old: int, new: int) -> Any:
            if old == new or not has_samples(new):
                return -1 if old == new else new
            return Code(f"len({step.file.batch}) * {new // BATCH_SIZE}".removesuffix(" * 1"))

        return call(f"{step.x}.expand", *map(size, step.x.shape, step.shape))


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
    if values.size == 2 and values.ravel().tolist() == [0, 1]:
        return g.add(SampleNumbers(), shape=shape, dtype=dtype)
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
