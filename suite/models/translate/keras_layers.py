"""Keeps Keras' layers whole, since the torch functions that they call do not show what they are."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import keras
import torch
from keras import layers
from torch import Tensor

from suite.contract.code_model import WeightPiece
from suite.frameworks.keras import internals, layer_types
from suite.frameworks.patching import Patches
from suite.models.inspect.keras_layer_table import function_name
from suite.models.translate.builder import Builder, LayerInfo
from suite.models.translate.exporting import Exporter
from suite.models.translate.graph import (
    Axes,
    ChannelOp,
    Node,
    Obstacle,
    Operation,
    Untranslatable,
    Weight,
)
from suite.models.translate.keras_functions import mask_shape, replace_functions
from suite.models.translate.operations import linear, normalization, pooling
from suite.models.translate.operations.attention import MultiHeadAttention, multi_head
from suite.models.translate.operations.convolution import Conv, ConvTranspose, Window
from suite.models.translate.operations.elementwise import cast
from suite.models.translate.operations.randomness import dropout
from suite.models.translate.operations.recurrent import Part, Recurrent
from suite.models.translate.operations.regularisers import CONSTRAINTS, Penalty

#: Both layers and the operations of `keras.ops` derive from this.
BASE_CLASS = keras.Operation
_NORMS = (layers.BatchNormalization, layers.LayerNormalization, layers.GroupNormalization)
_RECURRENT = (layers.LSTM, layers.GRU, layers.Bidirectional)
_WHOLE = (
    *(*layer_types.FUSING, *layer_types.POOLING, *_NORMS, *_RECURRENT, layers.RMSNormalization),
    *(layers.UpSampling2D, layers.Dropout, layers.MultiHeadAttention, layers.Embedding),
)


def watch(
    exporter: Exporter,
    found: Sequence[tuple[Any, LayerInfo]],
    lines: dict[int, str],
    patches: Patches,
) -> None:
    """Makes every layer and operation tell the exporter that it runs."""
    operations = [
        (op, LayerInfo(op.name, type(op).__name__, False, lines[id(op)]))
        for op in _graph_operations([layer for layer, _ in found])
    ]
    for layer, info in (*found, *operations):
        call = partial(_call, exporter, layer, layer.call)
        patches.set(layer, "call", exporter.inside(info)(call))
    replace_functions(exporter, patches)
    for layer, _ in found:
        for variable in internals.OWN_TRAINABLE.of(layer) if hasattr(layer, "weights") else ():
            if variable.regularizer:
                penalty = _penalty(exporter, variable.regularizer, variable)
                patches.set(variable, internals.REGULARIZER.name, penalty)


def _penalty(e: Exporter, regularizer: Any, variable: Any) -> Callable[[Any], Tensor]:
    kinds = keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2
    if type(regularizer) not in kinds:
        e.obstacles.append(Obstacle(f"the regulariser {function_name(regularizer)}", variable.path))
        return lambda _: torch.zeros(())
    factors = (float(getattr(regularizer, name, 0)) for name in ("l1", "l2"))
    op = Penalty(e.names[id(internals.unwrapped(variable))], *factors)
    return lambda _: e.opaque(lambda g: g.add(op), [], ()) if op.l1 or op.l2 else torch.zeros(())


def constraints(e: Exporter, model: keras.Model) -> dict[str, dict[str, Any]]:
    found = {}
    for variable in (each for each in model.trainable_weights if each.constraint):
        kind, name = type(variable.constraint), e.names[id(internals.unwrapped(variable))]
        if kind in (getattr(keras.constraints, each) for each in CONSTRAINTS):
            found[name] = {"kind": kind.__name__, **variable.constraint.get_config()}
        else:
            e.obstacles.append(
                Obstacle(f"the constraint {function_name(variable.constraint)}", name)
            )
    return found


def _graph_operations(model_layers: list[Any]) -> list[Any]:
    """Returns what the functional and sequential models among these run besides their layers."""
    operations = {}
    for layer in model_layers:
        graph = internals.FUNCTIONAL.of(layer) if isinstance(layer, keras.Sequential) else layer
        if isinstance(graph, keras.Function):
            operations.update({id(op): op for op in internals.OPERATIONS.of(graph)})
    layer_ids = set(map(id, model_layers))
    return [op for op in operations.values() if id(op) not in layer_ids]


def _call(e: Exporter, layer: Any, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Exports a layer either as a whole, or through the torch functions that it calls."""
    if not type(layer).call.__module__.startswith("keras."):
        return call(*args, **kwargs)
    if isinstance(layer, layers.MultiHeadAttention):
        return _attention(e, layer, *args, **kwargs)
    if isinstance(layer, _RECURRENT):
        return _recurrent(e, layer, *args, **kwargs)
    if isinstance(layer, layers.TimeDistributed):
        return _every_step(layer.layer, *args, **kwargs)
    stays_whole = issubclass(type(layer), (*_WHOLE, layers.RNN))
    if not stays_whole:
        return call(*args, **kwargs)
    x = keras.tree.flatten((args, kwargs))[0]
    if isinstance(layer, layers.ReversibleEmbedding) and kwargs.get("reverse", any(args[1:])):
        shape = (*x.shape[:-1], layer.input_dim)
        return e.opaque(partial(_tied_output, layer, _weights(e, layer)), [x], shape)
    convert = partial(_one_input, layer, _weights(e, layer), kwargs)
    y = e.opaque(convert, [x], layer.compute_output_shape(tuple(x.shape)))
    if isinstance(layer, layers.ReversibleEmbedding) and layer.mask_zero:
        internals.SET_MASK.get()(y, x != 0)
    if not (isinstance(layer, layer_types.FUSING) and layer.activation):
        return y
    with e.inside(replace(e.layers[-1], name=f"{layer.name}_activation", names_node=True)):
        return layer.activation(y)


