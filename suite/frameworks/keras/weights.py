"""Carries weights in and out of Keras' variables."""

from collections.abc import Sequence

import keras
import numpy as np

from suite.contract import Layer, Weights
from suite.contract.code_model import Code
from suite.contract.network import Shape
from suite.models.code.keras_model import tensors

#: Each variable by the name and shape that it has in `Weights`.
Variables = dict[str, tuple[Shape, keras.Variable]]


def of_layers(built: Sequence[tuple[Layer, keras.layers.Layer]]) -> Variables:
    """Keras' layout is the contract's."""
    return {
        f"{layer.name}/{role}": (shape, variable)
        for layer, native in built
        for (role, shape), variable in zip(
            layer.weight_shapes().items(), native.weights, strict=True
        )
    }


def of_code(model: keras.Model, code: Code) -> Variables:
    pairs = zip(code.tensors, tensors(model).values(), strict=True)
    return {tensor.name: (tensor.shape, variable) for tensor, variable in pairs}


def set_weights(variables: Variables, weights: Weights) -> None:
    for name, (_, variable) in variables.items():
        variable.assign(weights[name].reshape(variable.shape))


def get_weights(variables: Variables) -> Weights:
    return {name: np.array(v.numpy()).reshape(shape) for name, (shape, v) in variables.items()}
