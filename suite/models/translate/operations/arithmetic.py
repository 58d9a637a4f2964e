"""Arithmetic operators, dense layers, matrix products and reductions."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from suite.models.translate.codegen import call, unless
from suite.models.translate.graph import Axes, Operation, Untranslatable, drop_axes
from suite.models.translate.operations.dropout import record_dropout
from suite.models.translate.operations.operands import Constant, operands
from suite.models.translate.port_files import Step
from suite.models.translate.recording import Recorder, handles

_KERAS_FUNCTIONS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power"}
_SYMBOLS = {
    **{"add": "+", "sub": "-", "subtract": "-", "mul": "*", "multiply": "*"},
    **{"div": "/", "divide": "/", "truediv": "/", "true_divide": "/", "pow": "**"},
}


@dataclass(frozen=True)
class Arithmetic(Operation):
    symbol: str

    def to_keras(self, step: Step) -> str:
        (a, b), sources = step.inputs, step.node.inputs
        if self.symbol == "+" and a.shape == b.shape and all(node.inputs for node in sources):
            return step.layer("Add")([a, b])
        if isinstance(sources[0].op, Constant):  # NumPy's operator would take precedence.
            return call(f"ops.{_KERAS_FUNCTIONS[self.symbol]}", a, b)
        return f"{a} {self.symbol} {b}"

    def to_torch(self, step: Step) -> str:
        a, b = step.inputs
        return f"{a} {self.symbol} {b}"


# As in `__iadd__` and `__radd__`, "i" means in place and "r" means with the operands reversed.
@handles(*_SYMBOLS, *(prefix + name for name in _SYMBOLS if name != "pow" for prefix in "ir"))
def _operator(r: Recorder, y: Tensor, a: Any, b: Any) -> None:
    symbol = _SYMBOLS[r.function.lstrip("ir")]
    if r.function.startswith("r"):
        a, b = b, a
    for x, factor in ((a, b), (b, a)):
        mask = r.masks.get(factor) if torch.is_tensor(factor) else None
        if mask and mask.scaled and symbol == "*":
            record_dropout(r, y, x, 1 - mask.keep_rate, factor.shape)
            return
    r.add(y, Arithmetic(symbol), *operands(r, y, (a, b)))


@handles("neg")
def _negate(r: Recorder, y: Tensor, x: Tensor) -> None:
    r.add(y, Arithmetic("*"), *operands(r, y, (x, -1)))


@dataclass(frozen=True)
class Dense(Operation):
    bias: bool
    fixed_last_axes = 1

    def to_keras(self, step: Step) -> str:
        return step.apply("Dense", step.shape[-1], use_bias=unless(self.bias, True))

    def to_torch(self, step: Step) -> str:
        return step.apply("Linear", step.x.shape[-1], step.shape[-1], bias=unless(self.bias, True))


@handles("linear")
def _linear(r: Recorder, y: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> None:
    r.add(y, Dense(bias is not None), x, weight=weight)


class MatMul(Operation):
    fixed_last_axes = 2

    def to_keras(self, step: Step) -> str:
        return call("ops.matmul", *step.inputs)

    def to_torch(self, step: Step) -> str:
        return " @ ".join(map(str, step.inputs))


@handles("matmul", "bmm")
def _matmul(r: Recorder, y: Tensor, a: Tensor, b: Tensor) -> None:
    if a not in r.tracked or b not in r.tracked:
        raise Untranslatable("a product with a matrix outside a dense layer")
    if r.node(a).batch_axis or r.node(b).batch_axis or not a.ndim == b.ndim > 2:
        raise Untranslatable("a matrix product across the samples of a batch")
    r.add(y, MatMul(), a, b)


@dataclass(frozen=True)
class Reduce(Operation):
    #: "mean", "sum" or "amax".
    function: str
    axes: Axes
    keepdims: bool

    def output_order(self, order: Axes) -> Axes:
        return order if self.keepdims else drop_axes(order, self.axes)

    def to_keras(self, step: Step) -> str:
        axes, keepdims = step.x.port_axes(*self.axes), self.keepdims or None
        if self.function == "sum" or axes != tuple(range(1, step.dims + 1)) or step.dims > 3:
            return call(f"ops.{self.function}", step.x, axis=axes, keepdims=keepdims)
        kind = "Average" if self.function == "mean" else "Max"
        return step.apply(f"Global{kind}Pooling{step.dims}D", keepdims=keepdims)

    def to_torch(self, step: Step) -> str:
        axes = step.x.port_axes(*self.axes)
        dim = axes if len(axes) > 1 else axes[0]
        return call(f"{step.x}.{self.function}", dim, keepdim=self.keepdims or None)


@handles("mean", "sum", "amax", "max")
def _reduce(
    r: Recorder, y: Any, x: Tensor, dim: Any, keepdim: bool = False, dtype: Any = None
) -> None:
    if torch.is_tensor(dim):
        raise Untranslatable("the maximum of two tensors")
    function = "amax" if r.function == "max" else r.function
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    axes = tuple(sorted(axis % x.ndim for axis in dims))
    record_reduction(r, y if torch.is_tensor(y) else y.values, x, Reduce(function, axes, keepdim))


def record_reduction(r: Recorder, y: Tensor, x: Tensor, op: Reduce) -> None:
    batch_axis = r.node(x).batch_axis
    if batch_axis in op.axes:
        raise Untranslatable(f"{op.function} across the samples of a batch")
    if not op.keepdims:
        batch_axis -= sum(axis < batch_axis for axis in op.axes)
    r.add(y, op, x, batch_axis=batch_axis)
