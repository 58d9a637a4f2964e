"""Slices, lookups by index, and assignments to a part of a tensor."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.frameworks.codegen import call
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import (
    Axes,
    Node,
    Operation,
    Untranslatable,
    drop_axes,
    has_samples,
)
from suite.models.translate.operations.elementwise import arithmetic, where
from suite.models.translate.operations.operands import SampleNumbers
from suite.models.translate.operations.shapes import (
    Concat,
    concat,
    constant,
    permute,
    reshape,
    unexpanded,
    values_of,
    with_rank,
)
from suite.models.translate.port_files import Step


@dataclass(frozen=True)
class Index(Operation):
    #: What is taken from each axis. A number drops its axis.
    entries: tuple[int | range, ...]
    takes_layer_name = False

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


def index(g: Builder, x: Node, axis: int, key: int | slice) -> Node:
    """Takes one entry or a slice of an axis. It joins an indexing that comes just before."""
    axis, size = axis % x.rank, x.shape[axis]
    if (entry := range(size)[key]) == range(size):
        return x
    if has_samples(size):
        raise Untranslatable("indexing across the samples of a batch")
    sizes = [len(entry)] if isinstance(entry, range) else []
    shape = (*x.shape[:axis], *sizes, *x.shape[axis + 1 :])
    if size == math.prod(sizes):
        return reshape(g, x, shape)
    if x.op == Concat(axis) and isinstance(entry, int) and len(x.inputs) == size:
        return reshape(g, x.inputs[entry], shape)
    entries: list[Any] = list(map(range, x.shape))
    if isinstance(x.op, Index):
        entries, (x,) = list(x.op.entries), x.inputs
        axis = [a for a, each in enumerate(entries) if isinstance(each, range)][axis]
    entries[axis] = entries[axis][key]
    return g.add(Index(tuple(entries)), x, shape=shape)


converts("select")(index)


@converts("slice")
def _slice(
    g: Builder, x: Node, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Node:
    return index(g, x, dim, slice(start, end, step))


@converts("split_with_sizes")
def _split(g: Builder, x: Node, sizes: Sequence[int], dim: int = 0) -> list[Node]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [index(g, x, dim, slice(*pair)) for pair in bounds]


@converts("slice_scatter")
def _assign_slice(
    g: Builder, x: Node, part: Node, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Node:
    places = range(x.shape[dim])[start:end:step]
    if step > 1:
        order = np.arange(x.shape[dim])
        order[places] = len(order) + np.arange(len(places))
        return take(g, concat(g, [x, part], dim), dim, constant(g, order, "int32"))
    if len(places) == x.shape[dim]:
        return part
    before, after = (index(g, x, dim, s) for s in (slice(places.start), slice(places.stop, None)))
    return concat(g, [before, part, after], dim)


@converts("select_scatter")
def _assign_entry(g: Builder, x: Node, part: Node, dim: int, place: int) -> Node:
    dim, place = dim % x.rank, place % x.shape[dim]
    part = reshape(g, part, (*x.shape[:dim], 1, *x.shape[dim + 1 :]))
    return _assign_slice(g, x, part, dim, place, place + 1)


@converts("index_put")
def _assign_where(g: Builder, x: Node, indices: Sequence[Node | None], value: Node) -> Node:
    *whole, mask = indices
    if any(whole) or not mask or mask.dtype != "bool" or math.prod(unexpanded(value).shape) > 1:
        raise Untranslatable("assigning by index, other than one value under a mask")
    shape = (1,) * len(whole) + mask.shape
    return where(g, reshape(g, mask, shape + (1,) * (x.rank - len(shape))), value, x)


@dataclass(frozen=True)
class Take(Operation):
    """Replaces an axis of the first input by the entries that the second one names."""

    axis: int

    def orders(
        self, node: Node, main: Axes, present: list[Axes], channels_last: bool
    ) -> tuple[list[Axes], Axes]:
        (own, of_index), order = present, list[int]()
        for axis in own:
            if axis == self.axis:
                order += [axis + each for each in of_index]
            else:
                order.append(axis + len(of_index) - 1 if axis > self.axis else axis)
        return present, tuple(order)

    def to_keras(self, step: Step) -> str:
        return call("ops.take", *step.inputs, axis=step.x.port_axes(self.axis)[0])

    def to_torch(self, step: Step) -> str:
        return f"{step.x}[{':, ' * step.x.port_axes(self.axis)[0]}{step.inputs[1]}]"


@converts("index_select")
def take(g: Builder, x: Node, axis: int, places: Node) -> Node:
    axis, fixed = axis % x.rank, values_of(places)
    shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
    in_order = fixed is not None and np.array_equal(fixed.ravel(), np.arange(x.shape[axis]))
    if in_order and math.prod(places.shape) == x.shape[axis]:
        return reshape(g, x, shape)
    if has_samples(x.shape[axis]):
        raise Untranslatable("indexing across the samples of a batch")
    return g.add(Take(axis), x, places, shape=shape)


@dataclass(frozen=True)
class TakeAlong(Operation):
    axis: int

    def to_keras(self, step: Step) -> str:
        return call("ops.take_along_axis", *step.inputs, axis=step.x.port_axes(self.axis)[0])

    def to_torch(self, step: Step) -> str:
        return call("torch.take_along_dim", *step.inputs, *step.x.port_axes(self.axis))


@converts("gather")
def _gather(g: Builder, x: Node, dim: int, places: Node, sparse_grad: bool = False) -> Node:
    axis = dim % x.rank
    for other in set(range(x.rank)) - {axis}:
        x = index(g, x, other, slice(places.shape[other]))
    small = unexpanded(places)
    if math.prod(small.shape) == small.shape[axis]:
        return take(g, x, axis, reshape(g, small, (small.shape[axis],)))
    shape = (*x.shape[:axis], small.shape[axis], *x.shape[axis + 1 :])
    return g.add(TakeAlong(axis), x, small, shape=shape)


@converts("index", "_unsafe_index")
def _index_by_tensors(g: Builder, x: Node, indices: Sequence[Node | None]) -> Node:
    """Merges the indexed axes into one, and looks that up with one index."""
    given = {axis: each for axis, each in enumerate(indices) if each}
    if any(each.dtype == "bool" for each in given.values()):
        raise Untranslatable("indexing with a mask")
    first, rank = min(given), max(each.rank for each in given.values())
    if [*given] != list(range(first, first + len(given))):  # Their axes then come first.
        others = [axis for axis in range(x.rank) if axis not in given]
        return _index_by_tensors(g, permute(g, x, [*given, *others]), [*given.values()])
    lead = unexpanded(given[first])
    by_sample = isinstance(lead.op, SampleNumbers) and lead.shape[0] == x.shape[first]
    if by_sample := by_sample and lead.rank == rank and len(given) > 1:
        del given[first]
    axis, sizes = min(given), [x.shape[axis] for axis in given]
    flat = _flat_index(g, [with_rank(g, each, rank) for each in given.values()], sizes)
    before, after = x.shape[:axis], x.shape[axis + len(given) :]
    x = reshape(g, x, (*before, math.prod(sizes), *after))
    if not by_sample:
        return take(g, x, axis, flat)
    if flat.shape[0] == 1:
        return take(g, x, axis, reshape(g, flat, flat.shape[1:]))
    count = math.prod(flat.shape[1:])
    places = reshape(g, flat, (*[1] * first, flat.shape[0], count, *[1] * len(after)))
    taken = g.add(TakeAlong(axis), x, places, shape=(*before, count, *after))
    return reshape(g, taken, (*before, *flat.shape[1:], *after))


def _flat_index(g: Builder, indices: Sequence[Node], sizes: Sequence[int]) -> Node:
    fixed: list[Any] = [values_of(each) for each in indices]
    if all(values is not None for values in fixed):
        flat = np.asarray(np.ravel_multi_index(np.broadcast_arrays(*fixed), sizes, "wrap"))
        return unexpanded(constant(g, flat, "int32"))
    node = arithmetic(g, indices[0], "%", sizes[0], "int32")  # It may count from the end.
    for each, size in zip(indices[1:], sizes[1:], strict=True):
        scaled = arithmetic(g, node, "*", size, "int32")
        node = arithmetic(g, scaled, "+", arithmetic(g, each, "%", size, "int32"), "int32")
    return node


@converts("unfold")
def _windows(g: Builder, x: Node, dim: int, size: int, step: int) -> Node:
    axis = dim % x.rank
    places = np.arange(g.shape[axis])[:, None] * step + np.arange(size)
    taken = take(g, x, axis, constant(g, places, "int32"))
    return permute(g, taken, [*range(axis + 1), *range(axis + 2, taken.rank), axis + 1])
