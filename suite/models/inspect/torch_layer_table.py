"""The torch layers whose weights can be paired, and how to put those weights in Keras' order.

To pair a new kind of layer, add a case to `_table` here and in `keras_layer_table.py`, with the
same kind, the same roles for its weights and the same names for its settings.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import nn

from suite.contract.code_model import LayoutStep, WeightPiece
from suite.models.inspect import graph
from suite.models.inspect.graph import Weight, WeightGroup

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
_TRANSPOSE: LayoutStep = ("transpose", (1, 0))
#: torch orders a GRU's gates reset, update, new. Keras swaps the first two.
_GRU_GATES: LayoutStep = ("blocks", (3, 1, 0, 2))
#: Makes a `Weight` from a tensor and the moves to Keras' order, or None if the tensor is absent.
MakeWeight = Callable[..., Weight | None]


def weight_groups(module: nn.Module, names: Mapping[int, str]) -> list[WeightGroup]:
    """Returns none unless they cover all its parameters. `names` has the tensors' names by id."""

    def weight(tensor: Any, *moves: LayoutStep) -> Weight | None:
        if id(tensor) not in names:
            return None
        piece = WeightPiece(names[id(tensor)], moves)
        return Weight(piece.cut(np.empty(tuple(tensor.shape), bool)).shape, (piece,))

    if not (groups := _table(module, weight)):
        return []
    own = {names.get(id(parameter)): parameter for parameter in module.parameters()}
    for group in groups:
        group.trainable = any(own[name].requires_grad for name in own.keys() & group.tensor_names)
        if not type(module).forward.__module__.startswith("torch."):
            group.pick_output = None  # A subclass may do more, such as an activation.
    covered = {name for group in groups for name in (*group.tensor_names, *group.extra_biases)}
    return groups if own.keys() <= covered else []


def _group(kind: str, weights: Mapping[str, Weight | None], **fields: Any) -> WeightGroup:
    return WeightGroup(kind, {role: weight for role, weight in weights.items() if weight}, **fields)


def _table(m: Any, weight: MakeWeight) -> list[WeightGroup]:
    own = dict(m.named_parameters(recurse=False))
    main, bias = own.get("weight"), weight(own.get("bias"))
    affine = {"scale": weight(main), "bias": bias}
    match m:
        case nn.RNNBase() | nn.RNNCellBase():
            return _recurrent(m, weight)
        case nn.MultiheadAttention():
            return [_attention(m, weight)]
        case _ if isinstance(m, _BATCH_NORMS) and (main is not None or m.track_running_stats):
            running = {"mean": weight(m.running_mean), "variance": weight(m.running_var)}
            settings = {"epsilon": m.eps, "mode": m.training, "momentum": m.momentum or 0}
            return [_group("a BatchNorm", affine | running, settings=settings, feature_axis=1)]
        case _ if main is None:  # All cases below need a parameter named `weight`.
            return []
        case nn.Linear():
            return [_group(graph.DENSE, {"kernel": weight(main, _TRANSPOSE), "bias": bias})]
        case _ if type(m).__name__ == "Conv1D" and main.ndim == 2:  # Hugging Face's dense layer.
            return [_group(graph.DENSE, {"kernel": weight(main), "bias": bias})]
        case _ if isinstance(m, _CONVOLUTIONS + _TRANSPOSED):
            kind = graph.TRANSPOSED if m.transposed else graph.CONV
            kernel = weight(main, ("transpose", (*range(2, main.ndim), 1, 0)))
            mode = "" if m.padding_mode == "zeros" else f" by {m.padding_mode}"
            group = _group(kind, {"kernel": kernel, "bias": bias}, feature_axis=1)
            group.geometry = {"stride": m.stride, "dilation": m.dilation, "window": m.kernel_size}
            group.geometry["padding"] = f"{m.padding}{mode}"
            return [group]
        case _ if isinstance(m, _INSTANCE_NORMS) and not m.track_running_stats:
            settings = {"epsilon": m.eps, "groups": m.num_features}
            return [_group("a GroupNorm", affine, settings=settings, feature_axis=1)]
        case nn.GroupNorm():
            settings = {"epsilon": m.eps, "groups": m.num_groups}
            return [_group("a GroupNorm", affine, settings=settings, feature_axis=1)]
        case nn.LayerNorm():
            return [_group("a LayerNorm", affine, settings={"epsilon": m.eps}, any_layout=True)]
        case nn.RMSNorm():
            settings = {"epsilon": m.eps or 2**-23}
            return [_group("an RMSNorm", affine, settings=settings, any_layout=True)]
        case nn.PReLU():
            return [_group("a PReLU", {"slope": weight(main)}, feature_axis=1)]
        case nn.Embedding():
            group = _group(graph.EMBEDDING, {"table": weight(main)})
            group.settings = {"max_norm": m.max_norm}
            if m.padding_idx is not None:
                group.caveat = (
                    "torch never updates the row of its padding_idx, and Keras has no such row"
                )
            return [group]
    return []


