"""The nodes for Keras' layers that could not be recognised from the torch functions they call."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import torch
from keras import layers
from torch import Tensor

from suite.frameworks.keras import internals, layer_types
from suite.models.code.patching import Patches
from suite.models.translate import graph as g
from suite.models.translate.graph import Untranslatable
from suite.models.translate.recording import Recorder
from suite.models.translate.tensor_functions import dropout

_NORMS = (layers.BatchNormalization, layers.LayerNormalization, layers.GroupNormalization)
_RECURRENT = (layers.LSTM, layers.GRU, layers.Bidirectional)
_KNOWN = (
    *(*layer_types.FUSING, *_NORMS, *layer_types.POOLING, layers.UpSampling2D),
    *(layers.Dropout, layers.MultiHeadAttention, layers.Embedding),
    *_RECURRENT,
)


def record_call(
    r: Recorder, layer: Any, call: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    if r.paused or not type(layer).call.__module__.startswith("keras."):
        return call(*args, **kwargs)
    if not isinstance(layer, _KNOWN):
        if isinstance(layer, layers.RNN) or _has_own_kernel(layer):
            raise Untranslatable(type(layer).__name__)
        return call(*args, **kwargs)
    with r.pause(), Patches() as patches:
        if isinstance(layer, layer_types.FUSING):
            patches.set(layer, "activation", keras.activations.linear)
        y = call(*args, **kwargs)
        if isinstance(layer, layers.MultiHeadAttention):
            _attention(r, layer, y, *args, **kwargs)
        elif isinstance(layer, _RECURRENT):
            _recurrent(r, layer, y, *args, **kwargs)
        else:
            _record(r, layer, y, args[0] if args else kwargs["inputs"], kwargs.get("training"))
    if not (isinstance(layer, layer_types.FUSING) and layer.activation):
        return y
    with r.inside(replace(r.frames[-1], name=f"{layer.name}_activation", leaf=True)):
        return layer.activation(y)


def _has_own_kernel(layer: Any) -> bool:
    return isinstance(layer, layers.Layer) and bool(internals.OWN_TRAINABLE.of(layer))


def _record(r: Recorder, layer: Any, y: Tensor, x: Tensor, training: bool | None) -> None:
    channel = 1 if getattr(layer, "data_format", "") == "channels_first" else x.ndim - 1
    inputs = [r.node(x)]
    match layer:
        case layers.Dense():
            r.add(y, g.Dense(layer.use_bias), inputs, weight=layer.kernel.value)
        case _ if isinstance(
            layer, (*layer_types.CONV, *layer_types.DEPTHWISE, *layer_types.SEPARABLE)
        ):
            _convolution(r, layer, y, x, channel)
        case _ if isinstance(layer, layer_types.TRANSPOSED):
            if layer.output_padding or max(layer.dilation_rate) > 1:
                raise Untranslatable(f"{type(layer).__name__} with these settings")
            spare = [k - s for k, s in zip(layer.kernel_size, layer.strides, strict=True)]
            if min(spare) < 0:
                raise Untranslatable("a transposed convolution whose output has gaps")
            cut = tuple(n // 2 * (layer.padding == "same") for n in spare)
            window = g.Window(layer.kernel_size, layer.strides, cut, layer.dilation_rate)
            r.add(
                y, g.Transposed(channel, window, layer.use_bias), inputs, weight=layer.kernel.value
            )
        case layers.Embedding() if not layer.mask_zero:
            r.add(y, g.Embedding(layer.input_dim), inputs, weight=layer.embeddings.value)
        case _ if isinstance(layer, layer_types.POOLING):
            window = _window(layer, layer.pool_size, (1,) * (x.ndim - 2), x, channel)
            r.add(y, g.Pool(channel, window, layer.pool_mode == "max"), inputs)
        case layers.UpSampling2D() if layer.interpolation in ("nearest", "bilinear"):
            bilinear = layer.interpolation == "bilinear"
            r.add(y, g.Upsample(channel, tuple(layer.size), bilinear), inputs)
        case layers.Dropout():
            spatial = isinstance(layer, layer_types.SPATIAL_DROPOUT)
            wanted = internals.NOISE_SHAPE.of(layer)(x) if spatial else layer.noise_shape or x.shape
            mask = [
                own if size is None else size
                for size, own in zip(wanted[::-1], x.shape[::-1], strict=False)
            ]
            dropout(r, y, x, layer.rate * bool(training), [1] * (x.ndim - len(mask)) + mask[::-1])
        case (
            layers.BatchNormalization() | layers.LayerNormalization() | layers.GroupNormalization()
        ):
            weights = [each.value for each in layer.weights]
            op = _normalisation(layer, x, training)
            node = r.add(y, op, inputs, weight=weights[0] if weights else None)
            node.frozen = not layer.trainable
        case _:
            raise Untranslatable(f"{type(layer).__name__} with these settings")


def _window(layer: Any, size: g.Axes, dilation: g.Axes, x: Tensor, channel: int) -> g.Window:
    window = g.Window(tuple(size), tuple(layer.strides), (0,) * len(size), tuple(dilation))
    if layer.padding == "causal":
        return replace(window, before=(dilation[0] * (size[0] - 1),))
    same, _ = window.same_padding(g.ByChannel(channel).spatial(tuple(x.shape)))
    return replace(window, before=same) if layer.padding == "same" else window


def _convolution(r: Recorder, layer: Any, y: Tensor, x: Tensor, channel: int) -> None:
    window, inputs = _window(layer, layer.kernel_size, layer.dilation_rate, x, channel), [r.node(x)]
    groups = layer.groups if isinstance(layer, layer_types.CONV) else x.shape[channel]
    if not isinstance(layer, layer_types.SEPARABLE):
        r.add(y, g.Conv(channel, window, groups, layer.use_bias), inputs, weight=layer.kernel.value)
        return
    shape, ones = list(y.shape), (1,) * len(window.size)
    shape[channel] = groups * layer.depth_multiplier
    op = g.Conv(channel, window, groups, bias=False)
    first = r.add(torch.empty(shape), op, inputs, weight=layer.depthwise_kernel.value)
    op = g.Conv(channel, g.Window(ones, ones, (0,) * len(ones), ones), 1, layer.use_bias)
    second = r.add(y, op, [first], weight=layer.pointwise_kernel.value)
    first.name, second.name = f"{layer.name}_depthwise", f"{layer.name}_pointwise"


def _normalisation(layer: Any, x: Tensor, training: bool | None) -> g.Operation:
    if isinstance(layer, layers.LayerNormalization):
        if layer.rms_scaling or (layer.center and not layer.scale):
            raise Untranslatable("a LayerNormalization with rms_scaling, or with a bias alone")
        axes = tuple(sorted(axis % x.ndim for axis in layer.axis))
        return g.LayerNorm(axes, layer.epsilon, layer.scale, layer.center)
    if layer.scale != layer.center:
        raise Untranslatable("a normalisation with only one of a scale and a bias")
    channel = layer.axis % x.ndim
    if isinstance(layer, layers.GroupNormalization):
        return g.GroupNorm(channel, layer.groups, layer.epsilon, layer.scale)
    if not (training and layer.trainable):
        raise Untranslatable("a frozen BatchNorm")
    return g.BatchNorm(channel, layer.epsilon, round(1 - layer.momentum, 12), layer.scale)


def _recurrent(
    r: Recorder, layer: Any, y: Any, sequences: Tensor, *given: Any, **named: Any
) -> None:
    named.pop("training", None)
    both = isinstance(layer, layers.Bidirectional)
    ways = [layer.forward_layer, layer.backward_layer] if both else [layer]
    first, usual = ways[0], (keras.activations.tanh, keras.activations.sigmoid)
    plain = all(
        type(way) is type(first) in (layers.LSTM, layers.GRU)
        and (way.units, way.use_bias, way.go_backwards)
        == (first.units, first.use_bias, way is not first)
        and (way.activation, way.recurrent_activation) == usual
        and not (way.dropout or way.recurrent_dropout or way.stateful or way.return_state)
        and getattr(way, "reset_after", True)
        for way in ways
    )
    further = any(each is not None for each in (*given, *named.values()))
    if further or not plain or getattr(layer, "merge_mode", "concat") != "concat":
        raise Untranslatable(f"{type(layer).__name__} with these settings, a mask or a first state")
    kind = type(first).__name__.lower()
    op = g.Recurrent(kind, 1, first.use_bias, both, first.return_sequences)
    r.add(y, op, [r.node(sequences)], weight=first.cell.kernel.value).name = layer.name


def _attention(
    r: Recorder, layer: Any, y: Any, query: Tensor, value: Tensor, key: Any = None, **named: Any
) -> None:
    given = query, value if key is None else key, value
    training = named.pop("training", False)
    if any(each is not None and each is not False for each in named.values()):
        raise Untranslatable("attention with a mask, or with its scores")
    widths = {layer.num_heads * layer.key_dim, layer.num_heads * layer.value_dim}
    if len(widths | {each.shape[-1] for each in (*given, y)}) > 1 or y.ndim != 3:
        raise Untranslatable("attention whose heads do not divide the width of a sequence")
    op = g.Attention(layer.num_heads, layer.use_bias, layer.dropout * bool(training))
    node = r.add(y, op, [r.node(each) for each in given], weight=layer.query_dense.kernel.value)
    node.name = layer.name
