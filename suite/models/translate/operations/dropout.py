"""Dropout of values, of channels, and of samples (stochastic depth)."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from suite.models.translate.codegen import Code, call
from suite.models.translate.graph import Axes, Operation, Untranslatable
from suite.models.translate.port_files import Step
from suite.models.translate.recording import Recorder, handles

_KERAS_SHARED_DROPOUT = '''

class SharedDropout(layers.Dropout):
    """Drops whole channels or samples. On torch, it is quicker than Keras' own."""

    def call(self, x: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        if not training:
            return x
        sizes = zip(self.noise_shape, ops.shape(x), strict=True)
        ones = ops.ones([shared or own for shared, own in sizes], self.compute_dtype)
        return x * keras.random.dropout(ones, self.rate, seed=self.seed_generator)
'''
_TORCH_STOCHASTIC_DEPTH = "from torchvision.ops import StochasticDepth\n"


@dataclass(frozen=True)
class Dropout(Operation):
    rate: float
    #: The axes along which the mask is broadcast.
    shared_axes: Axes

    def to_keras(self, step: Step) -> str:
        if not self.shared_axes:
            return step.apply("Dropout", self.rate)
        step.file.extra_classes["SharedDropout"] = _KERAS_SHARED_DROPOUT
        noise_shape = tuple(1 if axis in self.shared_axes else None for axis in step.x.order)
        return step.apply("SharedDropout", self.rate, noise_shape)

    def to_torch(self, step: Step) -> str:
        if not self.shared_axes:
            return step.apply("Dropout", self.rate)
        shared = step.x.port_axes(*self.shared_axes)
        mask_shape = [1 if axis in shared else size for axis, size in enumerate(step.shape)]
        if set(mask_shape[1:]) == {1}:
            step.file.extra_classes["StochasticDepth"] = _TORCH_STOCHASTIC_DEPTH
            return step.apply("StochasticDepth", self.rate, "row")
        if set(mask_shape[2:]) == {1}:
            return step.apply(f"Dropout{step.dims}d", self.rate)
        ones = call(f"{step.x}.new_ones", Code(f"len({step.x})"), *mask_shape[1:])
        return f"{step.x} * {step.layer('Dropout', self.rate)}({ones})"


def record_dropout(r: Recorder, y: Tensor, x: Tensor, rate: float, mask: Sequence[int]) -> None:
    """`mask` is the shape of the random mask, which is broadcast to that of `y`."""
    mask = [1] * (y.ndim - len(mask)) + list(mask)
    shared_axes = tuple(axis for axis, size in enumerate(mask) if size < y.shape[axis])
    if r.node(x).batch_axis in shared_axes:
        raise Untranslatable("dropout with one mask for the whole batch")
    if rate:
        r.add(y, Dropout(round(rate, 12), shared_axes), x)
    else:
        r.alias(y, x)


@handles("dropout", "dropout{}d")
def _dropout(
    r: Recorder, y: Tensor, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> None:
    by_channel = r.function != "dropout"
    mask = [1 if by_channel and axis > 1 else size for axis, size in enumerate(x.shape)]
    record_dropout(r, y, x, p if training else 0, mask)
