"""Layers as products of two plain matrices, for the `flat_matmul` option."""

import math
import re
from functools import partial
from typing import Any

import keras
from keras import layers, ops

from suite.frameworks.keras.rewrites import layers_of

#: An equation that multiplies the input's last axes by the kernel's first, as `abc,cde->abde`.
_AS_IN_DENSE = re.compile(r"([\w.]+?)(\w+),\2(\w+)->\1\3")


def _multiply(x: Any, kernel: Any, axes: int) -> Any:
    inner = math.prod(kernel.shape[:axes])
    y = ops.matmul(ops.reshape(x, (-1, inner)), ops.reshape(kernel, (inner, -1)))
    return ops.reshape(y, (*x.shape[:-axes], *kernel.shape[axes:]))


def _call_flat(layer: Any, axes: int, inputs: Any, training: Any = None) -> Any:
    y = _multiply(inputs, layer.kernel, axes)
    y = y if layer.bias is None else ops.add(y, layer.bias)
    return layer.activation(y) if layer.activation else y


def _convolve_points(layer: Any, x: Any, kernel: Any) -> Any:
    return _multiply(x[:, :: layer.strides[0], :: layer.strides[1]], kernel[0, 0], 1)


def flat_matmul(model: keras.Model) -> bool:
    """With more axes, XLA finds a kernel's gradient on a CPU only after a slow transposition."""
    changed = False
    for layer in layers_of(model, layers.Dense):
        if len((layer.get_build_config() or {}).get("input_shape", ())) > 2:
            layer.call, changed = partial(_call_flat, layer, 1), True
    for layer in layers_of(model, layers.EinsumDense):
        parts = _AS_IN_DENSE.fullmatch(layer.equation)
        if parts and len({*(letters := "".join(parts.groups()).lstrip("."))}) == len(letters):
            layer.call, changed = partial(_call_flat, layer, len(parts[2])), True
    for layer in layers_of(model, layers.Conv2D):
        usual = layer.data_format == "channels_last" and "convolution_op" not in vars(layer)
        if usual and layer.kernel_size == (1, 1) and layer.groups == 1:
            layer.convolution_op, changed = partial(_convolve_points, layer), True
    return changed
