"""The types of layer that a model file can hold, each defined once.

To add a type, write a `LayerType` and list it in `LAYER_TYPES`. If it has a new setting, give
`Layer` a field for that. Then build it in the torch and the Keras model builder.

The `forward` methods are parity's float64 reference, so no implementation may call them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Shape = tuple[int, ...]
#: Arrays by "LAYER/ROLE", where the role is kernel, bias, scale, mean or variance.
Weights = dict[str, np.ndarray]
#: An output, and the function from its gradient to the gradient of the input.
Step = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]
#: The most values that the reference copies out of a convolution's windows at once.
_PATCH_VALUES = 2**21


@dataclass(frozen=True)
class Layer:
    """One layer of a network, fitted to the data. Shapes are of one sample: (H, W, C) or (F,)."""

    kind: str
    name: str
    input_shape: Shape
    output_shape: Shape
    size: int = 0
    stride: int = 1
    padding: int = 0
    groups: int = 1
    bias: bool = True
    rate: float = 0.0
    #: The weight of the new batch in the running statistics, as torch counts it.
    momentum: float = 0.1
    epsilon: float = 1e-5
    body: tuple[Layer, ...] = ()
    shortcut: tuple[Layer, ...] = ()
    #: The image that this layer's input was flattened from, while features keep that order.
    flattened_from: Shape = ()

    @property
    def width(self) -> int:
        return self.output_shape[-1]

    def weight_shapes(self) -> dict[str, Shape]:
        """Returns the shapes by role, in the order in which Keras lists a layer's weights."""
        return LAYER_TYPES[self.kind].weight_shapes(self)

    @property
    def flops(self) -> int:
        return LAYER_TYPES[self.kind].flops(self)

    @property
    def parameters(self) -> int:
        shapes = self.weight_shapes()
        return sum(math.prod(shapes[role]) for role in shapes.keys() - {"mean", "variance"})


class Bounds:
    """Limits on a key's value, such as `gt=0`. Unlike `Field`, it needs no pydantic to import."""

    def __init__(self, **limits: int) -> None:
        self.limits = limits

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return handler(source) | self.limits


Count = Annotated[int, Bounds(gt=0)]
Positive = Annotated[float, Bounds(gt=0)]
Fraction = Annotated[float, Bounds(ge=0, lt=1)]


class LayerError(Exception):
    """A layer cannot take its input. The message gives the cause and the remedy."""


@dataclass(frozen=True)
class FitContext:
    """What `LayerType.fit` may need besides the layer."""

    classes: int
    #: Fits a block's inner layers to its input. The string is their label in messages.
    fit_inner: Callable[[Sequence[LayerType], str], tuple[Layer, ...]]


@dataclass
class PassState:
    """What the layers share in one pass of the reference."""

    weights: Weights
    training: bool = False
    #: Whether BatchNorm's running variance is unbiased, as in torch.
    unbiased_variance: bool = False
    #: The backward pass puts the weights' gradients here.
    gradients: Weights = field(default_factory=dict)


class LayerType:
    """A type of layer. Its annotated attributes are the keys that a model file may give it.

    Their order and defaults go into a model's sha256. The reader makes the instances.
    """

    type: str

    def fit(self, layer: Layer, context: FitContext) -> Layer:
        """Returns `layer` with its settings and output shape, which starts as its input shape."""
        return layer

    @staticmethod
    def weight_shapes(layer: Layer) -> dict[str, Shape]:
        return {}

    @staticmethod
    def flops(layer: Layer) -> int:
        """Counts the multiplies and adds of matrix products in one sample's forward pass."""
        return 0

    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        """Returns the output for the batch `x`, and the backward pass."""
        raise NotImplementedError


def forward_all(layers: Sequence[Layer], x: np.ndarray, state: PassState) -> Step:
    """Runs layers in sequence. Their backward passes hold memory, so each is dropped early."""
    backwards = []
    for layer in layers:
        x, layer_backward = LAYER_TYPES[layer.kind].forward(layer, x, state)
        if state.training:
            backwards.append(layer_backward)

    def backward(g: np.ndarray) -> np.ndarray:
        while backwards:
            g = backwards.pop()(g)
        return g

    return x, backward


