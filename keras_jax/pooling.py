"""Max-pooling for the `sliced_pool` option."""

from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import keras

from suite.frameworks.keras.graph import EqualCall
from suite.frameworks.keras.rewrites import layers_of


def _max_and_place(size: int, stride: int, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    rows, columns = ((length - size) // stride * stride + 1 for length in x.shape[1:3])
    offsets = product(range(size), repeat=2)
    best, *others = (x[:, i : i + rows : stride, j : j + columns : stride] for i, j in offsets)
    place = jnp.zeros(best.shape, jnp.int8)
    for number, value in enumerate(others, 1):
        # Of equal values the first gets the whole gradient, as in every framework's own pooling.
        place, best = jnp.where(value > best, number, place), jnp.maximum(best, value)
    return best, place


def _unpool(size: int, stride: int, shape: Any, place: jax.Array, gradient: jax.Array) -> Any:
    """Builds the input's gradient in tiles of stride x stride, each from the windows over it."""
    more = (size - 1) // stride
    down, right = jnp.arange(stride)[:, None, None, None], jnp.arange(stride)[:, None]
    tiles = 0
    for i, j in product(range(more + 1), repeat=2):
        row, column = i * stride + down, j * stride + right
        here = jnp.where((row < size) & (column < size), row * size + column, -1).astype(jnp.int8)
        shift = (0, 0), (i, more - i), (j, more - j), (0, 0)
        chosen, values = (jnp.pad(each, shift)[:, :, None, :, None] for each in (place, gradient))
        tiles += jnp.where(chosen == here, values, 0)
    rows, columns = (stride * (length + more) for length in place.shape[1:3])
    whole = jnp.reshape(tiles, (shape[0], rows, columns, shape[3]))
    ends = [(0, wanted - has, 0) for wanted, has in zip(shape, whole.shape, strict=True)]
    return (jax.lax.pad(whole, jnp.zeros((), whole.dtype), ends),)


def _pool(layer: Any, inputs: jax.Array) -> jax.Array:
    size, stride = layer.pool_size[0], layer.strides[0]
    edges = jax.lax.padtype_to_pads(
        inputs.shape[1:3], layer.pool_size, layer.strides, layer.padding.upper()
    )
    x = jnp.pad(inputs, [(0, 0), *edges, (0, 0)], constant_values=-jnp.inf)
    pool = jax.custom_vjp(lambda x: _max_and_place(size, stride, x)[0])
    pool.defvjp(partial(_max_and_place, size, stride), partial(_unpool, size, stride, x.shape))
    return pool(x)


def sliced_pool(model: keras.Model) -> bool:
    """Compares slices of each window. On a CPU, XLA's own pooling has a far slower gradient."""
    changed = False
    for layer in layers_of(model, keras.layers.MaxPooling2D):
        square = len(set(layer.pool_size)) == len(set(layer.strides)) == 1
        if square and layer.pool_size[0] <= 4 and layer.data_format == "channels_last":
            layer.call, changed = EqualCall(_pool, layer), True
    return changed
