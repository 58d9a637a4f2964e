"""Rewrites that take a Keras model's convolutions round the slow kernels of a CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from suite.frameworks.keras.rewrites import layers_of
from suite.frameworks.small_maps import Taps, is_small, plan_taps

#: A function of the input and of a kernel, which is (H, W, channels in a group, outputs).
Convolve = Callable[[Any, Any], Any]
#: Groups are merged until they have this many channels, which fill a CPU's vectors.
_CHANNELS = 16


def unchanged_convolutions(model: keras.Model) -> list[tuple[Any, tuple[int, ...], int]]:
    """Each convolution that is not rewritten yet, with its input's shape and its groups."""
    found = []
    for layer in layers_of(model, layers.Conv2D, layers.DepthwiseConv2D):
        if layer.data_format != "channels_last" or "convolution_op" in vars(layer):
            continue
        shape = tuple((layer.get_build_config() or {}).get("input_shape", ()))
        depthwise = type(layer) is layers.DepthwiseConv2D
        # TensorFlow has a fast depthwise kernel of its own.
        if shape and not (depthwise and keras.backend.backend() == "tensorflow"):
            found.append((layer, shape, shape[3] if depthwise else layer.groups))
    return found


def _call_depthwise(layer: Any, convolve: Convolve, inputs: Any) -> Any:
    y = convolve(inputs, ops.reshape(layer.kernel, (*layer.kernel_size, 1, -1)))
    return layer.activation(y + layer.bias if layer.use_bias else y)


def replace_convolution(layer: Any, convolve: Convolve) -> None:
    if type(layer) is layers.Conv2D:
        layer.convolution_op = convolve
    else:
        layer.call = partial(_call_depthwise, layer, convolve)


def _native(layer: Any, x: Any, kernel: Any) -> Any:
    return ops.conv(x, kernel, layer.strides, layer.padding, "channels_last", layer.dilation_rate)


def _convolve_taps(layer: Any, size: Any, output: Any, taps: Taps, x: Any, kernel: Any) -> Any:
    if tuple(x.shape[1:3]) != size:
        return _native(layer, x, kernel)
    inputs = ops.unstack(ops.reshape(x, (-1, size[0] * size[1], x.shape[3])), axis=1)
    kernels = ops.unstack(ops.reshape(kernel, (-1, *kernel.shape[2:])))
    product = ops.matmul if kernel.shape[2] == x.shape[3] else ops.multiply
    sums: dict[int, Any] = {}
    for tap, pairs in taps.items():
        products = product(ops.concatenate([inputs[source] for _, source in pairs]), kernels[tap])
        for (place, _), term in zip(pairs, ops.split(products, len(pairs)), strict=True):
            sums[place] = sums[place] + term if place in sums else term
    y = ops.stack([sums[place] for place in sorted(sums)], 1)
    return ops.reshape(y, (-1, *output, kernel.shape[3]))


def small_maps(model: keras.Model) -> bool:
    """Computes plain and depthwise convolutions on small maps from their taps."""
    changed = False
    for layer, shape, groups in unchanged_convolutions(model):
        *output, width = layer.compute_output_shape(shape)[1:]
        size, kernel, dilation = shape[1:3], layer.kernel_size, layer.dilation_rate
        plain = None not in size and (groups == 1 or groups == shape[3] == width)
        if plain and is_small(size, output, kernel, shape[3], groups):
            reach = [
                (output[i] - 1) * layer.strides[i] + (kernel[i] - 1) * dilation[i] for i in (0, 1)
            ]
            padding = [max(0, reach[i] + 1 - size[i]) // 2 for i in (0, 1)]
            if taps := plan_taps(size, output, kernel, layer.strides, dilation, padding):
                replace_convolution(layer, partial(_convolve_taps, layer, size, output, taps))
                changed = True
    return changed


def _convolve_blocks(layer: Any, groups: int, merged: int, x: Any, kernel: Any) -> Any:
    diagonal = np.kron(np.eye(merged), np.ones((kernel.shape[2], kernel.shape[3] // groups)))
    parts = groups // merged
    mask = ops.cast(np.tile(diagonal, parts).astype("float32"), kernel.dtype)
    kernels = ops.split(ops.tile(kernel, (1, 1, merged, 1)) * mask, parts, -1)
    pairs = zip(ops.split(x, parts, -1), kernels, strict=True)
    return ops.concatenate([_native(layer, *pair) for pair in pairs], -1)


def split_groups(model: keras.Model) -> bool:
    """Computes a grouped convolution as several plain ones, each for a few groups.

    XLA, through which TensorFlow sends it too, has no fast kernel for groups on a CPU. The plain
    kernels are zero wherever they would mix two groups.
    """
    grouped = [each for each in unchanged_convolutions(model) if each[2] > 1]
    for layer, shape, groups in grouped:
        most = max(1, _CHANNELS * groups // shape[3])
        merged = max(count for count in range(1, most + 1) if groups % count == 0)
        replace_convolution(layer, partial(_convolve_blocks, layer, groups, merged))
    return bool(grouped)
