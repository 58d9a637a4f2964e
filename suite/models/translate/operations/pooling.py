"""Pooling and resizing. Global pooling is a reduction."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from suite.frameworks.codegen import call, one_or_all, unless
from suite.models.translate.builder import Builder, Converter, converts
from suite.models.translate.graph import Axes, ChannelOp, Node, Operation, Untranslatable
from suite.models.translate.operations.activations import Activation
from suite.models.translate.operations.convolution import Window, undilated
from suite.models.translate.operations.elementwise import arithmetic
from suite.models.translate.operations.indexing import take
from suite.models.translate.operations.randomness import Dropout
from suite.models.translate.operations.reductions import reduce
from suite.models.translate.operations.shapes import Concat, Permute, constant, reshape
from suite.models.translate.port_files import Step


@dataclass(frozen=True)
class Pool(ChannelOp):
    window: Window
    maximum: bool
    #: Whether an average counts the padding as zeros. Otherwise the padding is ignored.
    counts_padding: bool = False

    def to_keras(self, step: Step) -> str:
        fill = -math.inf if self.maximum and not never_negative(step.node.inputs[0]) else 0.0
        x, padding = self.window.pad_in_keras(step, fill, allow_same=not self.counts_padding)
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


def _in_a_batch(converter: Converter) -> Converter:
    """torch also pools a single sample."""

    def convert(g: Builder, x: Node, *args: Any, **kwargs: Any) -> Any:
        if x.rank > int(g.operation[-2]) + 1:
            return converter(g, x, *args, **kwargs)
        shape, g.shape = g.shape, (1, *g.shape)
        y = converter(g, reshape(g, x, (1, *x.shape)), *args, **kwargs)
        return reshape(g, y, shape) if isinstance(y, Node) else [reshape(g, y[0], shape)]

    return convert


@converts("max_pool{}d")
@_in_a_batch
def _max_pool(
    g: Builder, x: Node, size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, *_: Any
) -> Node:
    window = Window.from_torch(x, size, stride, padding, dilation)
    if max(window.dilation) > 1:
        x, window = undilated(g, x, window, -math.inf)
    return g.add(Pool(1, window, maximum=True), x)


@converts("avg_pool{}d")
@_in_a_batch
def _avg_pool(
    g: Builder, x: Node, size: Any, stride: Any = (), padding: Any = 0, *rest: Any
) -> Node:
    """Keras divides by the whole window, or ignores its own padding. A constant mends the rest."""
    window, sides = Window.from_torch(x, size, stride, padding), (x.shape[2:], g.shape[2:])
    ones = torch.ones(1, 1, *x.shape[2:], dtype=torch.float64)
    pool = getattr(torch.ops.aten, g.operation)
    wanted = pool(ones, size, stride, padding, *rest).numpy()
    padded = any(map(any, amounts := window.padding(*sides)))
    if np.allclose(wanted, 1) and window.same_padding(sides[0]) == (window.before, sides[1]):
        return g.add(Pool(1, window, maximum=False), x)
    flat = [amount for pair in reversed(amounts) for amount in pair]
    counted = pool(torch.nn.functional.pad(ones, flat), size, stride).numpy()
    y = g.add(Pool(1, window, maximum=False, counts_padding=padded), x)
    return arithmetic(g, y, "*", constant(g, (wanted / counted).round(12)))


@dataclass(frozen=True)
class AdaptivePool(ChannelOp):
    maximum: bool

    def to_keras(self, step: Step) -> str:
        kind = f"Adaptive{'Max' if self.maximum else 'Average'}Pooling{step.dims}D"
        return step.apply(kind, one_or_all(step.shape[1:-1]))

    def to_torch(self, step: Step) -> str:
        kind = f"Adaptive{'Max' if self.maximum else 'Avg'}Pool{step.dims}d"
        return step.apply(kind, step.shape[2:])


@converts("adaptive_max_pool{}d", "adaptive_avg_pool{}d")
@_in_a_batch
def _adaptive_pool(g: Builder, x: Node, output_size: Any) -> Node | list[Node]:
    maximum = "max" in g.operation
    sizes = list(zip(x.shape[2:], g.shape[2:], strict=True))
    if all(new == 1 for _, new in sizes):
        y = reduce(g, "amax" if maximum else "mean", x, range(2, x.rank), True)
    elif x.shape == g.shape:
        y = x
    elif all(old % new == 0 for old, new in sizes):
        y = g.add(Pool(1, Window.from_torch(x, [old // new for old, new in sizes]), maximum), x)
    elif all(new % old == 0 for old, new in sizes):
        y = g.add(Upsample(1, tuple(new // old for old, new in sizes)), x)
    else:
        y = g.add(AdaptivePool(1, maximum), x)
    return [y] if maximum else y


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


@converts("upsample_nearest{}d", "_upsample_nearest_exact{}d", "upsample_linear1d")
@converts("upsample_bilinear2d", "upsample_bicubic2d", "upsample_trilinear3d")
@converts("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
def _resize(g: Builder, x: Node, size: Any, *rest: Any) -> Node:
    """Keras' backends each resize in their own way, so most cases become weighted lookups."""
    sizes = list(zip(x.shape[2:], g.shape[2:], strict=True))
    bilinear = g.operation == "upsample_bilinear2d" and not rest[0]
    if x.shape == g.shape:
        return x
    if ("nearest" in g.operation or bilinear) and not any(new % old for old, new in sizes):
        return g.add(Upsample(1, tuple(new // old for old, new in sizes), bilinear), x)
    for axis, (old, new) in enumerate(sizes, 2):
        # Each channel of the probe marks one place of this axis, and shows where that goes.
        shape = [1, old, *(old if a == axis else 1 for a in range(2, x.rank))]
        probe = (
            torch.eye(old, dtype=torch.float64).view(shape).expand(1, old, *(n for n, _ in sizes))
        )
        spread = getattr(torch.ops.aten, g.operation)(probe, size, *rest)
        shares = spread[0].movedim(axis - 1, 0).reshape(new, old, -1)[..., 0].numpy().round(12)
        places = np.argsort(shares == 0, 1, kind="stable")[:, : (shares != 0).sum(1).max()]
        weights = np.take_along_axis(shares, places, 1).reshape(new, -1, *[1] * (x.rank - axis - 1))
        taken = take(g, x, axis, constant(g, places, "int32"))
        x = reduce(g, "sum", arithmetic(g, taken, "*", constant(g, weights)), axis + 1, False)
    return x


@dataclass(frozen=True)
class GridSample(Operation):
    """Reads maps at the points of a grid. Only a torch port has it."""

    mode: str
    padding: str

    def input_order(self, order: Axes, channels_last: bool) -> Axes:
        return tuple(sorted(order))

    def to_torch(self, step: Step) -> str:
        given = *step.inputs, self.mode, self.padding
        return call("nn.functional.grid_sample", *given, align_corners=False)
