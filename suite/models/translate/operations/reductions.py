"""Operations along an axis: sums, means, extremes, variances, running sums and sorting."""

import math
from dataclasses import dataclass
from typing import Any

from suite.frameworks.codegen import call
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Axes, Node, Operation, Untranslatable, drop_axes
from suite.models.translate.operations.elementwise import Function, arithmetic, cast, elementwise
from suite.models.translate.operations.shapes import expand
from suite.models.translate.port_files import Step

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
    if not x.rank and function in ("mean", "sum"):
        return x
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    axes = tuple(sorted(axis % x.rank for axis in dims))
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdim or a not in axes]
    dtype = "int32" if function.startswith("arg") else x.dtype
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
    if correction and variance.batch_axis is None and x.batch_axis is not None:
        raise Untranslatable("an unbiased variance across the samples of a batch")
    count = math.prod(x.shape) // math.prod(variance.shape)
    return arithmetic(g, variance, "*", count / (count - correction))


@converts("linalg_vector_norm")
def _norm(
    g: Builder, x: Node, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Node:
    if order not in (1, 2):
        raise Untranslatable("a norm other than the first and the second")
    each = g.add(Function("square" if order == 2 else "abs"), x, shape=x.shape)
    total = reduce(g, "sum", each, dim, keepdim)
    # The root has no gradient at 0, where torch takes that of the norm as 0.
    positive = elementwise(g, Function("maximum"), total, 1e-36)
    return elementwise(g, Function("sqrt"), positive) if order == 2 else total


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


@converts("cumsum")
def _running_sum(g: Builder, x: Node, dim: int, dtype: Any = None) -> Node:
    return g.add(AlongAxis("cumsum", dim % x.rank), expand(g, cast(g, x, g.dtype), x.shape))


@converts("argsort")
def _argsort(g: Builder, x: Node, dim: int = -1) -> Node:
    return g.add(AlongAxis("argsort", dim % x.rank), x)


@converts("flip")
def _flip(g: Builder, x: Node, dims: list[int]) -> Node:
    for dim in dims:
        x = g.add(AlongAxis("flip", dim % x.rank), x)
    return x


@converts("roll")
def _roll(g: Builder, x: Node, shifts: list[int], dims: Any = ()) -> Node:
    if not dims:
        raise Untranslatable("roll without an axis")
    for shift, dim in zip(shifts, dims, strict=True):
        x = g.add(AlongAxis("roll", dim % x.rank, (shift,)), x) if shift else x
    return x
