"""torch's layers whose weights have a known meaning, and how Keras orders those weights."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import nn

from suite.contract.code_model import Move, Piece
from suite.models.inspect.graph import Label, Part, Unit

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_TRANSPOSE: Move = ("transpose", (1, 0))
#: torch orders a GRU's gates reset, update, new. Keras swaps the first two.
_GRU_GATES: Move = ("blocks", (3, 1, 0, 2))
#: Makes a part from a tensor and the moves to Keras' order; None from a tensor that is absent.
Parts = Callable[..., Part | None]


def units_of(label: Label, module: nn.Module, names: Mapping[int, str]) -> list[Unit]:
    """Empty unless they account for all its parameters. `names` names tensors by their id."""

    def part(tensor: Any, *moves: Move) -> Part | None:
        if id(tensor) not in names:
            return None
        piece = Piece(names[id(tensor)], moves)
        return Part(piece.cut(np.empty(tuple(tensor.shape), bool)).shape, (piece,))

    def unit(kind: str, parts: Mapping[str, Part | None], **fields: Any) -> Unit:
        return Unit(label, kind, {role: p for role, p in parts.items() if p}, **fields)

    if isinstance(module, nn.RNNBase | nn.RNNCellBase):
        units = _recurrent(module, part, unit, names)
    else:
        units = list(filter(None, [_single(module, part, unit)]))
    if not units:
        return []
    own = {names.get(id(parameter)): parameter for parameter in module.parameters()}
    for each in units:
        each.trainable = any(own[name].requires_grad for name in own.keys() & each.tensors)
        if not type(module).forward.__module__.startswith("torch."):
            each.pick = None  # A subclass may do more, such as an activation.
    claimed = {name for each in units for name in (*each.tensors, *each.extras)}
    return units if own.keys() <= claimed else []


def _single(m: nn.Module, part: Parts, unit: Callable[..., Unit]) -> Unit | None:
    weight: Any
    own = dict(m.named_parameters(recurse=False))
    weight, bias = own.get("weight"), part(own.get("bias"))
    if isinstance(m, nn.MultiheadAttention):
        return _attention(m, part, unit)
    if weight is None and not (isinstance(m, _BATCH_NORMS) and m.track_running_stats):
        return None
    scaling = {"scale": part(weight), "bias": bias}
    match m:
        case nn.Linear():
            return unit("dense", {"kernel": part(weight, _TRANSPOSE), "bias": bias})
        case (
            nn.Conv1d()
            | nn.Conv2d()
            | nn.Conv3d()
            | nn.ConvTranspose1d()
            | nn.ConvTranspose2d()
            | nn.ConvTranspose3d()
        ):
            kernel = part(weight, ("transpose", (*range(2, weight.ndim), 1, 0)))
            geometry = {"stride": m.stride, "dilation": m.dilation, "window": m.kernel_size}
            padding = f"{m.padding}" + f" by {m.padding_mode}" * (m.padding_mode != "zeros")
            return unit(
                "transposed" if m.transposed else "conv",
                {"kernel": kernel, "bias": bias},
                geometry=geometry | {"padding": padding},
                axis=1,
            )
        case nn.InstanceNorm1d() | nn.InstanceNorm2d() | nn.InstanceNorm3d() if (
            not m.track_running_stats
        ):
            settings = {"epsilon": m.eps, "groups": m.num_features}
            return unit("group_norm", scaling, settings=settings, axis=1)
        case _ if isinstance(m, _BATCH_NORMS):
            running = {"mean": part(m.running_mean), "variance": part(m.running_var)}
            settings = {"epsilon": m.eps, "mode": m.training, "momentum": m.momentum or 0}
            return unit("batch_norm", scaling | running, settings=settings, axis=1)
        case nn.GroupNorm():
            settings = {"epsilon": m.eps, "groups": m.num_groups}
            return unit("group_norm", scaling, settings=settings, axis=1)
        case nn.LayerNorm():
            return unit("layer_norm", scaling, settings={"epsilon": m.eps})
        case nn.RMSNorm():
            return unit("rms_norm", scaling, settings={"epsilon": m.eps or 2**-23})
        case nn.PReLU():
            return unit("prelu", {"slope": part(weight)}, axis=1)
        case nn.Embedding():
            caveat = "torch never updates the row of its padding_idx, and Keras has no such row"
            return unit(
                "embedding",
                {"table": part(weight)},
                settings={"max_norm": m.max_norm},
                caveat=caveat * (m.padding_idx is not None),
            )
    return None


def _attention(m: nn.MultiheadAttention, part: Parts, unit: Callable[..., Unit]) -> Unit:
    parts = {}
    for number, name in enumerate(("query", "key", "value")):
        third: Move = ("blocks", (3, number))
        parts[f"{name} kernel"] = part(m.in_proj_weight, third, _TRANSPOSE) or part(
            getattr(m, f"{name[0]}_proj_weight"), _TRANSPOSE
        )
        parts[f"{name} bias"] = part(m.in_proj_bias, third)
    parts["output kernel"] = part(m.out_proj.weight, _TRANSPOSE)
    parts["output bias"] = part(m.out_proj.bias)
    return unit("attention", parts, settings={"heads": m.num_heads})


def _recurrent(
    m: nn.RNNBase | nn.RNNCellBase, part: Parts, unit: Callable[..., Unit], names: Mapping[int, str]
) -> list[Unit]:
    kind = {4: "lstm", 3: "gru"}.get(len(next(m.parameters())) // m.hidden_size, "rnn")
    gates = (_GRU_GATES,) * (kind == "gru")
    places = [(0, "")]
    if isinstance(m, nn.RNNBase):
        ways = ("", "_reverse")[: 1 + m.bidirectional]
        places = [(stage, f"_l{stage}{way}") for stage in range(m.num_layers) for way in ways]
    units = []
    for number, (stage, suffix) in enumerate(places):
        kernel, recurrent, bias, second = (
            getattr(m, name + suffix, None)
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        parts = {
            "kernel": part(kernel, *gates, _TRANSPOSE),
            "recurrent kernel": part(recurrent, *gates, _TRANSPOSE),
            "bias": part(bias, *gates),
        }
        settings = {
            "direction": "backwards" if "reverse" in suffix else "forwards",
            "activation": getattr(m, "nonlinearity", "tanh"),
            "gate activation": None if kind == "rnn" else "sigmoid",
            "reset_after": True,
        }
        found = unit(kind, parts, settings=settings, stage=stage, pick=None)
        if isinstance(m, nn.RNNBase):
            found.pick = _final_state(number)
        if (one := parts["bias"]) and (two := part(second, *gates)):
            if kind == "gru":
                found.parts["bias"] = Part((2, *one.shape), one.pieces + two.pieces)
            else:
                found.extras = (names[id(second)],)
        units.append(found)
    return units


def _final_state(number: int) -> Callable[[Any], Any]:
    """Each stage and direction has one, while only the last stage's sequence is returned."""
    return lambda result: (result[1][0] if isinstance(result[1], tuple) else result[1])[number]
