"""Activations, clamping and softmax."""

from dataclasses import dataclass
from typing import Any

from suite.frameworks.codegen import call, unless
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import ChannelOp, Node, Operation
from suite.models.translate.operations.convolution import Conv
from suite.models.translate.operations.elementwise import (
    Arithmetic,
    Function,
    arithmetic,
    elementwise,
    number_in,
)
from suite.models.translate.operations.normalization import BatchNorm
from suite.models.translate.operations.shapes import reshape
from suite.models.translate.port_files import Step

_KERAS_NAMES = {"hardswish": "hard_silu", "hardsigmoid": "hard_sigmoid"}
_TORCH_MODULES = {
    name.lower(): name
    for name in (
        *("ReLU", "ReLU6", "SiLU", "Hardswish", "Hardsigmoid", "Sigmoid", "Tanh", "Mish", "SELU"),
        *("Softplus", "GELU", "ELU", "Hardtanh"),
    )
} | {"leaky_relu": "LeakyReLU", "gelu_tanh": "GELU"}


@dataclass(frozen=True)
class Activation(Operation):
    #: torch's name for it.
    function: str
    arguments: tuple[float, ...] = ()

    def to_keras(self, step: Step) -> str:
        match self.function:
            case "hardtanh":
                return call("ops.clip", step.x, *self.arguments)
            case "gelu_tanh":
                return call("ops.gelu", step.x, approximate=True)
            case "relu" | "relu6":
                return step.apply("ReLU", max_value=6.0 if self.function == "relu6" else None)
            case "leaky_relu" | "elu":
                return step.apply("ELU" if self.function == "elu" else "LeakyReLU", *self.arguments)
        return step.apply("Activation", _KERAS_NAMES.get(self.function, self.function))

    def to_torch(self, step: Step) -> str:
        inplace = self.function in ("relu", "relu6", "silu", "hardswish") and _may_overwrite(step)
        approximate = "tanh" if self.function == "gelu_tanh" else None
        kind = _TORCH_MODULES[self.function]
        return step.apply(kind, *self.arguments, inplace=inplace or None, approximate=approximate)


def _may_overwrite(step: Step) -> bool:
    """Whether the input is a new tensor that no other node, and no backward pass, reads."""
    (source,) = step.node.inputs
    is_new = isinstance(source.op, Conv | BatchNorm) or source.op == Arithmetic("+")
    return is_new and len(step.file.consumers[source]) == 1


@converts("relu", "relu6", "silu", "hardswish", "hardsigmoid", "sigmoid", "tanh", "mish", "selu")
def _without_settings(g: Builder, x: Node) -> Node:
    return g.add(Activation(g.operation), x)


@converts("gelu")
def _gelu(g: Builder, x: Node, approximate: str = "none") -> Node:
    return g.add(Activation("gelu_tanh" if approximate == "tanh" else "gelu"), x)


@converts("leaky_relu")
def _leaky_relu(g: Builder, x: Node, negative_slope: float = 0.01) -> Node:
    return g.add(Activation("leaky_relu", (negative_slope,)), x)


@converts("elu")
def _elu(g: Builder, x: Node, alpha: float = 1.0, scale: float = 1, input_scale: float = 1) -> Node:
    y = g.add(Activation("elu", (alpha * input_scale,)), arithmetic(g, x, "*", input_scale))
    return arithmetic(g, y, "*", scale / input_scale)


@converts("softplus")
def _softplus(g: Builder, x: Node, beta: float = 1, threshold: float = 20) -> Node:
    return arithmetic(g, g.add(Activation("softplus"), arithmetic(g, x, "*", beta)), "/", beta)


@converts("clamp")
def _clamp(g: Builder, x: Node, min: Any = None, max: Any = None) -> Node:
    bounds = number_in(min), number_in(max)
    if None not in bounds and g.dtype == "float32":
        return g.add(Activation("relu6") if bounds == (0, 6) else Activation("hardtanh", bounds), x)
    for name, bound in ("maximum", min), ("minimum", max):
        x = x if bound is None else elementwise(g, Function(name), x, bound)
    return x


@converts("hardtanh")
def _hardtanh(g: Builder, x: Node, min_val: float = -1, max_val: float = 1) -> Node:
    return _clamp(g, x, float(min_val), float(max_val))


@dataclass(frozen=True)
class PReLU(ChannelOp):
    by_channel: bool

    def to_keras(self, step: Step) -> str:
        axes = list(range(1, len(step.shape) - self.by_channel))
        return step.apply("PReLU", shared_axes=axes or None)


@converts("prelu")
def _prelu(g: Builder, x: Node, slope: Node) -> Node:
    if x.batch_axis == 0 and x.rank > 1 and (weights := g.weights(slope)):
        return g.add(PReLU(1, slope.shape > (1,)), x, weights=weights)
    slope = reshape(g, slope, (*slope.shape, *[1] * (x.rank - 2)))
    below = arithmetic(g, elementwise(g, Function("minimum"), x, 0.0), "*", slope)
    return arithmetic(g, g.add(Activation("relu"), x), "+", below)


@dataclass(frozen=True)
class Softmax(Operation):
    """A second input is a mask. Where that is false, the result is 0."""

    axis: int
    log: bool

    def to_keras(self, step: Step) -> str:
        (axis,), (x, *mask) = step.x.port_axes(self.axis), step.inputs
        if self.log:
            return call("ops.log_softmax", x, axis=axis)
        layer = step.layer("Softmax", axis=unless(axis, len(step.shape) - 1))
        return layer(x, mask=next(iter(mask), None))

    def to_torch(self, step: Step) -> str:
        return step.apply("LogSoftmax" if self.log else "Softmax", *step.x.port_axes(self.axis))


@converts("_softmax", "_log_softmax")
def _softmax(g: Builder, x: Node, dim: int, half_to_float: bool) -> Node:
    return g.add(Softmax(dim % x.rank, log="log" in g.operation), x)
