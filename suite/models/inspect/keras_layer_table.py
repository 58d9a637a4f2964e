"""The Keras layers whose weights can be paired. `torch_layer_table.py` says how to add one."""

from collections.abc import Callable, Mapping
from typing import Any

from keras import layers

from suite.contract.code_model import WeightPiece
from suite.frameworks.keras import layer_types
from suite.models.inspect import graph
from suite.models.inspect.graph import Weight, WeightGroup

_CELLS = {
    layers.LSTMCell: graph.LSTM,
    layers.GRUCell: graph.GRU,
    layers.SimpleRNNCell: graph.SIMPLE_RNN,
}
#: Makes a group from its kind, its variables by role and any other fields.
MakeGroup = Callable[..., WeightGroup]


def weight_groups(layer: Any, names: Mapping[int, str], training: Any) -> list[WeightGroup]:
    """Returns none unless they cover all its weights. `names` has the variables' names by id."""

    def group(kind: str, variables: Mapping[str, Any], **fields: Any) -> WeightGroup:
        own = {role: v for role, v in variables.items() if id(v) in names}
        weights = {
            role: Weight(tuple(v.shape), (WeightPiece(names[id(v)]),)) for role, v in own.items()
        }
        trainable = any(v.trainable for v in own.values())
        return WeightGroup(kind, weights, trainable=trainable, **fields)

    if not (groups := _table(layer, group, training)):
        return []
    if not type(layer).call.__module__.startswith("keras."):
        groups[-1].pick_output = None  # A subclass may do more.
    covered = {name for each in groups for name in each.tensor_names}
    activation = getattr(getattr(layer, "activation", None), "weights", ())
    own = {names.get(id(v)) for v in layer.weights} - {names.get(id(v)) for v in activation}
    return groups if own and own == covered else []


def _table(layer: Any, group: MakeGroup, training: Any) -> list[WeightGroup]:
    affine = {"scale": getattr(layer, "gamma", None), "bias": getattr(layer, "beta", None)}
    match layer:
        case _ if isinstance(layer, layer_types.CONVOLUTIONS):
            return _convolution(layer, group)
        case layers.Dense():
            return [group(graph.DENSE, {"kernel": layer.kernel, "bias": layer.bias})]
        case layers.BatchNormalization():
            weights = affine | {"mean": layer.moving_mean, "variance": layer.moving_variance}
            mode = bool(training and layer.trainable)
            settings = {"epsilon": layer.epsilon, "mode": mode, "momentum": 1 - layer.momentum}
            return [group("a BatchNorm", weights, settings=settings, feature_axis=layer.axis)]
        case layers.GroupNormalization():
            settings = {"epsilon": layer.epsilon, "groups": layer.groups}
            return [group("a GroupNorm", affine, settings=settings, feature_axis=layer.axis)]
        case layers.LayerNormalization():
            kind = "an RMSNorm" if layer.rms_scaling else "a LayerNorm"
            return [group(kind, affine, settings={"epsilon": layer.epsilon})]
        case layers.RMSNormalization():
            settings = {"epsilon": layer.epsilon}
            return [group("an RMSNorm", {"scale": layer.scale}, settings=settings)]
        case layers.PReLU():
            return [group("a PReLU", {"slope": layer.alpha})]
        case layers.Embedding():
            settings = {"max_norm": None}
            return [group(graph.EMBEDDING, {"table": layer.embeddings}, settings=settings)]
        case layers.MultiHeadAttention():
            weights = {
                f"{name} {role}": getattr(getattr(layer, f"{name}_dense"), role)
                for name in ("query", "key", "value", "output")
                for role in ("kernel", "bias")
            }
            return [group(graph.ATTENTION, weights, settings={"heads": layer.num_heads})]
        case layers.RNN() if type(layer.cell) in _CELLS:
            return [_recurrent(layer, group)]
    return []


def _convolution(layer: Any, group: MakeGroup) -> list[WeightGroup]:
    if isinstance(layer, layer_types.SEPARABLE):
        groups = [
            group(graph.CONV, {"kernel": layer.depthwise_kernel}, pick_output=None),
            group(graph.CONV, {"kernel": layer.pointwise_kernel, "bias": layer.bias}, stage=1),
        ]
    else:
        kind = graph.TRANSPOSED if isinstance(layer, layer_types.TRANSPOSED) else graph.CONV
        groups = [group(kind, {"kernel": layer.kernel, "bias": layer.bias})]
    first = groups[0]
    first.feature_axis = 1 if layer.data_format == "channels_first" else -1
    first.geometry = {"stride": layer.strides, "dilation": layer.dilation_rate}
    # As torch spells it. With a stride or an even window, "same" has no equal there.
    sides = tuple(size // 2 * (layer.padding == "same") for size in layer.kernel_size)
    is_even = {*layer.strides, *layer.dilation_rate, *(n % 2 for n in layer.kernel_size)} == {1}
    padding = f"{sides}" if layer.padding == "valid" or is_even else layer.padding
    first.geometry |= {"window": layer.kernel_size, "padding": padding}
    if isinstance(layer, layer_types.DEPTHWISE + layer_types.SEPARABLE) and first.weights:
        # A depthwise kernel has a grouped convolution's values in the same order and another shape.
        *window, channels, multiplier = first.main.shape
        first.weights["kernel"] = Weight((*window, 1, channels * multiplier), first.main.pieces)
    return groups


def _recurrent(layer: Any, group: MakeGroup) -> WeightGroup:
    def final_state(result: Any) -> Any:
        output = graph.first_result(result)
        return output[:, -1] if layer.return_sequences else output

    cell = layer.cell
    weights = {"kernel": cell.kernel, "recurrent kernel": cell.recurrent_kernel, "bias": cell.bias}
    settings = {
        "direction": "backwards" if layer.go_backwards else "forwards",
        "activation": function_name(cell.activation),
        "gate activation": function_name(getattr(cell, "recurrent_activation", None)),
        "reset_after": getattr(cell, "reset_after", True),
    }
    return group(_CELLS[type(cell)], weights, settings=settings, pick_output=final_state)


def function_name(function: Any) -> str | None:
    return function and getattr(function, "__name__", type(function).__name__)
