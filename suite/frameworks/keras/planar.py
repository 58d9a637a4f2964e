"""The rewrite that turns 3D and transposed convolutions into ordinary ones of at most two axes."""

import math
from functools import partial
from typing import Any

import keras
from keras import layers, ops

from suite.frameworks.keras.rewrites import layers_of


def _convolve(x: Any, kernel: Any, strides: Any, padding: str, dilation: Any) -> Any:
    """A volume's slices become samples, each with those that its kernel covers as channels."""
    if x.ndim < 5:
        return ops.conv(x, kernel, strides, padding, "channels_last", dilation)
    depth, step, reach = x.shape[1], strides[0], (kernel.shape[0] - 1) * dilation[0]
    count = math.ceil((depth - (0 if padding == "same" else reach)) / step)
    span = (count - 1) * step + 1
    missing = max(0, span + reach - depth)
    x = ops.pad(x, [(0, 0), (missing // 2, missing - missing // 2), (0, 0), (0, 0), (0, 0)])
    starts = range(0, reach + 1, dilation[0])
    x = ops.concatenate([x[:, first : first + span : step] for first in starts], -1)
    kernel = ops.concatenate(ops.unstack(ops.convert_to_tensor(kernel)), 2)
    y = _convolve(ops.reshape(x, (-1, *x.shape[2:])), kernel, strides[1:], padding, dilation[1:])
    return ops.reshape(y, (-1, count, *y.shape[1:]))


def _convolve_volume(layer: Any, x: Any, kernel: Any) -> Any:
    return _convolve(x, kernel, layer.strides, layer.padding, layer.dilation_rate)


def _call_transposed(layer: Any, inputs: Any) -> Any:
    """Each place within a stride has a small kernel of its own. Their outputs are interleaved."""
    rank, strides, kernel = layer.rank, layer.strides, layer.kernel
    taps = [math.ceil(size / s) for size, s in zip(layer.kernel_size, strides, strict=True)]
    split = [each for pair in zip(taps, strides, strict=True) for each in pair]
    ends = [(0, taps[i] * strides[i] - layer.kernel_size[i]) for i in range(rank)]
    kernel = ops.reshape(ops.pad(kernel, [*ends, (0, 0), (0, 0)]), (*split, *kernel.shape[-2:]))
    of_taps, of_places = tuple(range(0, 2 * rank, 2)), range(1, 2 * rank, 2)
    kernel = ops.transpose(
        ops.flip(kernel, of_taps), (*of_taps, 2 * rank + 1, *of_places, 2 * rank)
    )
    kernel = ops.reshape(kernel, (*taps, inputs.shape[-1], -1))
    x = ops.pad(inputs, [(0, 0), *((count - 1, count - 1) for count in taps), (0, 0)])
    y = _convolve(x, kernel, (1,) * rank, "valid", (1,) * rank)

    sizes = y.shape[1:-1]
    order = (axis for i in range(1, rank + 1) for axis in (i, rank + i))
    y = ops.reshape(y, (-1, *sizes, *strides, layer.filters))
    y = ops.transpose(y, (0, *order, 2 * rank + 1))
    y = ops.reshape(y, (-1, *(sizes[i] * strides[i] for i in range(rank)), layer.filters))
    parts = []
    for i, wanted in enumerate(layer.compute_output_shape(inputs.shape)[1:-1]):
        surplus = (inputs.shape[1 + i] - 1) * strides[i] + layer.kernel_size[i] - wanted
        first = max(0, surplus // 2)
        parts.append(slice(first, first + wanted))
    lacking = [(0, max(0, part.stop - y.shape[i])) for i, part in enumerate(parts, 1)]
    y = ops.pad(y, [(0, 0), *lacking, (0, 0)])[:, *parts]
    return layer.activation(y + layer.bias if layer.use_bias else y)


def planar_conv(model: keras.Model) -> bool:
    """On a CPU, XLA has fast kernels only for ordinary convolutions of one or two axes."""
    changed = False
    for layer in layers_of(model, layers.Conv3D):
        usual = layer.data_format == "channels_last" and "convolution_op" not in vars(layer)
        if usual and layer.groups == 1:
            layer.convolution_op, changed = partial(_convolve_volume, layer), True
    transposed = layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose
    for layer in layers_of(model, *transposed):
        if layer.data_format == "channels_last" and max(layer.dilation_rate) == 1:
            layer.call, changed = partial(_call_transposed, layer), True
    return changed
