"""The rewrites of a model that are options here, in the order in which they apply."""

from typing import Any

import jax
import keras

from keras_jax.depthwise import sliced_depthwise
from keras_jax.pooling import sliced_pool
from keras_jax.products import flat_matmul
from keras_jax.resizing import sliced_resize
from suite.frameworks.keras.convolutions import small_maps, split_groups
from suite.frameworks.keras.planar import planar_conv
from suite.frameworks.keras.rewrites import bias_last, dropout_from, pool_first


def _draw(layer: Any, like: jax.Array) -> tuple[jax.Array, jax.Array]:
    key = jax.random.wrap_key_data(layer.seed_generator.next(), impl="philox4x32")
    words = jax.random.bits(key, (like.size // 2 + 2,), "uint32")
    bits = jax.lax.bitcast_convert_type(words[1:], "uint16").ravel()[: like.size]
    return bits.reshape(like.shape), words[0] / 2.0**32


def rand_dropout(model: keras.Model) -> bool:
    """Draws with Philox, which is four times as fast on a CPU as JAX's default generator."""
    return dropout_from(_draw, model)


REWRITES = (
    small_maps,
    sliced_depthwise,
    split_groups,
    flat_matmul,
    planar_conv,
    sliced_pool,
    sliced_resize,
    bias_last,
    pool_first,
    rand_dropout,
)
