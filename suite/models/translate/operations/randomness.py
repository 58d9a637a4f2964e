"""Dropout of values, of channels and of samples (stochastic depth), and noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.frameworks.codegen import Code, call
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Axes, Node, Operation, Untranslatable
from suite.models.translate.operations.elementwise import arithmetic, number_in
from suite.models.translate.operations.shapes import constant, expand
from suite.models.translate.port_files import Step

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
_KERAS_ALWAYS_DROPOUT = '''

class AlwaysDropout(layers.Layer):
    """Drops values in inference too."""

    def __init__(self, rate: float, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.rate, self.seeds = rate, keras.random.SeedGenerator()

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        return keras.random.dropout(x, self.rate, seed=self.seeds)
'''
_KERAS_NOISE = '''

class Noise(layers.Layer):
    """Noise in its input's shape. Unless `always`, inference gets the mean."""

    def __init__(self, normal: bool, always: bool, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.normal, self.always = normal, always
        self.seeds = keras.random.SeedGenerator()

    def call(self, x: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        if not (training or self.always):
            return ops.full_like(x, 0.0 if self.normal else 0.5)
        draw = keras.random.normal if self.normal else keras.random.uniform
        return draw(ops.shape(x), dtype=self.compute_dtype, seed=self.seeds)
'''


@dataclass(frozen=True)
class Dropout(Operation):
    rate: float
    #: The axes along which the mask is broadcast.
    shared_axes: Axes
    #: Whether inference drops values too.
    always: bool = False

    def to_keras(self, step: Step) -> str:
        if self.always and not self.shared_axes:
            step.file.helpers["AlwaysDropout"] = _KERAS_ALWAYS_DROPOUT
            return step.apply("AlwaysDropout", self.rate)
        if not self.shared_axes:
            return step.apply("Dropout", self.rate)
        step.file.helpers["SharedDropout"] = _KERAS_SHARED_DROPOUT
        noise_shape = tuple(1 if axis in self.shared_axes else None for axis in step.x.order)
        return step.apply("SharedDropout", self.rate, noise_shape)

    def to_torch(self, step: Step) -> str:
        if self.always and not self.shared_axes:
            return call("nn.functional.dropout", step.x, self.rate)
        if not self.shared_axes:
            return step.apply("Dropout", self.rate)
        shared = step.x.port_axes(*self.shared_axes)
        mask_shape = [1 if axis in shared else size for axis, size in enumerate(step.shape)]
        if 0 in shared or not step.x.batch_first:
            raise Untranslatable("dropout with one mask for the whole batch")
        if set(mask_shape[1:]) == {1}:
            step.file.helpers["StochasticDepth"] = ""
            return step.apply("StochasticDepth", self.rate, "row")
        if set(mask_shape[2:]) == {1}:
            return step.apply(f"Dropout{step.dims}d", self.rate)
        ones = call(f"{step.x}.new_ones", Code(f"len({step.x})"), *mask_shape[1:])
        return f"{step.x} * {step.layer('Dropout', self.rate)}({ones})"


def dropout(g: Builder, x: Node, rate: float, mask: Sequence[int]) -> Node:
    """`mask` is the shape of the random mask, which is broadcast to that of `x`."""
    mask = [1] * (x.rank - len(mask)) + list(mask)
    shared_axes = tuple(axis for axis, size in enumerate(mask) if size < x.shape[axis])
    return g.add(Dropout(round(rate, 12), shared_axes), x, shape=x.shape) if rate else x


@converts("dropout")
def _dropout(g: Builder, x: Node, rate: float, train: bool) -> Node:
    return dropout(g, x, rate if train else 0, x.shape)


@converts("native_dropout")
def _dropout_with_mask(g: Builder, x: Node, rate: float, train: bool | None) -> list[Node]:
    return [dropout(g, x, 0 if train is False else rate, x.shape)]


def _ones(g: Builder) -> Node:
    return expand(g, constant(g, np.ones(())), g.shape)


@converts("bernoulli")
def _mask(g: Builder, like: Node, share: Any = None, generator: None = None) -> Node:
    """Hand-written dropout divides by the share again, and is then recognised as dropout."""
    if (share := number_in(like if share is None else share)) is None:
        raise Untranslatable("a random mask with a chance for each value")
    return arithmetic(g, dropout(g, _ones(g), 1 - share, g.shape), "*", share)


@dataclass(frozen=True)
class Noise(Operation):
    """Standard normal or uniform numbers, in the shape of its input."""

    normal: bool
    #: Whether inference draws them too. Otherwise it gets their mean.
    always: bool = True

    def to_keras(self, step: Step) -> str:
        step.file.helpers["Noise"] = _KERAS_NOISE
        return step.apply("Noise", normal=self.normal, always=self.always)

    def to_torch(self, step: Step) -> str:
        drawn = call("torch.randn_like" if self.normal else "torch.rand_like", step.x)
        mean = call("torch.full_like", step.x, 0.0 if self.normal else 0.5)
        return drawn if self.always else f"{drawn} if self.training else {mean}"


@converts("randn_like", "rand_like", "randn", "rand")
def _noise(g: Builder, like: Any, **_: Any) -> Node:
    like = like if isinstance(like, Node) and like.dtype == "float32" else _ones(g)
    return g.add(Noise(g.operation.startswith("randn")), like)


@converts("normal")
def _normal(g: Builder, mean: Any, std: Any = 1, size: Any = None, **_: Any) -> Node:
    return arithmetic(g, arithmetic(g, g.add(Noise(True), _ones(g)), "*", std), "+", mean)


@converts("normal_functional")
def _filled_with_normal(g: Builder, like: Node, mean: float = 0, std: float = 1, **_: Any) -> Node:
    return _normal(g, mean, std)


@converts("uniform")
def _uniform(g: Builder, like: Node, low: float = 0, high: float = 1, **_: Any) -> Node:
    return arithmetic(g, arithmetic(g, g.add(Noise(False), _ones(g)), "*", high - low), "+", low)
