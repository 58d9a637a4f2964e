"""Max-pooling for the `sliced_pool` option."""

from typing import Any

import jax
import jax.numpy as jnp
import keras


@jax.custom_vjp
def _largest(windows: jax.Array) -> jax.Array:
    """The maximum over axes 2 and 4 of (N, rows, size, columns, size, C)."""
    return _forward(windows)[0]


def _forward(windows: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    size = windows.shape[2]
    best = windows[:, :, 0, :, 0]
    place = jnp.zeros(best.shape, jnp.int8)
    for number in range(1, size * size):
        value = windows[:, :, number // size, :, number % size]
        # Of equal values the first gets the whole gradient, as in every framework's own pooling.
        place, best = jnp.where(value > best, number, place), jnp.maximum(best, value)
    return best, (place, jnp.arange(size * size, dtype=jnp.int8).reshape(size, 1, size, 1))


def _backward(kept: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array]:
    place, places = kept
    return (jnp.where(place[:, :, None, :, None] == places, gradient[:, :, None, :, None], 0),)


_largest.defvjp(_forward, _backward)


class SlicedMaxPool(keras.layers.MaxPooling2D):
    """Compares slices of each window. On a CPU, XLA's own pooling has a far slower gradient."""

    def call(self, x: Any) -> Any:
        size = self.pool_size[0]
        if self.strides != self.pool_size or self.data_format != "channels_last" or size > 4:
            return super().call(x)
        rows, columns = x.shape[1] // size, x.shape[2] // size
        whole = x[:, : rows * size, : columns * size]
        return _largest(whole.reshape(len(x), rows, size, columns, size, x.shape[3]))
