"""Says where each tensor's initial values come from, and carries torch's into the Keras port."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from suite.contract import Weights
from suite.contract.code_model import WeightOrigin, WeightPiece, WeightTensor
from suite.models.inspect import graph
from suite.models.inspect.graph import Trace, WeightGroup, distance
from suite.models.inspect.pairing import Pairing
from suite.models.inspect.port import Port
from suite.models.weights import fans_of

#: The roles whose first axis follows the order of the input's features.
_BY_FEATURE = ("kernel", "scale", "mean", "variance", "slope")
_NEVER_AFTER_FLATTEN = (graph.CONV, graph.TRANSPOSED, graph.ATTENTION, graph.EMBEDDING)


def find_origins(port: Port, trace: Trace, initial: Weights) -> dict[str, WeightOrigin]:
    """`initial` has the model's own values. Two biases become one, as in Keras."""
    roles: dict[str, tuple[str, int]] = {}
    for group in trace.groups.values():
        if group.bare or group.kind == graph.EMBEDDING:
            continue
        for second in group.extra_biases:
            roles[second] = "zero", 0
            initial[group.weights["bias"].pieces[0].origin] += initial[second]
            initial[second][...] = 0
        for role, weight in group.weights.items():
            shape = weight.shape
            if group.kind == graph.ATTENTION and "kernel" in role:  # Keras gives the heads an axis.
                shape = (math.isqrt(weight.size),) * 2
            roles |= {piece.origin: (role.split()[-1], fans_of(shape)) for piece in weight.pieces}
    origins, tensors = {}, port.tensors()
    for name, own in initial.items():
        unknown = "parameter" if tensors[name].requires_grad else "constant"
        role, fans = roles.get(name, (unknown, 0))
        origins[f"{port.api}:{name}"] = WeightOrigin(role, own.shape, fans, own)
    return origins


def transfer(
    tensors: tuple[WeightTensor, ...], pairing: Pairing, flattened: Mapping[str, int]
) -> tuple[WeightTensor, ...]:
    """Returns Keras' `tensors`, with the paired ones now cut from torch's.

    `flattened` has the results of `flattened_channels`, by torch's key.
    """
    pieces: dict[str, tuple[WeightPiece, ...]] = {}
    for a, b in pairing.pairs:
        for role, weight in a.weights.items():
            if role not in b.weights or b.weights[role].size != weight.size:
                continue
            moves = pairing.moves[a.key]
            by_feature = role in _BY_FEATURE or (role == "bias" and "kernel" not in a.weights)
            if a.key in flattened and by_feature and weight.size > 1:
                assert a.features is not None
                shape = (flattened[a.key], len(a.features) // flattened[a.key], -1)
                moves = (("reshape", shape), ("transpose", (1, 0, 2)))
            pieces[b.weights[role].pieces[0].origin] = tuple(
                WeightPiece(f"torch:{piece.origin}", piece.moves + moves) for piece in weight.pieces
            )
    return tuple(replace(t, pieces=pieces.get(t.name, t.pieces)) for t in tensors)


def carry_back(tensors: tuple[WeightTensor, ...], origins: Mapping[str, WeightOrigin]) -> None:
    """Overwrites torch's own values, so that Keras' `tensors`, when cut from them, are its own."""
    for origin in origins.values():
        if origin.role == "zero":
            origin.array[...] = 0
    for tensor in tensors:
        values, start = origins[f"keras:{tensor.name}"].array.ravel(), 0
        for piece in tensor.pieces:
            target = origins[piece.origin].array
            places = piece.cut(np.arange(target.size).reshape(target.shape)).ravel()
            target.put(places, values[start : (start := start + len(places))])


def flattened_channels(a: WeightGroup, b: WeightGroup) -> int | None:
    """Counts the channels, if the input is an image flattened as CHW in torch and HWC in Keras.

    The input's values decide, because a port may permute before it flattens.
    """
    if a.features is None or b.features is None or a.kind in _NEVER_AFTER_FLATTEN:
        return None
    count, limit = len(a.features), min(1e-2, distance(a.features, b.features) / 100)
    if not count == len(b.features) == a.main.shape[0] or limit <= 1e-8:
        return None
    for channels in (n for n in range(2, count) if count % n == 0):
        if distance(a.features.reshape(channels, -1).T.ravel(), b.features) < limit:
            return channels
    return None
