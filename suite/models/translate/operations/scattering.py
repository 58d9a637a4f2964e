"""Writing or adding values at the places that an index names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.frameworks.codegen import Code, call
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Node, Operation, Untranslatable
from suite.models.translate.operations.elementwise import Function, arithmetic, elementwise, where
from suite.models.translate.operations.indexing import assign_slice, flat_index, index
from suite.models.translate.operations.shapes import (
    constant,
    expand,
    permute,
    reshape,
    unexpanded,
    with_rank,
)
from suite.models.translate.port_files import Step
from suite.models.translate.sizes import broadcast

_KERAS_SCATTER = '''

class Scatter(layers.Layer):
    """Puts values at the places along an axis that an index names, or combines them."""

    def __init__(self, axis: int, how: str, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.axis, self.how = axis, how

    def compute_output_spec(self, x: object, index: object, values: object) -> object:
        return keras.KerasTensor(x.shape, x.dtype)

    def call(self, x: object, index: object, values: object) -> object:
        x, index, values = (ops.moveaxis(t, self.axis, 0) for t in (x, index, values))
        shape = ops.shape(x)
        if any(size != 1 for size in index.shape[1:]):  # It names single values.
            width = math.prod(shape[1:])
            index = ops.reshape(index, (-1, width)) * width + ops.arange(width)
            x, values = ops.reshape(x, (-1,)), ops.reshape(values, (-1,))
        index, rows = ops.reshape(index, (-1,)), ops.shape(x)[0]
        if self.how == "set":
            x = ops.scatter_update(x, index[:, None], values)
        elif self.how == "sum":
            x = x + ops.segment_sum(values, index, rows)
        else:
            x = ops.maximum(x, ops.segment_max(values, index, rows))
        return ops.moveaxis(ops.reshape(x, shape), 0, self.axis)
'''


@dataclass(frozen=True)
class Scatter(Operation):
    """Takes a tensor, an index and values. The index has their shape, or one long axis."""

    axis: int
    #: "set", "sum" or "amax".
    how: str

    def to_keras(self, step: Step) -> str:
        step.file.helpers["Scatter"] = _KERAS_SCATTER
        return step.layer("Scatter", *step.x.port_axes(self.axis), self.how)(*step.inputs)

    def to_torch(self, step: Step) -> str:
        (x, places, values), (axis,) = step.inputs, step.x.port_axes(self.axis)
        given = axis, Code(f"{places}.expand_as({values})"), values
        if self.how == "set":
            return call(f"{x}.scatter", *given)
        return call(f"{x}.scatter_reduce", *given, self.how)


def _filled(g: Builder, value: Any, shape: Sequence[int], dtype: str) -> Node:
    return expand(g, constant(g, np.array(value), dtype), shape)


def scatter(g: Builder, x: Node, axis: int, places: Node, values: Node, how: str) -> Node:
    """`values` has the index's shape, which may be smaller than that of `x` on any axis."""
    for other in (a for a in range(x.rank) if a != axis and places.shape[a] != x.shape[a]):
        part = index(g, x, other, slice(places.shape[other]))
        part = scatter(g, part, axis, places, values, how)
        return assign_slice(g, x, part, other, 0, places.shape[other])
    small = unexpanded(places)
    places = small if math.prod(small.shape) == small.shape[axis] == places.shape[axis] else places
    return g.add(Scatter(axis, how), x, places, values, shape=x.shape)


@converts("scatter", "scatter_add", "scatter_reduce")
def _scatter(
    g: Builder,
    x: Node,
    dim: int,
    places: Node,
    values: Any,
    reduce: str = "",
    include_self: bool = True,
) -> Node:
    if reduce in ("prod", "multiply"):
        raise Untranslatable("scattering by multiplying")
    axis, how = dim % x.rank, "sum" if g.operation == "scatter_add" or reduce == "add" else reduce
    places = with_rank(g, places, 1) if not places.rank else places
    if not isinstance(values, Node):
        values = _filled(g, values, places.shape, x.dtype)
    for other, size in enumerate(places.shape):
        values = index(g, values, other, slice(size))
    if not how:
        return scatter(g, x, axis, places, values, "set")
    sign, is_sum = -1 if how == "amin" else 1, how in ("sum", "mean")
    start = arithmetic(g, x, "*", sign, x.dtype)
    if not include_self:
        start = _filled(g, 0 if is_sum else -math.inf, x.shape, x.dtype)
    values = expand(g, arithmetic(g, values, "*", sign, x.dtype), places.shape)
    y = scatter(g, expand(g, start, x.shape), axis, places, values, "sum" if is_sum else "amax")
    y = arithmetic(g, y, "*", sign, x.dtype)
    if include_self and how != "mean":
        return y
    ones, own = _filled(g, 1, places.shape, x.dtype), _filled(g, include_self, x.shape, x.dtype)
    count = scatter(g, own, axis, places, ones, "sum")
    if how == "mean":
        y = arithmetic(g, y, "/", elementwise(g, Function("maximum"), count, 1.0))
    return where(g, elementwise(g, Function("gt"), count, 0, dtype="bool"), y, x)


@converts("index_put", "_unsafe_index_put")
def _assign_by_index(
    g: Builder, x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool = False
) -> Node:
    given = {axis: each for axis, each in enumerate(indices) if each}
    first, mask = next(iter(given.items()))
    if any(each.dtype == "bool" for each in given.values()):
        if len(given) > 1 or math.prod(unexpanded(values).shape) > 1:
            raise Untranslatable("assigning several values under a mask")
        shape = (1,) * first + mask.shape
        mask = reshape(g, mask, shape + (1,) * (x.rank - len(shape)))
        return where(g, mask, arithmetic(g, x, "+", values, x.dtype) if accumulate else values, x)
    if [*given] != list(range(first, first + len(given))):  # Their axes then come first.
        order = [*given, *(axis for axis in range(x.rank) if axis not in given)]
        y = _assign_by_index(g, permute(g, x, order), [*given.values()], values, accumulate)
        return permute(g, y, [*map(order.index, range(x.rank))])
    rank, sizes = max(each.rank for each in given.values()), [x.shape[axis] for axis in given]
    own = broadcast([(1,) * (rank - each.rank) + each.shape for each in given.values()])
    flat = expand(
        g, flat_index(g, [with_rank(g, each, rank) for each in given.values()], sizes), own
    )
    before, after, count = x.shape[:first], x.shape[first + len(given) :], math.prod(own)
    values = expand(g, values, (*before, *own, *after))
    values = reshape(g, values, (*before, count, *after))
    flat = expand(g, reshape(g, flat, (*[1] * first, count, *[1] * len(after))), values.shape)
    merged = reshape(g, x, (*before, math.prod(sizes), *after))
    return reshape(
        g, scatter(g, merged, first, flat, values, "sum" if accumulate else "set"), x.shape
    )
