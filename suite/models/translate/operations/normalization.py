"""BatchNorm, GroupNorm and LayerNorm."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from suite.models.translate.codegen import unless
from suite.models.translate.graph import Axes, ChannelOp, Operation, Untranslatable, move_last
from suite.models.translate.port_files import Step
from suite.models.translate.recording import Recorder, handles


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

    def to_keras(self, step: Step) -> str:
        affine = unless(self.affine, True)
        settings = {"momentum": round(1 - self.momentum, 12), "epsilon": self.epsilon}
        return step.apply("BatchNormalization", **settings, center=affine, scale=affine)

    def to_torch(self, step: Step) -> str:
        kind = f"BatchNorm{max(1, step.dims)}d"
        settings = {"eps": unless(self.epsilon, 1e-5), "momentum": unless(self.momentum, 0.1)}
        return step.apply(kind, step.shape[1], **settings, affine=unless(self.affine, True))


@handles("batch_norm")
def _batch_norm(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> None:
    if running_mean is None:
        raise Untranslatable("a BatchNorm without running statistics")
    if not training or (weight is not None and not weight.requires_grad):
        raise Untranslatable("a frozen BatchNorm")
    op = BatchNorm(1, eps, momentum, is_affine(weight is not None, bias is not None))
    r.add(y, op, x, weight=running_mean).frozen = False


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


@handles("group_norm")
def _group_norm(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> None:
    op = GroupNorm(1, num_groups, eps, is_affine(weight is not None, bias is not None))
    r.add(y, op, x, weight=weight)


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


@handles("layer_norm")
def _layer_norm(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> None:
    axes = tuple(range(x.ndim - len(normalized_shape), x.ndim))
    r.add(y, LayerNorm(axes, eps, weight is not None, bias is not None), x, weight=weight)
