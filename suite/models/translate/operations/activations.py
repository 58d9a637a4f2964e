"""Activations and other elementwise functions of one tensor, and softmax."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from suite.models.translate.codegen import call, unless
from suite.models.translate.graph import Operation, Untranslatable
from suite.models.translate.operations.arithmetic import Arithmetic
from suite.models.translate.operations.convolution import Conv
from suite.models.translate.operations.normalization import BatchNorm
from suite.models.translate.port_files import Step
from suite.models.translate.recording import Recorder, handles

#: Neither framework has a layer for these.
_MATH = ("exp", "sqrt", "abs", "square")
_KERAS_NAMES = {"hardswish": "hard_silu", "hardsigmoid": "hard_sigmoid"}
_TORCH_MODULES = {
    name.lower(): name
    for name in (
        *("ReLU", "ReLU6", "SiLU", "Hardswish", "Hardsigmoid", "Sigmoid", "Tanh", "Mish", "SELU"),
        *("Softsign", "Softplus", "GELU", "ELU", "Hardtanh"),
    )
} | {"leaky_relu": "LeakyReLU", "gelu_tanh": "GELU"}


@dataclass(frozen=True)
class Activation(Operation):
    #: torch's name for it.
    function: str
    arguments: tuple[float, ...] = ()

    def to_keras(self, step: Step) -> str:
        match self.function:
            case name if name in _MATH:
                return call(f"ops.{name}", step.x)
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
        if self.function in _MATH:
            return f"{step.x}.{self.function}()"
        inplace = self.function in ("relu", "relu6", "silu", "hardswish") and _may_overwrite(step)
        approximate = "tanh" if self.function == "gelu_tanh" else None
        kind = _TORCH_MODULES[self.function]
        return step.apply(kind, *self.arguments, inplace=inplace or None, approximate=approximate)


def _may_overwrite(step: Step) -> bool:
    """Whether the input is a new tensor that no other node, and no backward pass, reads."""
    (source,) = step.node.inputs
    is_new = isinstance(source.op, Conv | BatchNorm) or source.op == Arithmetic("+")
    return is_new and len(step.file.consumers[source]) == 1


@handles("relu", "relu6", "silu", "hardswish", "hardsigmoid", "sigmoid", "tanh", "mish", "selu")
@handles("softsign", *_MATH)
def _without_settings(r: Recorder, y: Tensor, x: Tensor, inplace: bool = False) -> None:
    r.add(y, Activation(r.function), x)


@handles("gelu")
def _gelu(r: Recorder, y: Tensor, x: Tensor, approximate: str = "none") -> None:
    r.add(y, Activation("gelu_tanh" if approximate == "tanh" else "gelu"), x)


@handles("leaky_relu")
def _leaky_relu(
    r: Recorder, y: Tensor, x: Tensor, negative_slope: float = 0.01, inplace: bool = False
) -> None:
    r.add(y, Activation("leaky_relu", (negative_slope,)), x)


@handles("elu")
def _elu(r: Recorder, y: Tensor, x: Tensor, alpha: float = 1.0, inplace: bool = False) -> None:
    r.add(y, Activation("elu", (alpha,)), x)


@handles("softplus")
def _softplus(r: Recorder, y: Tensor, x: Tensor, beta: float = 1, threshold: float = 20) -> None:
    if beta != 1:
        raise Untranslatable("softplus with a beta")
    r.add(y, Activation("softplus"), x)


@handles("clamp", "clip")
def _clamp(r: Recorder, y: Tensor, x: Tensor, min: Any = None, max: Any = None) -> None:
    if any(b is None or (torch.is_tensor(b) and (b.ndim or b in r.tracked)) for b in (min, max)):
        raise Untranslatable("clamping without two fixed bounds")
    bounds = float(min), float(max)
    r.add(y, Activation("relu6") if bounds == (0, 6) else Activation("hardtanh", bounds), x)


@handles("hardtanh")
def _hardtanh(
    r: Recorder, y: Tensor, x: Tensor, min_val: Any = -1, max_val: Any = 1, inplace: bool = False
) -> None:
    _clamp(r, y, x, min_val, max_val)


@dataclass(frozen=True)
class Softmax(Operation):
    axis: int
    log: bool

    def to_keras(self, step: Step) -> str:
        (axis,) = step.x.port_axes(self.axis)
        if self.log:
            return call("ops.log_softmax", step.x, axis=axis)
        return step.apply("Softmax", axis=unless(axis, len(step.shape) - 1))

    def to_torch(self, step: Step) -> str:
        return step.apply("LogSoftmax" if self.log else "Softmax", *step.x.port_axes(self.axis))


@handles("softmax", "log_softmax")
def _softmax(
    r: Recorder, y: Tensor, x: Tensor, dim: int, _stacklevel: int = 0, dtype: Any = None
) -> None:
    if dim is None or dim % y.ndim == r.node(x).batch_axis:
        raise Untranslatable("softmax without an axis, or across the samples of a batch")
    r.add(y, Softmax(dim % y.ndim, log=r.function == "log_softmax"), x)
