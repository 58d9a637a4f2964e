"""Rewrites of a Keras model that give the same result with less work. Each is an option.

A rewrite takes a built model and a batch of inputs, and returns whether it found anything to
change. It replaces what layers compute, and leaves the layers and their weights where they are.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import layers, ops

from suite.frameworks.keras.graph import Call, calls_of
from suite.frameworks.keras.internals import FLATTEN_LAYERS


def layers_of(model: keras.Model, *kinds: type) -> list[Any]:
    """The layers of exactly these classes that still have their class's `call`."""
    every = FLATTEN_LAYERS.of(model)()
    return [layer for layer in every if type(layer) in kinds and "call" not in vars(layer)]


def is_relu(layer: Any) -> bool:
    """Whether it is a layer that computes ReLU and nothing else."""
    if type(layer) is layers.ReLU:
        return layer.max_value is None and not layer.negative_slope and not layer.threshold
    return type(layer) is layers.Activation and layer.activation is keras.activations.relu


def _after_pool(pool: Callable[[Any], Any], bias: Any, shape: Any, relu: bool, x: Any) -> Any:
    y = pool(x)
    if bias is not None:
        y = y + ops.reshape(ops.cast(bias, y.dtype), shape)
    return ops.relu(y) if relu else y


def _move_behind(pool: Call, move_bias: bool) -> bool:
    if getattr(pool.op.call, "func", None) is _after_pool:  # A bias must not follow its ReLU.
        return False
    source, relu, bias = pool.source, False, None
    if source and is_relu(source.op):
        source.op.call = lambda x: x
        source, relu = source.source, True
    conv = source.op if source and type(source.op) is layers.Conv2D else None
    if conv and conv.activation is keras.activations.relu:
        conv.activation, relu = keras.activations.linear, True
    plain = conv and conv.activation is keras.activations.linear and not conv.lora_enabled
    if move_bias and conv and plain and conv.use_bias and conv.data_format == pool.op.data_format:
        conv.call, bias = lambda x: conv.convolution_op(x, conv.kernel), conv.bias
    if not relu and bias is None:
        return False
    shape = (-1, 1, 1) if pool.op.data_format == "channels_first" else (-1,)
    pool.op.call = partial(_after_pool, pool.op.call, bias, shape, relu)
    return True


def pool_first(model: keras.Model, x: Any, move_bias: bool = False) -> bool:
    """A maximum commutes with ReLU, which then has a map several times smaller to work on."""
    pooling = any(isinstance(each, layers.MaxPooling2D) for each in FLATTEN_LAYERS.of(model)())
    pools = [c for c in calls_of(model, x) if type(c.op) is layers.MaxPooling2D] if pooling else []
    return sum(_move_behind(pool, move_bias) for pool in pools) > 0


def bias_last(model: keras.Model, x: Any) -> bool:
    """A maximum also commutes with adding a convolution's bias."""
    return pool_first(model, x, move_bias=True)


#: Draws float32 numbers for a Dropout layer, in a tensor's shape.
Uniform = Callable[[Any, Any], Any]


def _masked(uniform: Uniform, layer: Any, x: Any, training: bool = False) -> Any:
    if not training:
        return x
    return x * (ops.cast(uniform(layer, x) >= layer.rate, x.dtype) / (1 - layer.rate))


def dropout_from(uniform: Uniform, model: keras.Model) -> bool:
    """Makes dropout one multiplication by a mask."""
    found = [d for d in layers_of(model, layers.Dropout) if 0 < d.rate < 1 and not d.noise_shape]
    for layer in found:
        layer.call = partial(_masked, uniform, layer)
    return bool(found)


#: From images with their channels last, a scale, an offset and epsilon, it computes the
#: normalised images, their mean and their unbiased variance.
Normalize = Callable[[Any, Any, Any, float], tuple[Any, Any, Any]]


def _normalized(
    normalize: Normalize, layer: Any, x: Any, training: Any = None, mask: Any = None
) -> Any:
    if not (training and layer.trainable and mask is None):
        return type(layer).call(layer, x, training, mask)
    y, mean, variance = normalize(x, layer.gamma.value, layer.beta.value, layer.epsilon)
    count = ops.cast(ops.shape(x)[0] * x.shape[1] * x.shape[2], "float32")
    biased = variance * ((count - 1) / count)
    for moving, new in ((layer.moving_mean, mean), (layer.moving_variance, biased)):
        moving.assign(moving * layer.momentum + new * (1 - layer.momentum))
    return ops.cast(y, layer.compute_dtype)


def batch_norm_from(normalize: Normalize, model: keras.Model) -> bool:
    """Gives BatchNorm on images the backend's own kernel. Keras computes it in a dozen passes."""
    changed = False
    for layer in layers_of(model, layers.BatchNormalization):
        shape = (layer.get_build_config() or {}).get("input_shape", ())
        images = len(shape) == 4 and None not in shape[1:] and shape[1] * shape[2] > 1
        usual = layer.scale and layer.center and not (layer.renorm or layer.synchronized)
        if images and usual and layer.axis in (-1, 3):
            layer.call, changed = partial(_normalized, normalize, layer), True
    return changed
