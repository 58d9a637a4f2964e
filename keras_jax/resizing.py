"""Bilinear enlarging for the `sliced_resize` option."""

from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from suite.frameworks.keras.rewrites import layers_of


def _enlarge(x: Any, axis: int, factor: int) -> Any:
    """Each new pixel lies between its old one and a neighbour. At an edge, both are the same."""
    x = ops.moveaxis(x, axis, 0)
    before, after = ops.concatenate([x[:1], x[:-1]]), ops.concatenate([x[1:], x[-1:]])
    offsets = ((np.arange(factor) + 0.5) / factor - 0.5).tolist()
    pixels = [x + abs(each) * ((before if each < 0 else after) - x) for each in offsets]
    return ops.moveaxis(ops.reshape(ops.stack(pixels, 1), (-1, *x.shape[1:])), 0, axis)


def _call(layer: Any, inputs: Any) -> Any:
    rows = 1 if layer.data_format == "channels_last" else 2
    return _enlarge(_enlarge(inputs, rows, layer.size[0]), rows + 1, layer.size[1])


def sliced_resize(model: keras.Model) -> bool:
    """Mixes shifted copies of the map. JAX multiplies it by matrices that are mostly zeros."""
    found = layers_of(model, keras.layers.UpSampling2D)
    bilinear = [layer for layer in found if layer.interpolation == "bilinear"]
    for layer in bilinear:
        layer.call = partial(_call, layer)
    return bool(bilinear)