def _every_step(layer: Any, inputs: Tensor, training: Any = None, mask: Any = None) -> Any:
    """Keras loops over the steps. The port takes them as further samples."""
    mode = {"training": training} if internals.TAKES_TRAINING.of(layer) else {}
    if isinstance(layer, layers.Dense):
        return layer.call(inputs, **mode)
    return layer.call(inputs.flatten(0, 1), **mode).unflatten(0, inputs.shape[:2])


def _weights(e: Exporter, layer: Any) -> tuple[Weight, ...]:
    names = (e.names.get(id(internals.unwrapped(variable))) for variable in layer.weights)
    return tuple((WeightPiece(name),) for name in names if name)


def _tied_output(layer: Any, weights: tuple[Weight, ...], g: Builder, x: Node) -> Node:
    if layer.logit_soft_cap:
        raise Untranslatable("a ReversibleEmbedding with logit_soft_cap")
    if layer.tie_weights:
        return g.add(linear.TiedOutput(), x, weights=weights)
    return g.add(linear.Dense(bias=False), x, weights=weights[1:])


def _one_input(
    layer: Any, weights: tuple[Weight, ...], given: dict[str, Any], g: Builder, x: Node
) -> Node:
    channel = 1 if getattr(layer, "data_format", "") == "channels_first" else x.rank - 1
    op: Operation
    x = x if isinstance(layer, layers.Embedding) else cast(g, x, "float32")
    if isinstance(layer, layers.Dense):
        op = linear.Dense(layer.use_bias)
    elif isinstance(layer, layer_types.TRANSPOSED):
        op = _conv_transpose(layer, channel)
    elif isinstance(layer, layer_types.CONVOLUTIONS):
        return _convolution(g, layer, x, channel, weights)
    elif isinstance(layer, layers.Embedding):
        ids = cast(g, x, "int32")
        return g.add(linear.Embedding(layer.input_dim), ids, weights=weights[:1])
    elif isinstance(layer, layer_types.POOLING):
        window = _window(layer, layer.pool_size, (1,) * (x.rank - 2), x, channel)
        op = pooling.Pool(channel, window, layer.pool_mode == "max")
    elif isinstance(layer, layers.UpSampling2D) and layer.interpolation in ("nearest", "bilinear"):
        op = pooling.Upsample(channel, tuple(layer.size), layer.interpolation == "bilinear")
    elif isinstance(layer, layers.Dropout):
        mask = mask_shape(layer.noise_shape or x.shape, x)
        if isinstance(layer, layer_types.SPATIAL_DROPOUT):
            mask = [size if axis in (0, channel) else 1 for axis, size in enumerate(x.shape)]
        return dropout(g, x, layer.rate if given.get("training") else 0, mask)
    elif isinstance(layer, layers.RMSNormalization) and layer.axis in (-1, [-1], x.rank - 1):
        op = normalization.RMSNorm(layer.epsilon)
    elif isinstance(layer, _NORMS) and given.get("mask") is None:
        op = _normalization(layer, x, given.get("training"))
    else:
        settings = " with these settings or a mask" if isinstance(layer, _WHOLE) else ""
        raise Untranslatable(type(layer).__name__ + settings)
    return g.add(op, x, weights=weights)


