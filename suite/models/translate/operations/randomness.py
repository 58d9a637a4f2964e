"""Dropout of values, of channels and of samples (stochastic depth), and noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.frameworks.codegen import Code, call
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Axes, Node, Operation, Untranslatable
from suite.models.translate.operations.elementwise import (
    Arithmetic,
    Function,
    arithmetic,
    cast,
    elementwise,
    number_in,
)
from suite.models.translate.operations.reductions import argsort
from suite.models.translate.operations.shapes import constant, expand
from suite.models.translate.port_files import TORCH_TYPES, Step
from suite.models.translate.sizes import varies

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
    """Draws numbers in its input's shape. With a `mean`, inference gets that."""

    def __init__(
        self, kind: str, bounds: tuple = (), mean: float | None = None, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.kind, self.bounds, self.mean = kind, bounds, mean
        self.seeds = keras.random.SeedGenerator()

    def call(self, x: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        dtype = "int32" if self.kind == "randint" else self.compute_dtype
        if not training and self.mean is not None:
            return ops.full_like(x, self.mean, dtype)
        draw = getattr(keras.random, self.kind)
        return draw(ops.shape(x), *self.bounds, dtype=dtype, seed=self.seeds)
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
        sizes = [Code(f"{step.x}.shape[{a}]") if varies(n) else n for a, n in enumerate(mask_shape)]
        ones = call(f"{step.x}.new_ones", Code(f"len({step.x})"), *sizes[1:])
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
    chances = like if share is None else share
    if (share := number_in(chances)) is None:
        drawn = elementwise(g, Function("lt"), _uniform_noise(g), chances, dtype="bool")
        return cast(g, drawn, g.dtype)
    return arithmetic(g, dropout(g, _ones(g), 1 - share, g.shape), "*", share)


@converts("floor")
def _floor(g: Builder, x: Node) -> Node:
    """`floor(share + rand())` is an older way to write such a mask."""
    for drawn, share in (x.inputs, x.inputs[::-1]) if x.op == Arithmetic("+") else ():
        if drawn.op == Noise("uniform") and 0 < (number_in(share) or 0) < 1:
            return _mask(g, x, share)
    return elementwise(g, Function("floor"), x)


@dataclass(frozen=True)
class Noise(Operation):
    """Standard normal, uniform or whole numbers, in the shape of its input."""

    #: Its function in `keras.random`.
    kind: str
    bounds: tuple[int, ...] = ()
    #: Whether inference draws them too. Otherwise it gets their mean.
    always: bool = True

    @property
    def mean(self) -> float:
        return {"normal": 0.0, "uniform": 0.5}.get(self.kind, sum(self.bounds) // 2)

    def to_keras(self, step: Step) -> str:
        step.file.helpers["Noise"] = _KERAS_NOISE
        mean = None if self.always else self.mean
        return step.apply("Noise", self.kind, bounds=self.bounds or None, mean=mean)

    def to_torch(self, step: Step) -> str:
        name = {"normal": "randn", "uniform": "rand"}.get(self.kind, self.kind)
        dtype = TORCH_TYPES["int32"] if self.bounds else None
        drawn = call(f"torch.{name}_like", step.x, *self.bounds, dtype=dtype)
        mean = call("torch.full_like", step.x, self.mean, dtype=dtype)
        return drawn if self.always else f"{drawn} if self.training else {mean}"


def _uniform_noise(g: Builder) -> Node:
    return g.add(Noise("uniform"), _ones(g), dtype="float32")


@converts("randint", "randint_like")
def _whole_numbers(g: Builder, *given: Any, **_: Any) -> Node:
    bounds = (0, *(each for each in given if isinstance(each, int)))[-2:]
    if any(map(varies, bounds)):
        raise Untranslatable("drawing whole numbers up to a size that varies")
    return cast(g, g.add(Noise("randint", bounds), _ones(g), dtype="int32"), g.dtype)


@converts("randperm")
def _permutation(g: Builder, count: int, **_: Any) -> Node:
    return argsort(g, _uniform_noise(g))


@converts("exponential")
def _exponential(g: Builder, like: Node, rate: float = 1, **_: Any) -> Node:
    above_zero = arithmetic(g, 1.0, "-", _uniform_noise(g))
    return arithmetic(g, elementwise(g, Function("log"), above_zero), "/", -rate)


@converts("randn_like", "rand_like", "randn", "rand")
def _noise(g: Builder, like: Any, **_: Any) -> Node:
    like = like if isinstance(like, Node) and like.dtype == "float32" else _ones(g)
    return g.add(Noise("normal" if g.operation.startswith("randn") else "uniform"), like)


@converts("normal")
def _normal(g: Builder, mean: Any, std: Any = 1, size: Any = None, **_: Any) -> Node:
    return arithmetic(g, arithmetic(g, g.add(Noise("normal"), _ones(g)), "*", std), "+", mean)


@converts("normal_functional")
def _filled_with_normal(g: Builder, like: Node, mean: float = 0, std: float = 1, **_: Any) -> Node:
    return _normal(g, mean, std)


@converts("uniform")
def _uniform(g: Builder, like: Node, low: float = 0, high: float = 1, **_: Any) -> Node:
    return arithmetic(g, arithmetic(g, _uniform_noise(g), "*", high - low), "+", low)
