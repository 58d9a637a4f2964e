"""Depthwise convolutions for the `sliced_depthwise` option."""

import math
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import keras
from jax import lax

from suite.frameworks.keras.convolutions import replace_convolution, unchanged_convolutions

#: Each place of a kernel is compiled by itself, and on large maps needs a sum in the cache.
_MOST_TAPS = 49


def _windows(x: jax.Array, size: Any, strides: Any) -> list[jax.Array]:
    """Returns what each place of the kernel sees, of one map or of a batch."""
    rows, columns = (x.shape[-3 + i] - size[i] + 1 for i in (0, 1))
    return [
        x[..., i : i + rows : strides[0], j : j + columns : strides[1], :]
        for i, j in product(*map(range, size))
    ]


def _padded(x: jax.Array, edges: Any) -> jax.Array:
    """Without the barrier, XLA would compute its input anew for every place of the kernel."""
    padding = [(0, 0, 0), *edges, (0, 0, 0)]
    padded: jax.Array = lax.optimization_barrier(lax.pad(x, jnp.zeros((), x.dtype), padding))
    return padded


def _correlate(x: jax.Array, kernel: jax.Array, strides: Any) -> jax.Array:
    taps = kernel.reshape(-1, kernel.shape[-1]).astype(jnp.promote_types(x.dtype, "float32"))
    pairs = zip(_windows(x, kernel.shape[:2], strides), taps, strict=True)
    return jnp.asarray(sum(window * tap for window, tap in pairs), x.dtype)


def _forward(strides: Any, edges: Any, x: jax.Array, kernel: jax.Array) -> Any:
    padded = _padded(x, [(*edge, 0) for edge in edges])
    return _correlate(padded, kernel, strides), (padded, kernel)


def _backward(
    strides: Any, edges: Any, saved: Any, gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    (x, kernel), spread = saved, []
    for i, (before, after) in enumerate(edges):
        covered = (gradient.shape[1 + i] - 1) * strides[i] + 1
        spread += [(kernel.shape[i] - 1 - before, x.shape[1 + i] - after - covered, strides[i] - 1)]
    by_input = _correlate(_padded(gradient, spread), kernel[::-1, ::-1], (1, 1))

    def add_sample(sums: list[jax.Array], sample: Any) -> tuple[list[jax.Array], None]:
        windows, own = _windows(sample[0], kernel.shape[:2], strides), sample[1].astype(wide)
        return [each + window * own for each, window in zip(sums, windows, strict=True)], None

    wide = jnp.promote_types(x.dtype, "float32")
    zeros = [jnp.zeros(gradient.shape[1:], wide)] * math.prod(kernel.shape[:2])
    sums, _ = lax.scan(add_sample, zeros, (x, gradient))
    return by_input, jnp.stack(sums).sum((1, 2)).reshape(kernel.shape).astype(kernel.dtype)


def _convolve_depthwise(layer: Any, x: jax.Array, kernel: Any) -> jax.Array:
    size, strides = layer.kernel_size, layer.strides
    edges = lax.padtype_to_pads(x.shape[1:3], size, strides, layer.padding.upper())
    convolve = jax.custom_vjp(lambda x, kernel: _forward(strides, edges, x, kernel)[0])
    convolve.defvjp(partial(_forward, strides, edges), partial(_backward, strides, edges))
    y: jax.Array = convolve(x, keras.ops.convert_to_tensor(kernel))
    return y


def sliced_depthwise(model: keras.Model) -> bool:
    """Sums shifted slices of the map. On a CPU, XLA has no fast depthwise kernel."""
    changed = False
    for layer, shape, groups in unchanged_convolutions(model):
        one_each = 1 < groups == shape[3] == layer.compute_output_shape(shape)[3]
        compact = max(layer.dilation_rate) == 1 and math.prod(layer.kernel_size) <= _MOST_TAPS
        if one_each and compact:
            replace_convolution(layer, partial(_convolve_depthwise, layer))
            changed = True
    return changed