def _window(layer: Any, size: Axes, dilation: Axes, x: Node, channel: int) -> Window:
    window = Window(tuple(size), tuple(layer.strides), (0,) * len(size), tuple(dilation))
    if layer.padding == "causal":
        return replace(window, before=(dilation[0] * (size[0] - 1),))
    same, _ = window.same_padding(ChannelOp(channel).spatial(x.shape))
    return replace(window, before=same) if layer.padding == "same" else window


def _convolution(g: Builder, layer: Any, x: Node, channel: int, held: tuple[Weight, ...]) -> Node:
    window = _window(layer, layer.kernel_size, layer.dilation_rate, x, channel)
    groups = layer.groups if isinstance(layer, layer_types.CONV) else x.shape[channel]
    op = Conv(channel, window, layer.use_bias, groups)
    if not isinstance(layer, layer_types.SEPARABLE):
        return g.add(op, x, weights=held)
    shape = list(g.shape)
    shape[channel] = groups * layer.depth_multiplier
    depthwise = g.add(replace(op, bias=False), x, shape=shape, weights=held[:1])
    op = Conv(channel, Window.from_torch(x, size=1), layer.use_bias)
    pointwise = g.add(op, depthwise, weights=held[1:])
    depthwise.name, pointwise.name = f"{layer.name}_depthwise", f"{layer.name}_pointwise"
    return pointwise


