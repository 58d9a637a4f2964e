"""Pooling and upsampling. Global pooling is recorded as a reduction."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from suite.models.translate.codegen import one_or_all, unless
from suite.models.translate.graph import Axes, ChannelOp, Node, Untranslatable
from suite.models.translate.operations.activations import Activation
from suite.models.translate.operations.arithmetic import Reduce, record_reduction
from suite.models.translate.operations.convolution import Window, per_spatial_axis
from suite.models.translate.operations.dropout import Dropout
from suite.models.translate.operations.shapes import Concat, Permute
from suite.models.translate.port_files import Step
from suite.models.translate.recording import Recorder, handles


@dataclass(frozen=True)
class Pool(ChannelOp):
    window: Window
    maximum: bool
    #: Whether an average counts the padding as zeros. Otherwise the padding is ignored.
    counts_padding: bool = False

    def to_keras(self, step: Step) -> str:
        fill = -math.inf if self.maximum and not never_negative(step.node.inputs[0]) else 0.0
        x, padding = self.window.pad_in_keras(step, fill, allow_same=not self.counts_padding)
        if x is not step.x and not (self.maximum or self.counts_padding):
            raise Untranslatable("average pooling that ignores padding, unless that is Keras' own")
        kind = f"{'Max' if self.maximum else 'Average'}Pooling{step.dims}D"
        size, strides = one_or_all(self.window.size), one_or_all(self.window.stride)
        return step.layer(kind, size, strides=unless(strides, size), padding=padding)(x)

    def to_torch(self, step: Step) -> str:
        window, kind = self.window, f"{'Max' if self.maximum else 'Avg'}Pool{step.dims}d"
        size = one_or_all(window.size)
        stride = unless(one_or_all(window.stride), size)
        # torch's pooling pads by at most half a window.
        narrow = all(2 * b <= k for b, k in zip(window.before, window.size, strict=True))
        for ceil_mode in (False,) if self.counts_padding else (False, True):
            if narrow and window.torch_can_pad(*step.spatial, ceil_mode):
                padding = one_or_all(window.before)
                settings = {"padding": padding or None, "ceil_mode": ceil_mode or None}
                if padding and not self.maximum:
                    settings["count_include_pad"] = unless(self.counts_padding, True)
                return step.apply(kind, size, stride=stride, **settings)
        if not (self.maximum or self.counts_padding):
            raise Untranslatable("average pooling that ignores more padding on one side")
        x = window.pad_in_torch(step, -math.inf if self.maximum else 0.0)
        return step.layer(kind, size, stride=stride)(x)


def never_negative(node: Node) -> bool:
    """Whether the node's values cannot be below zero, so that zero padding changes no maximum."""
    match node.op:
        case Activation("relu" | "relu6" | "sigmoid" | "hardsigmoid"):
            return True
        case Pool() | Concat() | Permute() | Dropout():
            return all(map(never_negative, node.inputs))
    return False


@handles("max_pool{}d")
def _max_pool(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> None:
    if max(per_spatial_axis(dilation, x)) > 1:
        raise Untranslatable("dilated pooling")
    r.add(y, Pool(1, Window.from_torch(x, kernel_size, stride, padding), maximum=True), x)


@handles("avg_pool{}d")
def _avg_pool(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> None:
    window = Window.from_torch(x, kernel_size, stride, padding)
    counts_padding = count_include_pad and any(window.before)
    overhangs = any(after > before for before, after in window.padding(x.shape[2:], y.shape[2:]))
    if divisor_override or (counts_padding and overhangs):
        raise Untranslatable("average pooling with a divisor of its own")
    r.add(y, Pool(1, window, maximum=False, counts_padding=counts_padding), x)


@dataclass(frozen=True)
class AdaptivePool(ChannelOp):
    maximum: bool

    def to_keras(self, step: Step) -> str:
        kind = f"Adaptive{'Max' if self.maximum else 'Average'}Pooling{step.dims}D"
        return step.apply(kind, one_or_all(step.shape[1:-1]))

    def to_torch(self, step: Step) -> str:
        kind = f"Adaptive{'Max' if self.maximum else 'Avg'}Pool{step.dims}d"
        return step.apply(kind, step.shape[2:])


@handles("adaptive_max_pool{}d", "adaptive_avg_pool{}d")
def _adaptive_pool(
    r: Recorder, y: Tensor, x: Tensor, output_size: Any, return_indices: bool = False
) -> None:
    maximum = "max" in r.function
    sizes = list(zip(x.shape[2:], y.shape[2:], strict=True))
    if all(new == 1 for _, new in sizes):
        op = Reduce("amax" if maximum else "mean", tuple(range(2, x.ndim)), keepdims=True)
        record_reduction(r, y, x, op)
    elif x.shape == y.shape:
        r.alias(y, x)
    elif all(old % new == 0 for old, new in sizes):
        r.add(y, Pool(1, Window.from_torch(x, [old // new for old, new in sizes]), maximum), x)
    elif all(new % old == 0 for old, new in sizes):
        r.add(y, Upsample(1, tuple(new // old for old, new in sizes)), x)
    else:
        r.add(y, AdaptivePool(1, maximum), x)


@dataclass(frozen=True)
class Upsample(ChannelOp):
    factors: Axes
    #: Whether it interpolates between the centres of the pixels. Otherwise it repeats them.
    bilinear: bool = False

    def to_keras(self, step: Step) -> str:
        mode = "bilinear" if self.bilinear else None
        return step.apply(f"UpSampling{step.dims}D", one_or_all(self.factors), interpolation=mode)

    def to_torch(self, step: Step) -> str:
        mode = "bilinear" if self.bilinear else None
        return step.apply("Upsample", scale_factor=one_or_all(self.factors), mode=mode)


@handles("interpolate")
def _interpolate(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> None:
    sizes = list(zip(x.shape[2:], y.shape[2:], strict=True))
    if mode not in ("nearest", "bilinear") or any(new % old for old, new in sizes):
        raise Untranslatable("resizing other than nearest or bilinear, by a whole factor")
    if align_corners or antialias:
        raise Untranslatable("resizing with align_corners or antialias")
    r.add(y, Upsample(1, tuple(new // old for old, new in sizes), mode == "bilinear"), x)
