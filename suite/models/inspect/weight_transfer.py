"""Gives each model's tensors their first values, and carries torch's over to the Keras port."""

import math
from collections.abc import Iterator, Mapping

from suite.contract import Weights
from suite.contract.code_model import Move, Origin, Piece, Tensor
from suite.models.inspect.graph import Trace, Unit, distance
from suite.models.inspect.pairing import Pairing
from suite.models.inspect.port import Port
from suite.models.weights import fans_of

#: The roles whose first axis follows the order of the input's features.
_BY_FEATURE = ("kernel", "scale", "mean", "variance", "slope")
_NEVER_FLAT = ("conv", "transposed", "attention", "embedding")


def origins_of(port: Port, trace: Trace, initial: Weights) -> dict[str, Origin]:
    """Tensors of unknown meaning keep the `initial` values that the model gave them."""
    roles: dict[str, tuple[str, int]] = {}
    for unit in trace.units.values():
        roles |= dict.fromkeys(unit.extras, ("zero", 0))
        for role, part in unit.parts.items() if unit.kind not in ("bare", "embedding") else ():
            shape = part.shape
            if unit.kind == "attention" and "kernel" in role:  # Keras gives the heads an axis.
                shape = (math.isqrt(part.size),) * 2
            roles |= {piece.origin: (role.split()[-1], fans_of(shape)) for piece in part.pieces}
    found, tensors = {}, port.tensors()
    for name, own in initial.items():
        role, fans = roles.get(
            name, ("parameter" if tensors[name].requires_grad else "constant", 0)
        )
        found[f"{port.api}:{name}"] = Origin(role, own.shape, fans, None if name in roles else own)
    return found


def own_tensors(api: str, initial: Weights) -> tuple[Tensor, ...]:
    return tuple(Tensor(name, v.shape, (Piece(f"{api}:{name}"),)) for name, v in initial.items())


def paired(ours: Trace, theirs: Trace, pairing: Pairing) -> Iterator[tuple[Unit, Unit]]:
    return ((ours.units[a], theirs.units[b]) for a, b in pairing.partners.items())


def carried(
    own: tuple[Tensor, ...], ours: Trace, theirs: Trace, pairing: Pairing, turns: Mapping[str, int]
) -> tuple[Tensor, ...]:
    """The Keras model's tensors. `turns` has the channels of what torch flattened as CHW."""
    found: dict[str, tuple[Piece, ...]] = {}
    for unit, other in paired(ours, theirs, pairing):
        for role, part in unit.parts.items():
            if role not in other.parts or other.parts[role].size != part.size:
                continue
            moves: tuple[Move, ...] = pairing.moves[unit.key]
            by_feature = role in _BY_FEATURE or (role == "bias" and "norm" in unit.kind)
            if unit.key in turns and by_feature and part.size > 1:
                assert unit.features is not None
                shape = (turns[unit.key], len(unit.features) // turns[unit.key], -1)
                moves = (("reshape", shape), ("transpose", (1, 0, 2)))
            found[other.parts[role].pieces[0].origin] = tuple(
                Piece(f"torch:{piece.origin}", piece.moves + moves) for piece in part.pieces
            )
    return tuple(Tensor(t.name, t.shape, found.get(t.name, t.pieces)) for t in own)


def find_turn(unit: Unit, other: Unit) -> int | None:
    """The channels of an image that torch flattened as CHW where Keras flattened it as HWC.

    The inputs decide, because a port may permute before it flattens.
    """
    here, there = unit.features, other.features
    if here is None or there is None or here.shape != there.shape or unit.kind in _NEVER_FLAT:
        return None
    if unit.main.shape[0] != len(here):
        return None
    limit = min(1e-2, distance(here, there) / 100)
    for channels in range(2, len(here) if limit > 1e-8 else 0):
        if (
            len(here) % channels == 0
            and distance(here.reshape(channels, -1).T.ravel(), there) < limit
        ):
            return channels
    return None
