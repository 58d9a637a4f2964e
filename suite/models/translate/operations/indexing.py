"""Slices, lookups by index, and assignments to a part of a tensor."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.frameworks.codegen import call
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Axes, Node, Operation, Untranslatable, drop_axes
from suite.models.translate.operations.elementwise import arithmetic, positions
from suite.models.translate.operations.operands import Positions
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
from suite.models.translate.sizes import BATCH_SIZE, has_samples, varies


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
        return _subscripted(step, subscripts)

    to_torch = to_keras


def _subscripted(step: Step, subscripts: list[str]) -> str:
    needs_tuple = step.file.channels_last and not subscripts[1:]  # Keras takes no slice alone.
    return f"{step.x}[{', '.join(subscripts)}{', ...' * needs_tuple}]"


def _subscript(entry: int | range, size: int) -> str:
    if isinstance(entry, int):
        return str(entry)
    bounds = f"{entry.start or ''}:{entry.stop if entry.stop < size else ''}"
    return f"{bounds}:{entry.step}" if entry.step > 1 else bounds


def index(g: Builder, x: Node, axis: int, key: int | slice) -> Node:
    """Takes one entry or a slice of an axis. It joins an indexing that comes just before."""
    axis, size = axis % x.rank, x.shape[axis]
    bounds = (key.start, key.stop) if isinstance(key, slice) else (key,)
    if any(map(varies, (size, *bounds))):
        return _index_varying(g, x, axis, key)
    if (entry := range(size)[key]) == range(size):
        return x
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


@dataclass(frozen=True)
class Slice(Operation):
    """A slice of an axis whose size varies. Negative bounds count from its end."""

    axis: int
    subscript: str
    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        return _subscripted(step, [*":" * step.x.port_axes(self.axis)[0], self.subscript])

    to_torch = to_keras


def _bounds(size: int, start: int | None, stop: int | None) -> tuple[int, int]:
    first, last = (n + size if n < 0 else n for n in (start or 0, size if stop is None else stop))
    return max(first, 0), min(last, size)


def _index_varying(g: Builder, x: Node, axis: int, key: int | slice) -> Node:
    size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    if not isinstance(key, slice):
        return reshape(g, index(g, x, axis, slice(key, key + 1 or None)), (*before, *after))
    (start, stop), step = _bounds(size, key.start, key.stop), key.step or 1
    if (count := max(0, (stop - start + step - 1) // step)) == size:
        return x
    if has_samples(size) and not has_samples(count) and count > BATCH_SIZE // 8:
        raise Untranslatable("a part of the batch that is no multiple of its size")
    # A bound can be written if it keeps its distance from one end.
    near = [min(n, n - size, key=lambda each: (varies(each), abs(each))) for n in (start, stop)]
    if any(map(varies, near)):
        return take(g, x, axis, positions(g, count, start, step))
    subscript = f"{near[0] or ''}:{near[1] or ''}" + f":{step}" * (step > 1)
    return g.add(Slice(axis, subscript), x, shape=(*before, count, *after))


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
def assign_slice(
    g: Builder, x: Node, part: Node, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Node:
    if step > 1:
        order = np.arange(x.shape[dim])
        order[start:end:step] = len(order) + np.arange(part.shape[dim])
        return take(g, concat(g, [x, part], dim), dim, constant(g, order, "int32"))
    if part.shape == x.shape:
        return part
    start, end = _bounds(x.shape[dim], start, end)
    before, after = (index(g, x, dim, s) for s in (slice(start), slice(max(start, end), None)))
    return concat(g, [before, part, after], dim)


@converts("select_scatter")
def _assign_entry(g: Builder, x: Node, part: Node, dim: int, place: int) -> Node:
    dim, place = dim % x.rank, place + x.shape[dim] if place < 0 else place
    part = reshape(g, part, (*x.shape[:dim], 1, *x.shape[dim + 1 :]))
    return assign_slice(g, x, part, dim, place, place + 1)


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
def _select(g: Builder, x: Node, axis: int, places: Node) -> Node:
    return reshape(g, take(g, x, axis, places), g.shape)


def take(g: Builder, x: Node, axis: int, places: Node) -> Node:
    axis, fixed = axis % x.rank, values_of(places)
    shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
    in_order = fixed is not None and np.array_equal(fixed.ravel(), np.arange(x.shape[axis]))
    if in_order and math.prod(places.shape) == x.shape[axis]:
        return reshape(g, x, shape)
    if isinstance(places.op, Positions) and math.prod(places.shape) == x.shape[axis]:
        return reshape(g, x, shape)
    return g.add(Take(axis), x, places, shape=shape)


@dataclass(frozen=True)
class TakeAlong(Operation):
    axis: int

    def to_keras(self, step: Step) -> str:
        return call("ops.take_along_axis", *step.inputs, axis=step.x.port_axes(self.axis)[0])

    def to_torch(self, step: Step) -> str:
        return call("torch.take_along_dim", *step.inputs, *step.x.port_axes(self.axis))


@converts("gather")
def gather(g: Builder, x: Node, dim: int, places: Node, sparse_grad: bool = False) -> Node:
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
    by_sample = isinstance(lead.op, Positions) and lead.shape[0] == x.shape[first]
    if by_sample := by_sample and lead.rank == rank and len(given) > 1:
        del given[first]
    axis, sizes = min(given), [x.shape[axis] for axis in given]
    flat = flat_index(g, [with_rank(g, each, rank) for each in given.values()], sizes)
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


def flat_index(g: Builder, indices: Sequence[Node], sizes: Sequence[int]) -> Node:
    fixed: list[Any] = [values_of(each) for each in indices]
    if all(values is not None for values in fixed) and not any(map(varies, sizes)):
        flat = np.asarray(np.ravel_multi_index(np.broadcast_arrays(*fixed), sizes, "wrap"))
        return unexpanded(constant(g, flat, "int32"))
    node, *others = (  # An index may count from the end.
        each if isinstance(each.op, Positions) else arithmetic(g, each, "%", size, "int32")
        for each, size in zip(indices, sizes, strict=True)
    )
    for each, size in zip(others, sizes[1:], strict=True):
        node = arithmetic(g, arithmetic(g, node, "*", size, "int32"), "+", each, "int32")
    return node


@converts("unfold")
def _windows(g: Builder, x: Node, dim: int, size: int, step: int) -> Node:
    axis = dim % x.rank
    places = np.arange(g.shape[axis])[:, None] * step + np.arange(size)
    taken = take(g, x, axis, constant(g, places, "int32"))
    return permute(g, taken, [*range(axis + 1), *range(axis + 2, taken.rank), axis + 1])