class Conv(LayerType):
    filters: Count
    kernel: Count
    stride: Count = 1
    padding: Literal["valid", "same"] | Annotated[int, Bounds(ge=0)] = 0
    groups: Count = 1
    bias: bool = True

    def fit(self, layer: Layer, context: FitContext) -> Layer:
        channels = _image_channels(layer)
        if channels % self.groups or self.filters % self.groups:
            raise LayerError(
                f"groups = {self.groups} must divide both its {channels} input channels and its "
                f"{self.filters} filters."
            )
        if self.padding == "same" and self.kernel % 2 == 0:
            raise LayerError('padding = "same" needs an odd kernel. Give the padding as a number.')
        padding = self.padding
        if isinstance(padding, str):
            padding = self.kernel // 2 if padding == "same" else 0
        layer = _fit_window(layer, self.kernel, self.stride, padding, self.filters)
        return replace(layer, groups=self.groups, bias=self.bias)

    @staticmethod
    def weight_shapes(layer: Layer) -> dict[str, Shape]:
        kernel = (layer.size, layer.size, layer.input_shape[-1] // layer.groups, layer.width)
        return {"kernel": kernel} | ({"bias": (layer.width,)} if layer.bias else {})

    @staticmethod
    def flops(layer: Layer) -> int:
        return 2 * math.prod(layer.weight_shapes()["kernel"]) * math.prod(layer.output_shape[:-1])

    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        kernel, groups = state.weights[f"{layer.name}/kernel"], layer.groups
        # Each group is one matrix product: (positions, patch) by (patch, filters).
        kernels = _split_groups(kernel, groups).reshape(groups, -1, layer.width // groups)
        patch = kernels.shape[1]
        # Patches are many times the size of their image, so they are made for a few samples at
        # a time, and made again for the backward pass.
        at_once = max(1, _PATCH_VALUES // (math.prod(layer.output_shape[:-1]) * patch * groups))
        chunks = [slice(first, first + at_once) for first in range(0, len(x), at_once)]

        def windows_of(chunk: slice) -> Step:
            windows, sum_back = _windows(x[chunk], (layer.size,) * 2, layer.stride, layer.padding)
            return _split_groups(windows, groups), lambda g: sum_back(_join_groups(g))

        y = np.empty((len(x), *layer.output_shape))
        for chunk in chunks:
            products = windows_of(chunk)[0].reshape(groups, -1, patch) @ kernels
            y[chunk] = _join_groups(products).reshape(-1, *layer.output_shape)
        y += state.weights.get(f"{layer.name}/bias", 0)

        def backward(g: np.ndarray) -> np.ndarray:
            by_kernels, by_input = np.zeros(kernels.shape), np.empty(x.shape)
            for chunk in chunks:
                windows, sum_back = windows_of(chunk)
                by_products = _split_groups(g[chunk].reshape(-1, layer.width), groups)
                by_kernels += windows.reshape(groups, -1, patch).mT @ by_products
                by_input[chunk] = sum_back((by_products @ kernels.mT).reshape(windows.shape))
            state.gradients[f"{layer.name}/kernel"] = _join_groups(by_kernels).reshape(kernel.shape)
            if layer.bias:
                state.gradients[f"{layer.name}/bias"] = g.reshape(-1, layer.width).sum(0)
            return by_input

        return y, backward


class Pool(LayerType):
    size: Count = 2
    stride: Count | None = None

    def fit(self, layer: Layer, context: FitContext) -> Layer:
        return _fit_window(layer, self.size, self.stride or self.size, 0, _image_channels(layer))

    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        return _pool(x, (layer.size, layer.size), layer.stride, layer.kind == "max_pool")


class GlobalPool(LayerType):
    def fit(self, layer: Layer, context: FitContext) -> Layer:
        return replace(layer, output_shape=(_image_channels(layer),))

    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        y, backward = _pool(x, x.shape[1:3], 1, layer.kind == "global_max_pool")
        return y[:, 0, 0], lambda g: backward(g[:, None, None])


class BatchNorm(LayerType):
    momentum: Annotated[float, Bounds(gt=0, lt=1)] = 0.1
    epsilon: Positive = 1e-5

    def fit(self, layer: Layer, context: FitContext) -> Layer:
        if len(layer.input_shape) == 2:
            raise LayerError("it needs an image or a vector. Put a flatten before it.")
        return replace(layer, momentum=self.momentum, epsilon=self.epsilon)

    @staticmethod
    def weight_shapes(layer: Layer) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "bias", "mean", "variance"), (layer.width,))

    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        scale, bias, mean, variance = (
            state.weights[f"{layer.name}/{role}"] for role in layer.weight_shapes()
        )
        axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
        if state.training:
            running_mean, running_variance = mean, variance
            mean, variance = x.mean(axes), x.var(axes)
            correction = count / (count - 1) if state.unbiased_variance else 1
            running_mean += layer.momentum * (mean - running_mean)
            running_variance += layer.momentum * (variance * correction - running_variance)
        deviation = np.sqrt(variance + layer.epsilon)
        normal = (x - mean) / deviation

        def backward(g: np.ndarray) -> np.ndarray:
            by_scale = state.gradients[f"{layer.name}/scale"] = (g * normal).sum(axes)
            by_bias = state.gradients[f"{layer.name}/bias"] = g.sum(axes)
            return (g - by_bias / count - normal * (by_scale / count)) * (scale / deviation)

        return normal * scale + bias, backward


class Dropout(LayerType):
    rate: Fraction

    def fit(self, layer: Layer, context: FitContext) -> Layer:
        return replace(layer, rate=self.rate)

    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        return x, lambda g: g  # Parity trains without randomness.


class Dense(LayerType):
    units: Literal["classes"] | Count
    bias: bool = True

    def fit(self, layer: Layer, context: FitContext) -> Layer:
        if len(layer.input_shape) != 1:
            raise LayerError("it needs a vector. Put a flatten or a global pooling before it.")
        units = context.classes if self.units == "classes" else self.units
        return replace(layer, output_shape=(units,), bias=self.bias)

    @staticmethod
    def weight_shapes(layer: Layer) -> dict[str, Shape]:
        kernel = (layer.input_shape[-1], layer.width)
        return {"kernel": kernel} | ({"bias": (layer.width,)} if layer.bias else {})

    @staticmethod
    def flops(layer: Layer) -> int:
        return 2 * layer.input_shape[-1] * layer.width

    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        kernel = state.weights[f"{layer.name}/kernel"]

        def backward(g: np.ndarray) -> np.ndarray:
            state.gradients[f"{layer.name}/kernel"] = x.T @ g
            if layer.bias:
                state.gradients[f"{layer.name}/bias"] = g.sum(0)
            return g @ kernel.T

        return x @ kernel + state.weights.get(f"{layer.name}/bias", 0), backward


class Flatten(LayerType):
    def fit(self, layer: Layer, context: FitContext) -> Layer:
        return replace(layer, output_shape=(math.prod(layer.input_shape),))

    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        return x.reshape(len(x), -1), lambda g: g.reshape(x.shape)


class Relu(LayerType):
    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        positive = x > 0
        return np.maximum(x, 0), lambda g: g * positive


class Gelu(LayerType):
    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        cdf = (1 + np.vectorize(math.erf, otypes=[np.float64])(x / math.sqrt(2))) / 2
        return x * cdf, lambda g: g * (cdf + x * np.exp(-(x**2) / 2) / math.sqrt(math.tau))


class Tanh(LayerType):
    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        y = np.tanh(x)
        return y, lambda g: g * (1 - y**2)


class Sigmoid(LayerType):
    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        y = (1 + np.tanh(x / 2)) / 2
        return y, lambda g: g * y * (1 - y)


#: The functions without settings that can follow a block's sum. Keras knows each by its name.
ACTIVATIONS = {"relu": Relu, "gelu": Gelu, "tanh": Tanh, "sigmoid": Sigmoid}


class Residual(LayerType):
    """A block that adds two branches. The reader expands `repeat` and `activation` into layers."""

    #: The file's schema narrows these two to lists of tables, with no shortcut by default.
    layers: Sequence[LayerType]
    shortcut: Sequence[LayerType]
    activation: Literal[*ACTIVATIONS] | None = None  # type: ignore[valid-type]
    repeat: Annotated[int, Bounds(ge=1, le=1000)] = 1

    def fit(self, layer: Layer, context: FitContext) -> Layer:
        if layer.flattened_from:
            raise LayerError("put a dense layer between the flatten and this block.")
        body = context.fit_inner(self.layers, "layer")
        shortcut = context.fit_inner(self.shortcut, "shortcut")
        shape = body[-1].output_shape
        shortcut_shape = shortcut[-1].output_shape if shortcut else layer.input_shape
        if shape != shortcut_shape:
            raise LayerError(
                f"its layers give {describe(shape)} and its shortcut {describe(shortcut_shape)}. "
                "Pad the convolutions, or add a shortcut with a 1x1 convolution."
            )
        return replace(layer, output_shape=shape, body=body, shortcut=shortcut)

    @staticmethod
    def forward(layer: Layer, x: np.ndarray, state: PassState) -> Step:
        body, body_backward = forward_all(layer.body, x, state)
        shortcut, shortcut_backward = forward_all(layer.shortcut, x, state)
        return body + shortcut, lambda g: body_backward(g) + shortcut_backward(g)


#: By a model file's `type`, which is also `Layer.kind`. Messages list them in this order.
LAYER_TYPES: dict[str, type[LayerType]] = {
    "conv": Conv,
    "max_pool": Pool,
    "avg_pool": Pool,
    "batch_norm": BatchNorm,
    "dropout": Dropout,
    "dense": Dense,
    "flatten": Flatten,
    "global_avg_pool": GlobalPool,
    "global_max_pool": GlobalPool,
    **ACTIVATIONS,
    "residual": Residual,
}


def describe(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _image_channels(layer: Layer) -> int:
    """Returns the channels of the layer's input, and refuses an input that is no image."""
    if len(layer.input_shape) != 3:
        raise LayerError(
            "it needs an image. Put it before any flatten; for other inputs use --model mlp."
        )
    return layer.input_shape[-1]


def _fit_window(layer: Layer, size: int, stride: int, padding: int, width: int) -> Layer:
    sides = [(side + 2 * padding - size) // stride + 1 for side in layer.input_shape[:2]]
    if min(sides) < 1:
        raise LayerError(
            f"its {size}x{size} window does not fit. Use a smaller window, padding, "
            "less pooling before it or a larger --image-size."
        )
    return replace(layer, output_shape=(*sides, width), size=size, stride=stride, padding=padding)


def _split_groups(a: np.ndarray, groups: int) -> np.ndarray:
    """Turns (..., channels) into (groups, ..., channels of one group)."""
    return np.moveaxis(a.reshape(*a.shape[:-1], groups, -1), -2, 0)


def _join_groups(a: np.ndarray) -> np.ndarray:
    return np.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)


def _windows(x: np.ndarray, size: Shape, stride: int, padding: int = 0) -> Step:
    """Returns a view of the windows, as (N, rows, columns, window height, window width, C)."""
    padded = np.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0))) if padding else x
    windows = sliding_window_view(padded, size, (1, 2))[:, ::stride, ::stride]

    def sum_back(g: np.ndarray) -> np.ndarray:
        total = np.zeros(padded.shape)
        for i, j in np.ndindex(size):
            total[:, i::stride, j::stride][:, : g.shape[1], : g.shape[2]] += g[:, :, :, i, j]
        return total[:, padding : padding + x.shape[1], padding : padding + x.shape[2]]

    return np.moveaxis(windows, 3, -1), sum_back


def _pool(x: np.ndarray, size: Shape, stride: int, maximum: bool) -> Step:
    windows, sum_back = _windows(x, size, stride)
    y = windows.max((3, 4)) if maximum else windows.mean((3, 4))

    def backward(g: np.ndarray) -> np.ndarray:
        if not maximum:
            share = g[:, :, :, None, None] / math.prod(size)
            return sum_back(np.broadcast_to(share, windows.shape))
        # Of equal maxima, the first gets the gradient.
        shares, waiting = np.empty(windows.shape), np.ones(y.shape, bool)
        for i, j in np.ndindex(size):
            wins = waiting & (windows[:, :, :, i, j] == y)
            shares[:, :, :, i, j] = g * wins
            waiting &= ~wins
        return sum_back(shares)

    return y, backward