def _attention(m: nn.MultiheadAttention, weight: MakeWeight) -> WeightGroup:
    weights = {}
    for number, name in enumerate(("query", "key", "value")):
        third: LayoutStep = ("blocks", (3, number))
        separate = weight(getattr(m, f"{name[0]}_proj_weight"), _TRANSPOSE)
        weights[f"{name} kernel"] = weight(m.in_proj_weight, third, _TRANSPOSE) or separate
        weights[f"{name} bias"] = weight(m.in_proj_bias, third)
    weights["output kernel"] = weight(m.out_proj.weight, _TRANSPOSE)
    weights["output bias"] = weight(m.out_proj.bias)
    return _group(graph.ATTENTION, weights, settings={"heads": m.num_heads})


def _recurrent(m: nn.RNNBase | nn.RNNCellBase, weight: MakeWeight) -> list[WeightGroup]:
    """Returns one group for each stage and direction."""
    gate_count = len(next(m.parameters())) // m.hidden_size
    kind = {4: graph.LSTM, 3: graph.GRU}.get(gate_count, graph.SIMPLE_RNN)
    gates = [_GRU_GATES] if kind == graph.GRU else []
    suffixes = [(0, "")]
    if isinstance(m, nn.RNNBase):
        ways = ("", "_reverse") if m.bidirectional else ("",)
        suffixes = [(stage, f"_l{stage}{way}") for stage in range(m.num_layers) for way in ways]
    groups = []
    for number, (stage, suffix) in enumerate(suffixes):
        weights = {
            "kernel": weight(getattr(m, f"weight_ih{suffix}", None), *gates, _TRANSPOSE),
            "recurrent kernel": weight(getattr(m, f"weight_hh{suffix}", None), *gates, _TRANSPOSE),
            "bias": (bias := weight(getattr(m, f"bias_ih{suffix}", None), *gates)),
        }
        settings = {
            "direction": "backwards" if "reverse" in suffix else "forwards",
            "activation": getattr(m, "nonlinearity", "tanh"),
            "gate activation": None if kind == graph.SIMPLE_RNN else "sigmoid",
            "reset_after": True,
        }
        pick = _final_state(number) if isinstance(m, nn.RNNBase) else None
        groups.append(_group(kind, weights, settings=settings, stage=stage, pick_output=pick))
        if bias and (second := weight(getattr(m, f"bias_hh{suffix}", None), *gates)):
            if kind == graph.GRU:
                groups[-1].weights["bias"] = Weight((2, *bias.shape), bias.pieces + second.pieces)
            else:
                groups[-1].extra_biases = (second.pieces[0].origin,)
    return groups


def _final_state(number: int) -> Callable[[Any], Any]:
    """torch returns a final state for each stage and direction, but only the last sequence."""
    return lambda result: (result[1][0] if isinstance(result[1], tuple) else result[1])[number]
