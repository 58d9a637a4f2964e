"""Operands that do not come from the batch: numbers, constants and parameters outside layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from suite.models.translate.codegen import INPUT, Code, call
from suite.models.translate.graph import Node, Operation, Untranslatable
from suite.models.translate.port_files import Step, TorchFile
from suite.models.translate.recording import BATCH_SIZE, Recorder

_MAX_CONSTANT_SIZE = 64
_KERAS_PARAMETER = '''

class Parameter(layers.Layer):
    """A trained tensor. It is given the batch only to learn the number of samples."""

    def __init__(
        self,
        shape: tuple[int, ...],
        mean: float = 0.0,
        stddev: float = 0.0,
        per_sample: bool = False,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.shape, self.per_sample = tuple(shape), per_sample
        start = keras.initializers.RandomNormal(mean, stddev)
        self.value = self.add_weight(shape=(1, *shape), initializer=start, name="value")

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0] if self.per_sample else 1, *self.shape)

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        samples = ops.shape(x)[0] if self.per_sample else 1
        return ops.broadcast_to(self.value, (samples, *self.shape))
'''


@dataclass(frozen=True)
class Scalar(Operation):
    value: float


@dataclass(frozen=True)
class Constant(Operation):
    values: np.ndarray

    def _flat(self, step: Step) -> list[float]:
        return [float(str(value)) for value in self.values.transpose(step.order).ravel()]

    def to_keras(self, step: Step) -> str:
        return call("np.array", self._flat(step), "float32") + call(".reshape", *step.shape)

    def to_torch(self, step: Step) -> str:
        assert isinstance(step.file, TorchFile)
        tensor = call("torch.tensor", self._flat(step)) + call(".view", *step.shape)
        return step.file.buffer(step.node, Code(tensor))


@dataclass(frozen=True)
class Parameter(Operation):
    """A trained tensor outside any layer. Its initial values have this mean and deviation."""

    mean: float
    deviation: float
    #: Whether it is repeated for each sample. Otherwise its batch axis has the size 1.
    per_sample: bool

    def to_keras(self, step: Step) -> str:
        step.file.extra_classes["Parameter"] = _KERAS_PARAMETER
        initial = {"mean": self.mean or None, "stddev": self.deviation or None}
        per_sample = self.per_sample or None
        return step.layer("Parameter", step.shape[1:], **initial, per_sample=per_sample)(INPUT)

    def to_torch(self, step: Step) -> str:
        size = (1, *step.shape[1:])
        initial = call("torch.full", size, self.mean)
        if self.deviation:
            initial = call("torch.normal", self.mean, self.deviation, size)
        attribute = step.layer("Parameter", Code(initial))
        sizes = Code(f"len({INPUT})"), *[-1] * len(size[1:])
        return call(f"{attribute}.expand", *sizes) if self.per_sample else attribute.text


def operands(r: Recorder, y: Tensor, values: Sequence[Any]) -> list[Node]:
    """Returns a node for each operand of the call that gave `y`, and records the new ones."""
    tracked = [r.node(value) for value in values if torch.is_tensor(value) and value in r.tracked]
    batch_axis = tracked[0].batch_axis
    if any((len(node.shape), node.batch_axis) != (y.ndim, batch_axis) for node in tracked):
        raise Untranslatable("broadcasting across the samples of a batch")
    nodes = [_operand(r, value, y.ndim, batch_axis) for value in values]
    r.nodes += [node for node in nodes if node not in tracked]
    return nodes


def _operand(r: Recorder, value: Any, rank: int, batch_axis: int) -> Node:
    if not torch.is_tensor(value):
        return Node(Scalar(value), (), (1,) * rank, batch_axis)
    if value in r.tracked:
        return r.node(value)
    if value in r.masks:
        raise Untranslatable("a random mask that is not used as dropout")
    shape = (1,) * (rank - value.ndim) + tuple(value.shape)
    if name := r.trained.get(value):
        parameter, samples = r.tensors[name].detach(), shape[batch_axis]
        if samples not in (1, BATCH_SIZE) or value.numel() != samples * parameter.numel():
            raise Untranslatable("a parameter that is repeated along another axis than the batch")
        op = Parameter(*_mean_and_deviation(parameter), per_sample=samples > 1)
        return Node(op, (), shape, batch_axis, name, weights=name)
    array = value.detach().numpy().astype(np.float32).reshape(shape)
    if array.size == 1:
        return Node(Scalar(float(str(array.ravel()[0]))), (), shape, batch_axis)
    if array.size > _MAX_CONSTANT_SIZE or shape[batch_axis] > 1 or not np.isfinite(array).all():
        raise Untranslatable(f"a constant of {array.size:,} values")
    return Node(Constant(array), (), shape, batch_axis, r.name_of(value))


def _mean_and_deviation(values: Tensor) -> tuple[float, float]:
    """Rounds both, to leave out the digits that come from chance."""
    mean, deviation = values.mean().item(), values.std(correction=0).item()
    if values.min() == values.max():
        return float(f"{mean:.6g}"), 0.0
    by_chance = abs(mean) < 4 * deviation / values.numel() ** 0.5
    return 0.0 if by_chance else float(f"{mean:.2g}"), float(f"{deviation:.2g}")
