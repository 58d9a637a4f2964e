"""Operations along an axis: sums, means, extremes, variances, running sums and sorting."""

import math
from dataclasses import dataclass
from typing import Any

from suite.frameworks.codegen import call
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Axes, Node, Operation, drop_axes
from suite.models.translate.operations.elementwise import Function, arithmetic, cast, elementwise
from suite.models.translate.operations.indexing import gather, index
from suite.models.translate.operations.shapes import expand, reshape
from suite.models.translate.port_files import Step
from suite.models.translate.sizes import varies

_POOLS = {"mean": "Average", "amax": "Max"}


@dataclass(frozen=True)
class Reduce(Operation):
    #: Its name in both frameworks.
    function: str
    axes: Axes
    keepdims: bool

    def output_order(self, order: Axes) -> Axes:
        return order if self.keepdims else drop_axes(order, self.axes)

    def to_keras(self, step: Step) -> str:
        axes, keepdims = step.x.port_axes(*self.axes), self.keepdims or None
        spatial = step.x.batch_first and axes == tuple(range(1, step.dims + 1)) and step.dims <= 3
        if spatial and self.function in _POOLS and step.node.dtype == "float32":
            kind = f"Global{_POOLS[self.function]}Pooling{step.dims}D"
            return step.apply(kind, keepdims=keepdims)
        axis = axes if len(axes) > 1 else axes[0]
        return call(f"ops.{self.function}", step.x, axis=axis, keepdims=keepdims)

    def to_torch(self, step: Step) -> str:
        axes = step.x.port_axes(*self.axes)
        settings = {"correction": 0} if self.function == "var" else {}
        dim = axes if len(axes) > 1 else axes[0]
        return call(f"{step.x}.{self.function}", dim, **settings, keepdim=self.keepdims or None)


def reduce(g: Builder, function: str, x: Node, dim: Any, keepdim: bool) -> Node:
    if not x.rank:
        return reduce(g, function, reshape(g, x, (1,)), 0, False)
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    axes = tuple(sorted(axis % x.rank for axis in dims))
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdim or a not in axes]
    dtype = "int32" if function.startswith("arg") else x.dtype
    if function.startswith("arg") and len(axes) > 1:
        flat = reshape(g, x, (math.prod(x.shape),))
        return reshape(g, reduce(g, function, flat, 0, False), shape)
    return g.add(Reduce(function, axes, keepdim), x, shape=shape, dtype=dtype)


@converts("mean", "sum", "prod", "amax", "amin", "any", "all", "argmax", "argmin")
def _reduce(g: Builder, x: Node, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Node:
    x = x if g.operation.startswith("arg") else expand(g, cast(g, x, g.dtype), x.shape)
    return reduce(g, g.operation, x, dim, keepdim)


@converts("max", "min")
def _extreme(g: Builder, x: Node, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Node):
        return elementwise(g, Function(f"{g.operation}imum"), x, dim)
    values = reduce(g, f"a{g.operation}", x, dim, keepdim)
    return values if dim is None else [values, reduce(g, f"arg{g.operation}", x, dim, keepdim)]


@converts("var")
def _variance(
    g: Builder, x: Node, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **given: Any
) -> Node:
    variance = reduce(g, "var", x, None if isinstance(dim, bool) else dim, keepdim)
    correction = dim if isinstance(dim, bool) else given.get("correction", unbiased)
    correction = 1 if correction is None else correction
    count = math.prod(x.shape) // math.prod(variance.shape)
    if not (correction and varies(count)):
        return arithmetic(g, variance, "*", count / (count - correction) if correction else 1)
    return arithmetic(
        g, arithmetic(g, variance, "*", count), "/", arithmetic(g, count, "-", correction)
    )


@converts("linalg_vector_norm")
def _norm(
    g: Builder, x: Node, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Node:
    each = g.add(Function("square" if order == 2 else "abs"), x, shape=x.shape)
    if math.isinf(order):
        return reduce(g, "amax" if order > 0 else "amin", each, dim, keepdim)
    if order not in (1, 2):
        each = arithmetic(g, each, "**", order) if order else elementwise(g, Function("sign"), each)
    total = reduce(g, "sum", expand(g, each, x.shape), dim, keepdim)
    if order in (0, 1):
        return total
    # The root has no gradient at 0, where torch takes that of the norm as 0.
    total = elementwise(g, Function("maximum"), total, 1e-36)
    return (
        elementwise(g, Function("sqrt"), total)
        if order == 2
        else arithmetic(g, total, "**", 1 / order)
    )


@dataclass(frozen=True)
class AlongAxis(Operation):
    """A function that keeps the shape. It has the same name in both frameworks."""

    function: str
    axis: int
    #: Its arguments between the tensor and the axis.
    arguments: tuple[int, ...] = ()

    def to_keras(self, step: Step) -> str:
        (axis,) = step.x.port_axes(self.axis)
        return call(f"ops.{self.function}", step.x, *self.arguments, axis=axis)

    def to_torch(self, step: Step) -> str:
        return call(f"{step.x}.{self.function}", *self.arguments, *step.x.port_axes(self.axis))


@converts("cumsum", "cumprod")
def _running(g: Builder, x: Node, dim: int, dtype: Any = None) -> Node:
    x = expand(g, cast(g, x, g.dtype), x.shape)
    return g.add(AlongAxis(g.operation, dim % x.rank), x)


@converts("argsort")
def argsort(
    g: Builder, x: Node, dim: int = -1, descending: bool = False, stable: bool = True
) -> Node:
    keys = expand(g, arithmetic(g, x, "*", -1 if descending else 1, x.dtype), x.shape)
    return g.add(AlongAxis("argsort", dim % x.rank), keys, shape=x.shape, dtype="int32")


@converts("topk")
def _largest(
    g: Builder, x: Node, count: int | None, dim: int = -1, largest: bool = True, *_: Any
) -> list[Node]:
    places = index(g, argsort(g, x, dim, largest), dim, slice(count))
    return [gather(g, x, dim, places), places]


@converts("sort")
def _sort(g: Builder, x: Node, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return _largest(g, x, None, dim, descending)


@converts("flip")
def _flip(g: Builder, x: Node, dims: list[int]) -> Node:
    for dim in dims:
        x = g.add(AlongAxis("flip", dim % x.rank), x)
    return x


@converts("roll")
def _roll(g: Builder, x: Node, shifts: list[int], dims: Any = ()) -> Node:
    if not dims:
        flat = reshape(g, x, (math.prod(x.shape),))
        return reshape(g, g.add(AlongAxis("roll", 0, (*shifts,)), flat, shape=flat.shape), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = g.add(AlongAxis("roll", dim % x.rank, (shift,)), x) if shift else x
    return x
