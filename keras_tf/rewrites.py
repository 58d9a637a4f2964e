"""The rewrites of a model that are options here, in the order in which they apply."""

from typing import Any

import keras
import tensorflow as tf

from suite.frameworks.keras.convolutions import small_maps, split_groups
from suite.frameworks.keras.rewrites import batch_norm_from, bias_last, dropout_from, pool_first


def rand_dropout(model: keras.Model, x: Any) -> bool:
    return dropout_from(lambda layer, like: tf.random.uniform(tf.shape(like)), model)


def _normalize(x: tf.Tensor, scale: Any, offset: Any, epsilon: float) -> tuple[Any, Any, Any]:
    given = {"x": x, "scale": scale, "offset": offset, "epsilon": epsilon}
    y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(**given, mean=[], variance=[])
    return y, mean, variance


def fused_norm(model: keras.Model, x: Any) -> bool:
    return batch_norm_from(_normalize, model)


REWRITES = (small_maps, split_groups, fused_norm, bias_last, pool_first, rand_dropout)
