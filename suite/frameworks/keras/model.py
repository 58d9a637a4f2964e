"""Builds a model file's network from keras.layers."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import layers, ops

from suite.contract import Layer, Network, Options
from suite.contract.layers import ACTIVATIONS
from suite.frameworks.keras.weights import keras_name
from suite.frameworks.rewrites import MAY_OVERWRITE, rewrite


class Bias(layers.Layer):
    """A convolution's bias on its own, for `bias_last`."""

    def __init__(self, channels: int, data_format: str) -> None:
        super().__init__()
        self.bias = self.add_weight(shape=(channels,), initializer="zeros")
        self.shape = (channels, 1, 1) if data_format == "channels_first" else (channels,)

    def call(self, x: Any) -> Any:
        return x + ops.reshape(self.bias, self.shape)


class RandDropout(layers.Dropout):
    """Dropout as one multiplication. `uniform` draws float32 numbers in a tensor's shape."""

    def __init__(self, rate: float, uniform: Callable[[Any], Any]) -> None:
        super().__init__(rate)
        self.uniform = uniform

    def call(self, x: Any, training: bool = False) -> Any:
        if not training:
            return x
        return x * (ops.cast(self.uniform(x) >= self.rate, self.compute_dtype) / (1 - self.rate))


class ModelBuilder:
    """Builds with the functional API. A backend passes in the faster parts that it has, which
    are used if the options `rand_dropout`, `inplace` and `sliced_pool` ask for them."""

    def __init__(
        self,
        options: Options,
        uniform: Callable[[Any], Any] | None = None,
        inplace_relu: Callable[[Any], Any] | None = None,
        max_pool: type[layers.MaxPooling2D] | None = None,
    ) -> None:
        self.options = options
        self.uniform = uniform if options.get("rand_dropout") else None
        self.inplace_relu = inplace_relu if options.get("inplace") else None
        self.max_pool = max_pool if max_pool and options.get("sliced_pool") else layers.MaxPooling2D
        self.data_format = options["layout"]

    def build(self, network: Network) -> keras.Model:
        x = inputs = keras.Input(network.input_shape)
        if self.data_format == "channels_first" and len(network.input_shape) == 3:
            x = layers.Permute((3, 1, 2))(x)
        return keras.Model(inputs, self.chain(rewrite(network.layers, self.options), x))

    def chain(self, chain: Sequence[Layer], x: Any) -> Any:
        pending, previous = list(chain), ""
        while pending:
            layer = pending.pop(0)
            if layer.kind == "residual":
                x = layers.Add()([self.chain(layer.body, x), self.chain(layer.shortcut, x)])
                previous = layer.kind
                continue
            activation, last = None, layer
            if layer.kind in ACTIVATIONS:
                activation = self.activation(layer.kind, previous)
            elif layer.kind in ("conv", "dense") and pending and pending[0].kind in ACTIVATIONS:
                # The usual way to write it: Conv2D(..., activation="relu").
                last = pending.pop(0)
                activation = self.activation(last.kind, layer.kind)
            if layer.padding and not _pads_like_keras(layer):
                x = layers.ZeroPadding2D(layer.padding, data_format=self.data_format)(x)
            built = self.layer(layer, activation)
            built.name = keras_name(layer)
            x, previous = built(x), last.kind
        return x

    def activation(self, kind: str, previous: str) -> Any:
        overwrite = kind == "relu" and previous in MAY_OVERWRITE
        return self.inplace_relu if self.inplace_relu and overwrite else kind

    def layer(self, layer: Layer, activation: Any) -> layers.Layer:
        data_format = self.data_format if len(layer.input_shape) == 3 else "channels_last"
        match layer.kind:
            case "conv":
                return layers.Conv2D(
                    layer.width,
                    layer.size,
                    layer.stride,
                    "same" if layer.padding and _pads_like_keras(layer) else "valid",
                    data_format,
                    groups=layer.groups,
                    activation=activation,
                    use_bias=layer.bias,
                )
            case "dense":
                return layers.Dense(layer.width, activation, use_bias=layer.bias)
            case "batch_norm":
                # Keras' momentum is the weight of the old statistics.
                axis = 1 if data_format == "channels_first" else -1
                return layers.BatchNormalization(axis, 1 - layer.momentum, layer.epsilon)
            case "bias":
                return Bias(layer.width, data_format)
            case "max_pool":
                return self.max_pool(layer.size, layer.stride, data_format=data_format)
            case "avg_pool":
                return layers.AveragePooling2D(layer.size, layer.stride, data_format=data_format)
            case "global_avg_pool":
                return layers.GlobalAveragePooling2D(data_format)
            case "global_max_pool":
                return layers.GlobalMaxPooling2D(data_format)
            case "flatten":
                return layers.Flatten(data_format)  # In HWC order for either format.
            case "dropout":
                if self.uniform:
                    return RandDropout(layer.rate, self.uniform)
                # No seed: on torch, a seeded Dropout leaves the backend's fast path.
                return layers.Dropout(layer.rate)
        return layers.Activation(activation)


def options_of(built: Sequence[layers.Layer]) -> dict[str, Any]:
    """Reads back the options that show in the layers."""
    found: dict[str, Any] = {}
    for layer in built:
        if isinstance(layer, layers.Conv2D):
            found["layout"] = layer.data_format
        elif isinstance(layer, layers.Dropout):
            found["rand_dropout"] = isinstance(layer, RandDropout)
    return found


def _pads_like_keras(layer: Layer) -> bool:
    """Whether padding="same" is equal. With a stride, it can pad one side more than the other."""
    return layer.stride == 1 and 2 * layer.padding + 1 == layer.size