def _conv_transpose(layer: Any, channel: int) -> ConvTranspose:
    if layer.output_padding or max(layer.dilation_rate) > 1:
        raise Untranslatable(f"{type(layer).__name__} with these settings")
    window = Window(layer.kernel_size, layer.strides, (), layer.dilation_rate)
    if min(window.overlap) < 0:
        raise Untranslatable("a transposed convolution whose output has gaps")
    cut = tuple(n // 2 if layer.padding == "same" else 0 for n in window.overlap)
    return ConvTranspose(channel, replace(window, before=cut), layer.use_bias)


def _normalization(layer: Any, x: Node, training: bool | None) -> Operation:
    if isinstance(layer, layers.LayerNormalization):
        if layer.rms_scaling or (layer.center and not layer.scale):
            raise Untranslatable("a LayerNormalization with rms_scaling, or with a bias alone")
        axes = tuple(sorted(axis % x.rank for axis in layer.axis))
        return normalization.LayerNorm(axes, layer.epsilon, layer.scale, layer.center)
    channel, affine = layer.axis % x.rank, normalization.is_affine(layer.scale, layer.center)
    if isinstance(layer, layers.GroupNormalization):
        return normalization.GroupNorm(channel, layer.groups, layer.epsilon, affine)
    momentum, by_batch = round(1 - layer.momentum, 12), bool(training and layer.trainable)
    return normalization.BatchNorm(channel, layer.epsilon, momentum, affine, by_batch)


def _recurrent(
    e: Exporter,
    layer: Any,
    sequences: Tensor,
    initial_state: Any = None,
    mask: Any = None,
    **_: Any,
) -> Any:
    bidirectional = isinstance(layer, layers.Bidirectional)
    directions = [layer.forward_layer, layer.backward_layer] if bidirectional else [layer]
    first = directions[0]
    plain = all(
        type(each) is type(first) in (layers.LSTM, layers.GRU)
        and (each.units, each.use_bias) == (first.units, first.use_bias)
        and each.go_backwards == (each is not first)
        and each.activation == keras.activations.tanh
        and each.recurrent_activation == keras.activations.sigmoid
        and not (each.dropout or each.recurrent_dropout or each.stateful)
        and getattr(each, "reset_after", True)
        for each in directions
    )
    given = [] if initial_state is None else keras.tree.flatten(initial_state)
    more_inputs = mask is not None and (bidirectional or given or first.return_state)
    if more_inputs or not plain or getattr(layer, "merge_mode", "concat") != "concat":
        e.refuse(f"{type(layer).__name__} with these settings or a mask")
        shapes = layer.compute_output_shape(tuple(sequences.shape))
        return keras.tree.map_shape_structure(torch.zeros, shapes)
    every_step = first.return_sequences or first.return_state or mask is not None
    op = Recurrent(
        type(first).__name__, 1, first.use_bias, bidirectional, every_step, first.return_state
    )
    steps = sequences.shape[1:2] if every_step else ()
    shape, weights = (len(sequences), *steps, first.units * len(directions)), _weights(e, layer)

    def run(x: Tensor) -> Tensor:
        return e.opaque(lambda g, *nodes: g.add(op, *nodes, weights=weights), [x, *given], shape)

    if not first.return_state:
        return run(sequences) if mask is None else _skipping_masked(first, run, sequences, mask)
    whole, kinds = run(sequences), 2 if op.kind == "LSTM" else 1
    shapes = [shape, *[(len(sequences), first.units)] * (kinds * len(directions))]
    y, *states = (e.opaque(partial(_part, n), [whole], own) for n, own in enumerate(shapes))
    return y if first.return_sequences else torch.cat(states[::kinds], 1), *states


def _part(number: int, g: Builder, whole: Node) -> Node:
    return g.add(Part(number), whole)


def _skipping_masked(layer: Any, run: Callable[[Tensor], Tensor], x: Tensor, mask: Tensor) -> Any:
    """torch cannot skip steps, so the masked ones go to the end, where they change no other."""
    steps = x.shape[1]
    order = (torch.arange(steps) + steps * ~mask).argsort(1)
    y = run(x.gather(1, order[..., None].expand(x.shape)))
    seen = mask.cumsum(1) if layer.return_sequences else mask.sum(1, keepdim=True)
    y = y.gather(1, (seen - 1).clamp(min=0)[..., None].expand(-1, -1, y.shape[2]))
    y = y * (mask if layer.return_sequences and layer.zero_output_for_mask else seen > 0)[..., None]
    return y if layer.return_sequences else y[:, 0]


def _attention(
    e: Exporter, layer: Any, query: Tensor, value: Tensor, key: Any = None, **given: Any
) -> Any:
    inputs, config = [query, value if key is None else key, value], layer.get_config()
    shape = layer.compute_output_shape(tuple(query.shape), tuple(value.shape))
    widths = {layer.num_heads * layer.key_dim, layer.num_heads * layer.value_dim, shape[-1]}
    if len(widths | {each.shape[-1] for each in inputs}) > 1 or len(shape) != 3:
        e.refuse("attention whose heads do not divide the width of a sequence")
    if config.get("use_gate") or config.get("sliding_window"):
        e.refuse("attention with a gate or a sliding window")
    if given.get("return_attention_scores"):
        raise Untranslatable("the weights that attention gives to each step")
    masks = [  # Each gets the axes (samples, heads, queries, keys).
        mask[:, None, :, None] if name == "query" else mask[:, None, None]
        for name in ("query", "key", "value")
        if (mask := given.get(f"{name}_mask")) is not None
    ]
    if (mask := given.get("attention_mask")) is not None:
        masks.append(mask if mask.ndim == 4 else mask.reshape(-1, 1, *mask.shape[-2:]))
    if given.get("use_causal_mask"):
        masks.append(torch.ones(1, 1, query.shape[1], value.shape[1]).tril())
    if masks:
        inputs.append(reduce(torch.logical_and, (mask.bool() for mask in masks)))
    rate = layer.dropout if given.get("training") else 0
    op, weights = MultiHeadAttention(layer.num_heads, layer.use_bias, rate), _weights(e, layer)

    def convert(g: Builder, *nodes: Node) -> Node:
        return multi_head(g, op, nodes[:3], nodes[3] if nodes[3:] else None, weights)

    y = e.opaque(convert, inputs, shape)
    for tensor in inputs[:3]:  # The layer moves the mask from its inputs to its output.
        internals.SET_MASK.get()(tensor, None)
    internals.SET_MASK.get()(y, given.get("query_mask"))
    return y
