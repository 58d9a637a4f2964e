"""Rewrites of a Keras model that give the same result with less work. Each is an option.

A rewrite takes a built model and a batch of inputs, and returns whether it found anything to
change. It replaces what layers compute, and leaves their settings and their weights as they are.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import layers, ops

from suite.frameworks.keras.graph import Call, calls_of, vary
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


def _after_pool(pool: Any, conv: Any, relu: bool, inputs: Any) -> Any:
    y = pool.call(inputs)
    if conv is not None:
        shape = (-1, 1, 1) if pool.data_format == "channels_first" else (-1,)
        y = y + ops.reshape(ops.cast(conv.bias, y.dtype), shape)
    return ops.relu(y) if relu else y


def _move_behind(pool: Call, move_bias: bool) -> bool:
    changes: list[tuple[Call, dict[str, Any]]] = []
    source, relu, biased = pool.source, False, None
    if source and is_relu(source.layer):
        changes.append((source, {"call": lambda inputs: inputs}))
        source, relu = source.source, True
    linear, fused = keras.activations.linear, keras.activations.relu
    if (
        source
        and type(conv := source.layer) is layers.Conv2D
        and conv.activation in (linear, fused)
    ):
        relu |= conv.activation is fused
        if move_bias and conv.use_bias and conv.data_format == pool.layer.data_format:
            biased = conv
        changes.append((source, {"activation": linear, "use_bias": conv.use_bias and not biased}))
    if not relu and biased is None:
        return False
    vary(*changes, (pool, {"call": partial(_after_pool, pool.layer, biased, relu)}))
    return True


def pool_first(model: keras.Model, move_bias: bool = False) -> bool:
    """A maximum commutes with ReLU, which then has a map several times smaller to work on."""
    pools = [call for call in calls_of(model) if type(call.layer) is layers.MaxPooling2D]
    return sum(_move_behind(pool, move_bias) for pool in pools) > 0


def bias_last(model: keras.Model) -> bool:
    """A maximum also commutes with adding a convolution's bias."""
    return pool_first(model, move_bias=True)


#: For a Dropout layer and a tensor, it draws 16 random bits for each value and a uniform number.
Draw = Callable[[Any, Any], tuple[Any, Any]]


def _takes_any_mask(layer: Any) -> bool:
    """Layers with a seed promise particular masks, such as the same one for two tensors."""
    return 0 < layer.rate < 1 and not layer.noise_shape and layer.seed is None


def _masked(draw: Draw, layer: Any, inputs: Any, training: bool = False) -> Any:
    if not (training and _takes_any_mask(layer)):
        return type(layer).call(layer, inputs, training)
    bits, uniform = draw(layer, inputs)
    whole, rest = divmod(layer.rate * 2**16, 1)
    # Rounding the threshold at random makes the rate exact, though there are only 16 bits.
    keep = bits >= ops.cast(uniform < rest, "int32") + int(whole)
    return inputs * (ops.cast(keep, inputs.dtype) * (1 / (1 - layer.rate)))


def dropout_from(draw: Draw, model: keras.Model) -> bool:
    """Makes dropout one multiplication by a mask."""
    found = list(filter(_takes_any_mask, layers_of(model, layers.Dropout)))
    for layer in found:
        layer.call = partial(_masked, draw, layer)
    return bool(found)


#: From images with their channels last, a scale, an offset and epsilon, it computes the
#: normalised images, their mean and their unbiased variance.
Normalize = Callable[[Any, Any, Any, float], tuple[Any, Any, Any]]


def _are_images(shape: Any) -> bool:
    return len(shape) == 4 and None not in tuple(shape[1:]) and shape[1] * shape[2] > 1


def _normalized(
    normalize: Normalize, layer: Any, inputs: Any, training: Any = None, mask: Any = None
) -> Any:
    if not (training and layer.trainable and mask is None and _are_images(inputs.shape)):
        return type(layer).call(layer, inputs, training, mask)
    y, mean, variance = normalize(inputs, layer.gamma.value, layer.beta.value, layer.epsilon)
    count = ops.cast(ops.shape(inputs)[0] * inputs.shape[1] * inputs.shape[2], "float32")
    biased = variance * ((count - 1) / count)
    for moving, new in ((layer.moving_mean, mean), (layer.moving_variance, biased)):
        moving.assign(moving * layer.momentum + new * (1 - layer.momentum))
    return ops.cast(y, layer.compute_dtype)


def batch_norm_from(normalize: Normalize, model: keras.Model) -> bool:
    """Gives BatchNorm on images the backend's own kernel. Keras computes it in a dozen passes."""
    changed = False
    for layer in layers_of(model, layers.BatchNormalization):
        shape = (layer.get_build_config() or {}).get("input_shape", ())
        usual = layer.scale and layer.center and not (layer.renorm or layer.synchronized)
        if _are_images(shape) and usual and layer.axis in (-1, 3):
            layer.call, changed = partial(_normalized, normalize, layer), True
    return changed
