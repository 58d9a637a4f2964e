"""Records the Keras layers that cannot be recognised from the torch functions that they call."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import torch
from keras import layers
from torch import Tensor

from suite.frameworks.keras import internals, layer_types
from suite.models.code.patching import Patches
from suite.models.translate.graph import Axes, ChannelOp, Node, Operation, Untranslatable
from suite.models.translate.operations import normalization, pooling, sequences
from suite.models.translate.operations.arithmetic import Dense
from suite.models.translate.operations.convolution import Conv, ConvTranspose, Window
from suite.models.translate.operations.dropout import record_dropout
from suite.models.translate.recording import Recorder

#: Both layers and the operations of `keras.ops` derive from this.
BASE_CLASS = keras.Operation
_NORMS = (layers.BatchNormalization, layers.LayerNormalization, layers.GroupNormalization)
_RECURRENT = (layers.LSTM, layers.GRU, layers.Bidirectional)
_RECORDED_WHOLE = (
    *(*layer_types.FUSING, *layer_types.POOLING, *_NORMS, *_RECURRENT),
    *(layers.UpSampling2D, layers.Dropout, layers.MultiHeadAttention, layers.Embedding),
)


def graph_operations(model_layers: list[Any]) -> list[Any]:
    """Returns what the functional and sequential models among these run besides their layers."""
    operations = {}
    for layer in model_layers:
        graph = internals.FUNCTIONAL.of(layer) if isinstance(layer, keras.Sequential) else layer
        if isinstance(graph, keras.Function):
            operations.update({id(op): op for op in internals.OPERATIONS.of(graph)})
    layer_ids = set(map(id, model_layers))
    return [op for op in operations.values() if id(op) not in layer_ids]


def record_call(
    r: Recorder, layer: Any, call: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Calls a layer, and records it either as a whole or through its torch functions."""
    if r.paused or not type(layer).call.__module__.startswith("keras."):
        return call(*args, **kwargs)
    if not isinstance(layer, _RECORDED_WHOLE):
        has_weights = isinstance(layer, layers.Layer) and internals.OWN_TRAINABLE.of(layer)
        if has_weights or isinstance(layer, layers.RNN):
            raise Untranslatable(type(layer).__name__)
        return call(*args, **kwargs)
    with Patches() as patches:
        patches.set(r, "paused", True)
        if isinstance(layer, layer_types.FUSING):  # Its activation becomes a node of its own.
            patches.set(layer, "activation", keras.activations.linear)
        y = call(*args, **kwargs)
        if isinstance(layer, layers.MultiHeadAttention):
            _attention(r, layer, y, *args, **kwargs)
        elif isinstance(layer, _RECURRENT):
            _recurrent(r, layer, y, *args, **kwargs)
        else:
            _one_input(r, layer, y, args[0] if args else kwargs["inputs"], kwargs.get("training"))
    if not (isinstance(layer, layer_types.FUSING) and layer.activation):
        return y
    with r.inside(replace(r.layers[-1], name=f"{layer.name}_activation", names_node=True)):
        return layer.activation(y)


def _one_input(r: Recorder, layer: Any, y: Tensor, x: Tensor, training: bool | None) -> None:
    channel = 1 if getattr(layer, "data_format", "") == "channels_first" else x.ndim - 1
    source = r.node(x)
    if isinstance(layer, layers.Dense):
        r.add(y, Dense(layer.use_bias), source, weight=layer.kernel.value)
    elif isinstance(layer, layer_types.TRANSPOSED):
        r.add(y, _conv_transpose(layer, channel), source, weight=layer.kernel.value)
    elif isinstance(layer, layer_types.CONVOLUTIONS):
        _convolution(r, layer, y, source, channel)
    elif isinstance(layer, layers.Embedding) and not layer.mask_zero:
        r.add(y, sequences.Embedding(layer.input_dim), source, weight=layer.embeddings.value)
    elif isinstance(layer, layer_types.POOLING):
        window = _window(layer, layer.pool_size, (1,) * (x.ndim - 2), source, channel)
        r.add(y, pooling.Pool(channel, window, layer.pool_mode == "max"), source)
    elif isinstance(layer, layers.UpSampling2D) and layer.interpolation in ("nearest", "bilinear"):
        bilinear = layer.interpolation == "bilinear"
        r.add(y, pooling.Upsample(channel, tuple(layer.size), bilinear), source)
    elif isinstance(layer, layers.Dropout):
        spatial = isinstance(layer, layer_types.SPATIAL_DROPOUT)
        noise = internals.NOISE_SHAPE.of(layer)(x) if spatial else layer.noise_shape or x.shape
        sizes = zip(noise[::-1], x.shape[::-1], strict=False)
        mask_shape = [own if size is None else size for size, own in sizes][::-1]
        record_dropout(r, y, x, layer.rate if training else 0, mask_shape)
    elif isinstance(layer, _NORMS):
        weight = layer.weights[0].value if layer.weights else None
        node = r.add(y, _normalization(layer, x, training), source, weight=weight)
        node.frozen = not layer.trainable
    else:
        raise Untranslatable(f"{type(layer).__name__} with these settings")


