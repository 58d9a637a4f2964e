"""Carries weights in and out of Keras layers, whose layout is the contract's."""

from collections.abc import Iterator, Sequence

import keras
import numpy as np

from suite.contract import Layer, Weights

Built = Sequence[tuple[Layer, keras.layers.Layer]]


def own_weights(layer: keras.layers.Layer) -> list[keras.Variable]:
    """Without those of the layers inside it."""
    inner = {id(w) for sub in layer._flatten_layers(include_self=False) for w in sub.weights}
    return [weight for weight in layer.weights if id(weight) not in inner]


def variables(built: Built) -> Iterator[tuple[str, tuple[int, ...], keras.Variable]]:
    for layer, native in built:
        shapes = layer.weight_shapes()
        # `weights` lists the trainable ones first; for our roles, the order of creation counts.
        found = own_weights(native)
        if layer.kind == "batch_norm":
            found = [native.gamma, native.beta, native.moving_mean, native.moving_variance]
        for (role, shape), variable in zip(shapes.items(), found, strict=True):
            yield f"{layer.name}/{role}", shape, variable


def set_weights(built: Built, weights: Weights) -> None:
    for name, _, variable in variables(built):
        # A depthwise kernel holds a grouped convolution's values in another shape.
        variable.assign(weights[name].reshape(variable.shape))


def get_weights(built: Built) -> Weights:
    return {name: np.array(v.numpy()).reshape(shape) for name, shape, v in variables(built)}
