"""Convolutions, and the sliding window and padding that they have in common with pooling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from suite.contract.layers import Shape
from suite.frameworks.codegen import Code, call, one_or_all, unless
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Axes, ChannelOp, Node
from suite.models.translate.operations.elementwise import arithmetic
from suite.models.translate.operations.indexing import index, take
from suite.models.translate.operations.padding import Padding, keras_padding, padded, torch_pad
from suite.models.translate.operations.shapes import concat, constant, reshape
from suite.models.translate.port_files import Step
from suite.models.translate.sizes import varies

_KERAS_GROUPED_CONV = '''

class GroupedConv(layers.Layer):
    """Convolves with a given kernel. Outside a layer, `ops.conv` takes no groups."""

    def __init__(self, settings: dict, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.settings = settings

    def compute_output_spec(self, x: object, kernel: object) -> keras.KerasTensor:
        return ops.conv(x[..., : kernel.shape[-2]], kernel, **self.settings)

    def call(self, x: object, kernel: object) -> keras.KerasTensor:
        return ops.conv(x, kernel, **self.settings)
'''


def per_spatial_axis(setting: Any, x: Node) -> Axes:
    values = tuple(setting) if isinstance(setting, Sequence) else (setting,)
    return values * ((x.rank - 2) // len(values))


@dataclass(frozen=True)
class Window:
    """A sliding window. Its fields, and the shapes that it takes, cover the spatial axes."""

    size: Axes
    stride: Axes
    #: The padding at the start. That at the end follows from the size of the output.
    before: Axes
    dilation: Axes

    @classmethod
    def from_torch(
        cls, x: Node, size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1
    ) -> Self:
        return cls(*(per_spatial_axis(n, x) for n in (size, stride or size, padding, dilation)))

    @property
    def overlap(self) -> Axes:
        return tuple(size - stride for size, stride in zip(self.size, self.stride, strict=True))

    def after(self, inputs: Shape, outputs: Shape) -> Axes:
        """Returns the padding at the end, which is negative if the last values are never read."""
        axes = zip(inputs, outputs, self.size, self.stride, self.before, self.dilation, strict=True)
        return tuple((o - 1) * s + d * (k - 1) + 1 - i - b for i, o, k, s, b, d in axes)

    def padding(self, inputs: Shape, outputs: Shape) -> Padding:
        after = (max(0, amount) for amount in self.after(inputs, outputs))
        return tuple(zip(self.before, after, strict=True))

    def same_padding(self, inputs: Shape) -> tuple[Axes, Shape]:
        """Returns the padding at the start, and the output's shape, that Keras' "same" gives."""
        outputs = tuple(-(-i // s) for i, s in zip(inputs, self.stride, strict=True))
        sides = zip(self.before, self.after(inputs, outputs), strict=True)
        return tuple(max(0, before + after) // 2 for before, after in sides), outputs

    def pad_in_keras(
        self, step: Step, fill: float = 0.0, allow_same: bool = True
    ) -> tuple[Code, str | None]:
        """Returns the layer's input, padded first if need be, and its `padding` argument."""
        inputs, outputs = step.spatial
        amounts = self.padding(inputs, outputs)
        if not any(map(any, amounts)):
            return step.x, None
        # With a stride, what "same" pads depends on the size.
        allow_same &= max(self.stride) == 1 or not any(map(varies, inputs))
        if allow_same and self.same_padding(inputs) == (self.before, outputs):
            return step.x, "same"
        # Padding that is never read does no harm, and equal sides are easier on the reader.
        axes = zip(amounts, self.stride, self.after(inputs, outputs), strict=True)
        amounts = tuple((b, b if a <= b < exact + s else a) for (b, a), s, exact in axes)
        if fill:
            code = call("ops.pad", step.x, ((0, 0), *amounts, (0, 0)), constant_values=fill)
        else:
            code = call(call(f"layers.ZeroPadding{step.dims}D", keras_padding(amounts)), step.x)
        return step.file.body.assign(code), None

    def pad_in_torch(self, step: Step, fill: float = 0.0) -> Code:
        return step.file.body.assign(torch_pad(step.x, self.padding(*step.spatial), fill))

    def torch_can_pad(self, inputs: Shape, outputs: Shape, ceil_mode: bool = False) -> bool:
        """Whether a torch layer, which pads both ends by `before`, gives these outputs."""
        afters = self.after(inputs, outputs)
        axes = zip(inputs, outputs, self.stride, self.before, afters, strict=True)
        for size, wanted, stride, before, after in axes:
            spare = before - after
            windows = wanted + (-(-spare // stride) if ceil_mode else spare // stride)
            if ceil_mode and (windows - 1) * stride >= size + before:
                windows -= 1  # torch leaves out a last window that would start in the padding.
            if windows != wanted:
                return False
        return True


@dataclass(frozen=True)
class _Convolution(ChannelOp):
    window: Window
    bias: bool
    groups: int = 1

    def keras_settings(self, padding: str | None) -> dict[str, Any]:
        return {
            "strides": unless(one_or_all(self.window.stride), 1),
            "padding": padding,
            "dilation_rate": unless(one_or_all(self.window.dilation), 1),
            "use_bias": unless(self.bias, True),
        }

    def torch_layer(self, step: Step, kind: str, padding: Axes) -> Code:
        settings = {
            "stride": unless(one_or_all(self.window.stride), 1),
            "padding": unless(one_or_all(padding), 0),
            "dilation": unless(one_or_all(self.window.dilation), 1),
            "groups": unless(self.groups, 1),
            "bias": unless(self.bias, True),
        }
        sizes = step.x.shape[1], step.shape[1], one_or_all(self.window.size)
        return step.layer(f"{kind}{step.dims}d", *sizes, **settings)


class Conv(_Convolution):
    def to_keras(self, step: Step) -> str:
        window, channels, filters = self.window, step.x.shape[-1], step.shape[-1]
        x, padding = window.pad_in_keras(step)
        kind, size = f"Conv{step.dims}D", one_or_all(window.size)
        settings = self.keras_settings(padding)
        # TensorFlow's depthwise kernel takes only equal strides.
        if self.groups == channels > 1 and len(set(window.stride)) == 1 and step.dims < 3:
            multiplier = unless(filters // channels, 1)
            return step.layer(f"Depthwise{kind}", size, depth_multiplier=multiplier, **settings)(x)
        return step.layer(kind, filters, size, groups=unless(self.groups, 1), **settings)(x)

    def to_torch(self, step: Step) -> str:
        if self.window.torch_can_pad(*step.spatial):
            return self.torch_layer(step, "Conv", self.window.before)(step.x)
        return self.torch_layer(step, "Conv", padding=(0,))(self.window.pad_in_torch(step))


class ComputedConv(_Convolution):
    """Its kernel is its second input, with the axes that torch gives one."""

    def orders(
        self, node: Node, main: Axes, present: list[Axes], channels_last: bool
    ) -> tuple[list[Axes], Axes]:
        order = self.input_order(present[0], channels_last)
        return [order, (*range(2, node.rank), 1, 0) if channels_last else order], order

    def to_keras(self, step: Step) -> str:
        x, padding = self.window.pad_in_keras(step)
        settings = self.keras_settings(padding)
        if self.groups == 1:
            return call("ops.conv", x, step.inputs[1], **settings)
        step.file.helpers["GroupedConv"] = _KERAS_GROUPED_CONV
        return step.layer("GroupedConv", {k: v for k, v in settings.items() if v is not None})(
            x, step.inputs[1]
        )

    def to_torch(self, step: Step) -> str:
        window = self.window
        settings = window.stride, window.before, window.dilation, self.groups
        return call(f"nn.functional.conv{step.dims}d", *step.inputs, None, *settings)


class ComputedTranspose(ComputedConv):
    """It cuts nothing from its output, which has at least `stride` places for each input."""

    def to_keras(self, step: Step) -> str:
        return call("ops.conv_transpose", *step.inputs, strides=self.window.stride)

    def to_torch(self, step: Step) -> str:
        gaps = tuple(max(0, -overlap) for overlap in self.window.overlap)
        function = f"nn.functional.conv_transpose{step.dims}d"
        return call(function, *step.inputs, None, self.window.stride, 0, gaps)


class ConvTranspose(_Convolution):
    """Its window slides over the output, and the window's padding is what is cut from there."""

    def to_keras(self, step: Step) -> str:
        window, (inputs, outputs) = self.window, step.spatial
        cuts = tuple(zip(window.before, window.after(outputs, inputs), strict=True))
        same = any(window.overlap) and cuts == tuple((n // 2, n - n // 2) for n in window.overlap)
        size, settings = one_or_all(window.size), self.keras_settings("same" if same else None)
        output = step.apply(f"Conv{step.dims}DTranspose", step.shape[-1], size, **settings)
        if same or not any(map(any, cuts)):
            return output
        cropping = call(f"layers.Cropping{step.dims}D", keras_padding(cuts))
        return call(cropping, step.file.body.assign(output))

    def to_torch(self, step: Step) -> str:
        window, (inputs, outputs) = self.window, step.spatial
        output = self.torch_layer(step, "ConvTranspose", window.before)(step.x)
        if window.before == window.after(outputs, inputs):
            return output
        # Keras' "same" has cut one more from the end.
        return f"{output}[..., {', '.join(f':{side}' for side in outputs)}]"


@converts("convolution")
def _convolution(
    g: Builder,
    x: Node,
    kernel: Node,
    bias: Node | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Node:
    window = Window.from_torch(x, kernel.shape[2:], stride, padding, dilation)
    weights = g.weights(kernel, bias, moves=[("transpose", (*range(2, x.rank), 1, 0))])
    if transposed:
        cuts = *window.overlap, *window.after(g.shape[2:], x.shape[2:])
        weights = weights if groups == max(window.dilation) == 1 and min(cuts) >= 0 else None
    elif max(window.stride) > 1 and max(window.dilation) > 1:
        x, window = undilated(g, x, window, 0.0)
    if weights:
        kind = ConvTranspose if transposed else Conv
        return g.add(kind(1, window, bias is not None, groups), x, weights=weights)
    if transposed:
        y = _any_transposed(g, x, kernel, window, groups)
    else:
        y = g.add(ComputedConv(1, window, True, groups), x, kernel)
    return arithmetic(g, y, "+", per_channel(g, bias, x.rank)) if bias else y


def undilated(g: Builder, x: Node, window: Window, fill: float) -> tuple[Node, Window]:
    """Lays the values of each window side by side, for a layer that cannot dilate this one."""
    x = padded(g, x, ((0, 0), (0, 0), *window.padding(x.shape[2:], g.shape[2:])), fill)
    axes = zip(g.shape[2:], window.size, window.stride, window.dilation, strict=True)
    for axis, (outputs, size, stride, dilation) in enumerate(axes, 2):
        places = np.arange(outputs)[:, None] * stride + np.arange(size) * dilation
        x = take(g, x, axis, constant(g, places.ravel(), "int32"))
    return x, Window.from_torch(x, window.size)


def _any_transposed(g: Builder, x: Node, kernel: Node, window: Window, groups: int) -> Node:
    """Computes each group whole, and then cuts or pads the result to its size."""
    for axis, (size, dilation) in enumerate(zip(window.size, window.dilation, strict=True), 2):
        places = np.arange((size - 1) * dilation + 1)  # The kernel gets zeros between its values.
        kernel = take(g, kernel, axis, constant(g, places // dilation, "int32"))
        kept = (places % dilation == 0).reshape(-1, *[1] * (x.rank - axis - 1))
        kernel = arithmetic(g, kernel, "*", constant(g, kept.astype("float32")))
    window = replace(window, size=kernel.shape[2:], dilation=(1,) * len(window.size))
    axes = zip(x.shape[2:], window.stride, window.overlap, strict=True)
    whole, width = (
        [n * stride + max(0, overlap) for n, stride, overlap in axes],
        x.shape[1] // groups,
    )
    parts = (slice(number * width, (number + 1) * width) for number in range(groups))
    op, shape = ComputedTranspose(1, window, True), (x.shape[0], kernel.shape[1], *whole)
    each = [g.add(op, index(g, x, 1, own), index(g, kernel, 0, own), shape=shape) for own in parts]
    sides = zip(window.before, g.shape[2:], whole, strict=True)
    amounts = [(-before, wanted + before - size) for before, wanted, size in sides]
    return padded(g, concat(g, each, 1), ((0, 0), (0, 0), *amounts), 0.0)


def per_channel(g: Builder, vector: Node, rank: int) -> Node:
    """Gives a vector the axes with which it broadcasts along torch's channels."""
    return reshape(g, vector, (1, *vector.shape, *[1] * (rank - 2)))
