"""Keras' layers whose weights have a known meaning."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from keras import layers

from suite.contract.code_model import Piece
from suite.frameworks.keras import layer_types
from suite.models.inspect.graph import Label, Part, Unit, first_result

_CELLS = {layers.LSTMCell: "lstm", layers.GRUCell: "gru", layers.SimpleRNNCell: "rnn"}
MakeUnit = Callable[..., Unit]


def units_of(label: Label, layer: Any, names: Mapping[int, str], training: Any) -> list[Unit]:
    """Empty unless they account for all its weights. `names` names variables by their id."""

    def unit(kind: str, variables: Mapping[str, Any], **fields: Any) -> Unit:
        known = {role: v for role, v in variables.items() if id(v) in names}
        parts = {role: Part(tuple(v.shape), (Piece(names[id(v)]),)) for role, v in known.items()}
        return Unit(
            label, kind, parts, trainable=any(v.trainable for v in known.values()), **fields
        )

    if isinstance(layer, layer_types.CONVOLUTIONS):
        units = _convolution(layer, unit)
    else:
        units = list(filter(None, [_single(layer, unit, training)]))
    if not units:
        return []
    if not type(layer).call.__module__.startswith("keras."):
        units[-1].pick = None  # A subclass may do more.
    claimed = {name for each in units for name in each.tensors}
    activation = getattr(getattr(layer, "activation", None), "weights", ())
    own = {names.get(id(v)) for v in layer.weights} - {names.get(id(v)) for v in activation}
    return units if own and own == claimed else []


def _single(layer: Any, unit: MakeUnit, training: Any) -> Unit | None:
    scaling = {"scale": getattr(layer, "gamma", None), "bias": getattr(layer, "beta", None)}
    match layer:
        case layers.Dense():
            return unit("dense", {"kernel": layer.kernel, "bias": layer.bias})
        case layers.BatchNormalization():
            running = {"mean": layer.moving_mean, "variance": layer.moving_variance}
            mode = bool(training and layer.trainable)
            settings = {"epsilon": layer.epsilon, "mode": mode, "momentum": 1 - layer.momentum}
            return unit("batch_norm", scaling | running, settings=settings, axis=layer.axis)
        case layers.GroupNormalization():
            settings = {"epsilon": layer.epsilon, "groups": layer.groups}
            return unit("group_norm", scaling, settings=settings, axis=layer.axis)
        case layers.LayerNormalization():
            kind = "rms_norm" if layer.rms_scaling else "layer_norm"
            return unit(kind, scaling, settings={"epsilon": layer.epsilon})
        case layers.RMSNormalization():
            return unit("rms_norm", {"scale": layer.scale}, settings={"epsilon": layer.epsilon})
        case layers.PReLU():
            return unit("prelu", {"slope": layer.alpha})
        case layers.Embedding():
            return unit("embedding", {"table": layer.embeddings}, settings={"max_norm": None})
        case layers.MultiHeadAttention():
            variables = {
                f"{name} {role}": getattr(getattr(layer, f"{name}_dense"), role)
                for name in ("query", "key", "value", "output")
                for role in ("kernel", "bias")
            }
            return unit("attention", variables, settings={"heads": layer.num_heads})
        case layers.RNN() if type(layer.cell) in _CELLS:
            return _recurrent(layer, unit)
    return None


def _convolution(layer: Any, unit: MakeUnit) -> list[Unit]:
    fields = {
        "axis": 1 if layer.data_format == "channels_first" else -1,
        "geometry": {
            "stride": layer.strides,
            "dilation": layer.dilation_rate,
            "window": layer.kernel_size,
            "padding": layer.padding,
        },
    }
    if isinstance(layer, layer_types.SEPARABLE):
        units = [
            unit("conv", {"kernel": layer.depthwise_kernel}, pick=None, **fields),
            unit("conv", {"kernel": layer.pointwise_kernel, "bias": layer.bias}, stage=1),
        ]
    else:
        kind = "transposed" if isinstance(layer, layer_types.TRANSPOSED) else "conv"
        units = [unit(kind, {"kernel": layer.kernel, "bias": layer.bias}, **fields)]
    if isinstance(layer, (*layer_types.DEPTHWISE, *layer_types.SEPARABLE)) and units[0].parts:
        # It holds a grouped convolution's values, in the same order and another shape.
        shape, pieces = units[0].main.shape, units[0].main.pieces
        units[0].parts["kernel"] = Part((*shape[:-2], 1, math.prod(shape[-2:])), pieces)
    return units


def _recurrent(layer: Any, unit: MakeUnit) -> Unit:
    cell = layer.cell

    def name(function: Any) -> str | None:
        return function and getattr(function, "__name__", type(function).__name__)

    def final_state(result: Any) -> Any:
        return first_result(result)[:, -1] if layer.return_sequences else first_result(result)

    return unit(
        _CELLS[type(cell)],
        {"kernel": cell.kernel, "recurrent kernel": cell.recurrent_kernel, "bias": cell.bias},
        settings={
            "direction": "backwards" if layer.go_backwards else "forwards",
            "activation": name(cell.activation),
            "gate activation": name(getattr(cell, "recurrent_activation", None)),
            "reset_after": getattr(cell, "reset_after", True),
        },
        pick=final_state,
    )
