"""The rewrites of a model that are options here, in the order in which they apply."""

from typing import Any

import keras
import tensorflow as tf

from suite.frameworks.keras.convolutions import small_maps, split_groups
from suite.frameworks.keras.rewrites import batch_norm_from, bias_last, dropout_from, pool_first


def _draw(layer: Any, like: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    count, seed = tf.size(like), layer.seed_generator.next()
    words = tf.random.stateless_uniform([count // 2 + 1], seed, None, None, tf.uint32)
    bits = tf.reshape(tf.reshape(tf.bitcast(words, tf.uint16), [-1])[:count], tf.shape(like))
    return tf.cast(bits, tf.int32), tf.random.uniform(())


def rand_dropout(model: keras.Model) -> bool:
    return dropout_from(_draw, model)


def _normalize(x: tf.Tensor, scale: Any, offset: Any, epsilon: float) -> tuple[Any, Any, Any]:
    given = {"x": x, "scale": scale, "offset": offset, "epsilon": epsilon}
    y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(**given, mean=[], variance=[])
    return y, mean, variance


def fused_norm(model: keras.Model) -> bool:
    return batch_norm_from(_normalize, model)


REWRITES = (small_maps, split_groups, fused_norm, bias_last, pool_first, rand_dropout)