def _window(layer: Any, size: Axes, dilation: Axes, x: Node, channel: int) -> Window:
    window = Window(tuple(size), tuple(layer.strides), (0,) * len(size), tuple(dilation))
    if layer.padding == "causal":
        return replace(window, before=(dilation[0] * (size[0] - 1),))
    same, _ = window.same_padding(ChannelOp(channel).spatial(x.shape))
    return replace(window, before=same) if layer.padding == "same" else window


def _convolution(r: Recorder, layer: Any, y: Tensor, x: Node, channel: int) -> None:
    window = _window(layer, layer.kernel_size, layer.dilation_rate, x, channel)
    groups = layer.groups if isinstance(layer, layer_types.CONV) else x.shape[channel]
    if not isinstance(layer, layer_types.SEPARABLE):
        r.add(y, Conv(channel, window, layer.use_bias, groups), x, weight=layer.kernel.value)
        return
    shape = list(y.shape)
    shape[channel] = groups * layer.depth_multiplier
    op = Conv(channel, window, bias=False, groups=groups)
    depthwise = r.add(torch.empty(shape), op, x, weight=layer.depthwise_kernel.value)
    depthwise.name = f"{layer.name}_depthwise"
    op = Conv(channel, Window.from_torch(y, size=1), layer.use_bias)
    r.add(y, op, depthwise, weight=layer.pointwise_kernel.value).name = f"{layer.name}_pointwise"


def _conv_transpose(layer: Any, channel: int) -> ConvTranspose:
    if layer.output_padding or max(layer.dilation_rate) > 1:
        raise Untranslatable(f"{type(layer).__name__} with these settings")
    window = Window(layer.kernel_size, layer.strides, (), layer.dilation_rate)
    if min(window.overlap) < 0:
        raise Untranslatable("a transposed convolution whose output has gaps")
    cut = tuple(n // 2 if layer.padding == "same" else 0 for n in window.overlap)
    return ConvTranspose(channel, replace(window, before=cut), layer.use_bias)


def _normalization(layer: Any, x: Tensor, training: bool | None) -> Operation:
    if isinstance(layer, layers.LayerNormalization):
        if layer.rms_scaling or (layer.center and not layer.scale):
            raise Untranslatable("a LayerNormalization with rms_scaling, or with a bias alone")
        axes = tuple(sorted(axis % x.ndim for axis in layer.axis))
        return normalization.LayerNorm(axes, layer.epsilon, layer.scale, layer.center)
    channel, affine = layer.axis % x.ndim, normalization.is_affine(layer.scale, layer.center)
    if isinstance(layer, layers.GroupNormalization):
        return normalization.GroupNorm(channel, layer.groups, layer.epsilon, affine)
    if not (training and layer.trainable):
        raise Untranslatable("a frozen BatchNorm")
    return normalization.BatchNorm(channel, layer.epsilon, round(1 - layer.momentum, 12), affine)


def _recurrent(r: Recorder, layer: Any, y: Any, *args: Any, **kwargs: Any) -> None:
    x = args[0] if args else kwargs.pop("sequences")
    kwargs.pop("training", None)
    bidirectional = isinstance(layer, layers.Bidirectional)
    directions = [layer.forward_layer, layer.backward_layer] if bidirectional else [layer]
    first = directions[0]
    plain = all(
        type(each) is type(first) in (layers.LSTM, layers.GRU)
        and (each.units, each.use_bias) == (first.units, first.use_bias)
        and each.go_backwards == (each is not first)
        and each.activation == keras.activations.tanh
        and each.recurrent_activation == keras.activations.sigmoid
        and not (each.dropout or each.recurrent_dropout or each.stateful or each.return_state)
        and getattr(each, "reset_after", True)
        for each in directions
    )
    more_inputs = any(each is not None for each in (*args[1:], *kwargs.values()))
    if more_inputs or not plain or getattr(layer, "merge_mode", "concat") != "concat":
        raise Untranslatable(f"{type(layer).__name__} with these settings, a mask or a first state")
    kind = type(first).__name__
    op = sequences.Recurrent(kind, 1, first.use_bias, bidirectional, first.return_sequences)
    r.add(y, op, x, weight=first.cell.kernel.value).name = layer.name


def _attention(
    r: Recorder, layer: Any, y: Any, query: Tensor, value: Tensor, key: Any = None, **kwargs: Any
) -> None:
    inputs = query, value if key is None else key, value
    dropout = layer.dropout if kwargs.pop("training", False) else 0
    if any(each is not None and each is not False for each in kwargs.values()):
        raise Untranslatable("attention with a mask, or with its scores")
    widths = {layer.num_heads * layer.key_dim, layer.num_heads * layer.value_dim}
    if len(widths | {each.shape[-1] for each in (*inputs, y)}) > 1 or y.ndim != 3:
        raise Untranslatable("attention whose heads do not divide the width of a sequence")
    op = sequences.Attention(layer.num_heads, layer.use_bias, dropout)
    r.add(y, op, *inputs, weight=layer.query_dense.kernel.value).name = layer.name
