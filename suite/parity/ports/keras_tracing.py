"""Traces a Keras model on the torch backend."""

from typing import Any

import keras
import torch
from keras import layers

from suite.backends.keras import user_model as keras_models
from suite.backends.keras import weights as keras_weights
from suite.contract import Layer, Weights
from suite.contract.network import Code
from suite.parity.ports.tracing import Bindings, Port, weighted


class KerasPort(Port):
    def __init__(self, code: Code) -> None:
        keras.config.disable_traceback_filtering()
        self.model = keras_models.build(code)
        self.layers: list[layers.Layer] = []

    def forward(self, x: torch.Tensor) -> Any:
        if not self.layers:
            keras_models.materialize(self.model, tuple(x.shape[1:]))
            self.layers = keras_models.weighted_layers(self.model)
            for place, layer in enumerate(self.layers):
                self._watch(place, layer)
            for layer in keras_models.dropout_layers(self.model):
                self._skip(layer)
        return self.model(x, training=True)

    def _skip(self, dropout: layers.Layer) -> None:
        def call(inputs: Any, training: bool = False) -> Any:
            self.note_dropout(inputs, dropout.rate)
            return inputs

        dropout.call = call

    def _watch(self, place: int, native: layers.Layer) -> None:
        layer, original = _describe(native), native.call
        keys = ("strides", "padding", "dilation_rate")
        settings = ", ".join(f"{k}={getattr(native, k)}" for k in keys if hasattr(native, k))
        # torch's layers have no activation of their own, so outputs are compared before it.
        activation = keras.activations.linear
        if layer.kind in ("conv", "dense"):
            activation, native.activation = native.activation, activation
        first = (
            getattr(native, "data_format", "") == "channels_first"
            or getattr(native, "axis", 0) == 1
        )

        def call(*args: Any, **kwargs: Any) -> Any:
            y = original(*args, **kwargs)
            x = (*args, None)[0]
            self.note(layer, place, x, y, first, trainable=native.trainable, settings=settings)
            return activation(y)

        native.call = call

    def unused(self) -> list[tuple[Layer, int]]:
        ran = {node.place for node in self.found.nodes}
        return [(_opaque(native), p) for p, native in enumerate(self.layers) if p not in ran]

    def set_weights(self, bindings: Bindings, weights: Weights) -> None:
        keras_weights.set_weights([(layer, self.layers[p]) for layer, p in bindings], weights)

    def get_weights(self, bindings: Bindings) -> Weights:
        return keras_weights.get_weights([(layer, self.layers[p]) for layer, p in bindings])


def _describe(native: layers.Layer) -> Layer:
    shapes = [tuple(weight.shape) for weight in keras_weights.own_weights(native)]
    if isinstance(native, layers.Conv2D | layers.DepthwiseConv2D | layers.Dense):
        if isinstance(native, layers.DepthwiseConv2D):
            height, width, channels, copies = shapes[0]
            shapes[0] = (height, width, 1, channels * copies)
        kind = "dense" if isinstance(native, layers.Dense) else "conv"
        if len(shapes) == 1 + native.use_bias:
            return weighted(kind, native.name, dict(zip(("kernel", "bias"), shapes, strict=False)))
    if isinstance(native, layers.BatchNormalization) and len(shapes) == 4:
        each = dict.fromkeys(("scale", "bias", "mean", "variance"), shapes[0])
        momentum = 1 - native.momentum
        return weighted("batch_norm", native.name, each, momentum=momentum, epsilon=native.epsilon)
    return _opaque(native)


def _opaque(native: layers.Layer) -> Layer:
    own = keras_weights.own_weights(native)
    return weighted(
        "other", native.name, {f"{n}:{w.name}": tuple(w.shape) for n, w in enumerate(own)}
    )
