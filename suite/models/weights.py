"""Initial weights. They come from NumPy because each framework's own initialisers differ."""

import math

import numpy as np

from suite.contract.network import Network, Shape, Weights, walk


def initial_weights(model: Network, seed: int, *, distinct: bool = False) -> Weights:
    """Glorot-uniform kernels, zero biases and neutral BatchNorm.

    `distinct` makes the rest random too: zeros and ones would hide a swapped or missing tensor.
    """
    random = np.random.default_rng([seed, 1])

    def draw(role: str, shape: Shape) -> np.ndarray:
        if role == "kernel":
            limit = math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
            return random.uniform(-limit, limit, shape)
        centre = 1.0 if role in ("scale", "variance") else 0.0
        return centre + random.uniform(-0.1, 0.1, shape) * distinct

    return {
        f"{layer.name}/{role}": draw(role, shape).astype(np.float32)
        for layer in walk(model.layers)
        for role, shape in layer.weight_shapes().items()
    } | model.own_weights
