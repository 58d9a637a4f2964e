"""BatchNorm, GroupNorm, LayerNorm and RMSNorm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from suite.frameworks.codegen import unless
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Axes, ChannelOp, Node, Operation, Untranslatable, move_last
from suite.models.translate.operations.convolution import per_channel
from suite.models.translate.operations.elementwise import Function, arithmetic, elementwise
from suite.models.translate.operations.reductions import reduce
from suite.models.translate.port_files import Step

_KERAS_FIXED_BATCH_NORM = '''

class FixedBatchNorm(layers.BatchNormalization):
    """Keeps its running statistics and normalises by them, even in training."""

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        return super().call(x, training=False)
'''
_TORCH_FIXED_BATCH_NORM = '''

class Fixed{kind}(nn.{kind}):
    """Keeps its running statistics and normalises by them, even in training."""

    def train(self, mode: bool = True) -> nn.Module:
        return super().train(False)
'''


def is_affine(scale: bool, bias: bool) -> bool:
    if scale != bias:
        raise Untranslatable("a normalisation with only one of a scale and a bias")
    return scale


@dataclass(frozen=True)
class BatchNorm(ChannelOp):
    epsilon: float
    #: The weight of the new batch, as torch counts it.
    momentum: float
    affine: bool
    #: Whether training normalises by the batch, and not by the running statistics.
    by_batch: bool = True

    def to_keras(self, step: Step) -> str:
        affine, kind = unless(self.affine, True), "BatchNormalization"
        settings = {"momentum": round(1 - self.momentum, 12), "epsilon": self.epsilon}
        frozen = step.file.frozen_weights(step.node) == [0, 1] or not self.affine
        # Keras' own layer normalises by the batch exactly if it is trainable.
        if not self.by_batch and not frozen:
            step.file.helpers[kind := "FixedBatchNorm"] = _KERAS_FIXED_BATCH_NORM
        trainable = self.by_batch or not frozen
        return step.apply(kind, **settings, center=affine, scale=affine, trainable=trainable)

    def to_torch(self, step: Step) -> str:
        kind = f"BatchNorm{max(1, step.dims)}d"
        if not self.by_batch:
            step.file.helpers[f"Fixed{kind}"] = _TORCH_FIXED_BATCH_NORM.format(kind=kind)
            kind = f"Fixed{kind}"
        settings = {"eps": unless(self.epsilon, 1e-5), "momentum": unless(self.momentum, 0.1)}
        return step.apply(kind, step.shape[1], **settings, affine=unless(self.affine, True))


@converts("_native_batch_norm_legit_functional")
def _batch_norm(g: Builder, x: Node, scale: Any, bias: Any, mean: Node, *rest: Any) -> list[Node]:
    variance, by_batch, momentum, epsilon = rest
    if not (mean.piece and variance.piece):
        raise Untranslatable("a BatchNorm whose running statistics are computed")
    running = ((mean.piece,), (variance.piece,))
    held = g.weights(scale, bias) if scale and bias else None
    op = BatchNorm(1, epsilon, momentum, bool(held), by_batch)
    y = g.add(op, x, weights=(*(held or ()), *running))
    return [y if held else _affine(g, y, scale, bias, by_channel=True)]


@converts("_native_batch_norm_legit_no_training")
def _fixed_batch_norm(g: Builder, *args: Any) -> list[Node]:
    return _batch_norm(g, *args[:5], False, *args[5:])


@converts("_native_batch_norm_legit")
def _without_statistics(
    g: Builder, x: Node, scale: Any, bias: Any, training: bool, momentum: float, epsilon: float
) -> list[Node]:
    axes = (0, *range(2, x.rank))
    centred = arithmetic(g, x, "-", reduce(g, "mean", x, axes, True))
    y = _over_root(g, centred, reduce(g, "var", x, axes, True), epsilon)
    return [_affine(g, y, scale, bias, by_channel=True)]


def _over_root(g: Builder, x: Node, square: Node, epsilon: float) -> Node:
    return arithmetic(
        g, x, "*", elementwise(g, Function("rsqrt"), arithmetic(g, square, "+", epsilon))
    )


def _affine(g: Builder, y: Node, scale: Any, bias: Any, by_channel: bool = False) -> Node:
    """Applies a scale and a bias that the layer itself cannot hold."""
    for symbol, vector in ("*", scale), ("+", bias):
        if vector:
            y = arithmetic(g, y, symbol, per_channel(g, vector, y.rank) if by_channel else vector)
    return y


@dataclass(frozen=True)
class GroupNorm(ChannelOp):
    groups: int
    epsilon: float
    affine: bool

    def to_keras(self, step: Step) -> str:
        affine = unless(self.affine, True)
        settings = {"epsilon": self.epsilon, "center": affine, "scale": affine}
        return step.apply("GroupNormalization", self.groups, **settings)

    def to_torch(self, step: Step) -> str:
        settings = {"eps": unless(self.epsilon, 1e-5), "affine": unless(self.affine, True)}
        return step.apply("GroupNorm", self.groups, step.shape[1], **settings)


@converts("group_norm")
def _group_norm(
    g: Builder,
    x: Node,
    groups: int,
    scale: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
    cudnn: bool = True,
) -> Node:
    if epsilon <= 0:
        raise Untranslatable("a GroupNorm whose epsilon is not positive")
    held = g.weights(scale, bias) if scale and bias else None
    y = g.add(GroupNorm(1, groups, epsilon, bool(held)), x, weights=held or ())
    return y if held else _affine(g, y, scale, bias, by_channel=True)


@converts("instance_norm")
def _instance_norm(g: Builder, x: Node, scale: Any, bias: Any, mean: Any, *rest: Any) -> Node:
    if mean:
        raise Untranslatable("an InstanceNorm with running statistics")
    return _group_norm(g, x, x.shape[1], scale, bias, epsilon=rest[3])


@dataclass(frozen=True)
class LayerNorm(Operation):
    axes: Axes
    epsilon: float
    scale: bool
    bias: bool

    def input_order(self, order: Axes, channels_last: bool) -> Axes:
        return move_last(order, self.axes)

    def to_keras(self, step: Step) -> str:
        axis = list(step.x.port_axes(*self.axes)) if len(self.axes) > 1 else None
        settings = {"center": unless(self.bias, True), "scale": unless(self.scale, True)}
        return step.apply("LayerNormalization", axis=axis, epsilon=self.epsilon, **settings)

    def to_torch(self, step: Step) -> str:
        size = step.shape[-len(self.axes) :] if len(self.axes) > 1 else step.shape[-1]
        settings = {
            "eps": unless(self.epsilon, 1e-5),
            "elementwise_affine": unless(self.scale, True),
        }
        return step.apply("LayerNorm", size, **settings, bias=unless(self.bias, self.scale))


@converts("layer_norm")
def _layer_norm(
    g: Builder,
    x: Node,
    shape: Sequence[int],
    scale: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
    cudnn: bool = True,
) -> Node:
    held = (scale and g.weights(scale, bias)) or ()
    op = LayerNorm(tuple(range(x.rank - len(shape), x.rank)), epsilon, bool(held), len(held) > 1)
    y = g.add(op, x, weights=held)
    return y if held else _affine(g, y, scale, bias)


@dataclass(frozen=True)
class RMSNorm(Operation):
    epsilon: float
    fixed_last_axes = 1

    def to_keras(self, step: Step) -> str:
        return step.apply("RMSNormalization", epsilon=self.epsilon)

    def to_torch(self, step: Step) -> str:
        return step.apply("RMSNorm", step.shape[-1], self.epsilon)


@converts("rms_norm")
def _rms_norm(
    g: Builder, x: Node, shape: Sequence[int], scale: Any = None, eps: Any = None
) -> Node:
    epsilon = 2**-23 if eps is None else eps
    if len(shape) == 1 and (held := g.weights(scale)):
        return g.add(RMSNorm(epsilon), x, weights=held)
    square = reduce(g, "mean", g.add(Function("square"), x), range(-len(shape), 0), True)
    return _affine(g, _over_root(g, x, square, epsilon), scale, None)
