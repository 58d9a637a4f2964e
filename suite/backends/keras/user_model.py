"""A user's Keras model, with its layers bound to the network's."""

import keras
import numpy as np

from suite.backends.keras.weights import own_weights
from suite.backends.user_functions import call
from suite.contract import Layer, Network
from suite.contract.network import Code


def build(code: Code) -> keras.Model:
    return call(code, keras.Model, "keras.Model")


def materialize(model: keras.Model, input_shape: tuple[int, ...]) -> None:
    """A model without an Input has no weights until its first call."""
    if not model.built or not model.weights:
        model(np.zeros((2, *input_shape), keras.config.floatx()), training=False)


def weighted_layers(model: keras.Model) -> list[keras.layers.Layer]:
    # `model.layers` does not look inside nested models and custom layers.
    return [layer for layer in model._flatten_layers() if own_weights(layer)]


def dropout_layers(model: keras.Model) -> list[keras.layers.Layer]:
    kinds = (keras.layers.Dropout, keras.layers.AlphaDropout, keras.layers.GaussianDropout)
    return [layer for layer in model._flatten_layers() if isinstance(layer, kinds)]


def bound_model(network: Network) -> tuple[keras.Model, list[tuple[Layer, keras.layers.Layer]]]:
    code = network.code["keras"]
    model = build(code)
    materialize(model, network.input_shape)
    if any(layer.kind == "dropout" and not layer.rate for layer in network.layers):
        for layer in dropout_layers(model):
            layer.rate = 0.0
    layers = weighted_layers(model)
    return model, [(layer, layers[place]) for layer, place in code.bindings]
