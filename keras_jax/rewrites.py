"""The rewrites of a model that are options here, in the order in which they apply."""

from typing import Any

import jax
import keras

from keras_jax.pooling import sliced_pool
from keras_jax.resizing import sliced_resize
from suite.frameworks.keras.convolutions import small_maps, split_groups
from suite.frameworks.keras.planar import planar_conv
from suite.frameworks.keras.rewrites import bias_last, dropout_from, pool_first


def _uniform(layer: Any, like: jax.Array) -> jax.Array:
    key = jax.random.wrap_key_data(layer.seed_generator.next(), impl="philox4x32")
    return jax.random.uniform(key, like.shape)


def rand_dropout(model: keras.Model, x: Any) -> bool:
    """Draws with Philox, which is four times as fast on a CPU as JAX's default generator."""
    return dropout_from(_uniform, model)


REWRITES = (
    small_maps,
    split_groups,
    planar_conv,
    sliced_pool,
    sliced_resize,
    bias_last,
    pool_first,
    rand_dropout,
)
