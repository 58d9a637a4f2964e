"""Differences that the weighted layers show by themselves, without a look at any values."""

import math
from typing import Any

from suite.contract.code_model import Mismatch
from suite.contract.network import describe
from suite.models.inspect.graph import Trace, Unit, Unpaired, both
from suite.models.inspect.pairing import Pairing, children

_KINDS = {
    "conv": "a convolution",
    "transposed": "a transposed convolution",
    "dense": "a dense layer",
    "batch_norm": "a BatchNorm",
    "layer_norm": "a LayerNorm",
    "rms_norm": "an RMSNorm",
    "group_norm": "a GroupNorm",
    "embedding": "an embedding",
    "attention": "multi-head attention",
    "prelu": "a PReLU",
    "lstm": "an LSTM",
    "gru": "a GRU",
    "rnn": "a simple RNN",
}
_SHAPE_HINTS = {
    "attention": ". torch divides the width among the heads, so key_dim must be width / num_heads",
    "prelu": ". torch has one slope, or one for each channel; Keras has one for each value, "
    "unless shared_axes says otherwise",
}


def compare_settings(ours: Unit, theirs: Unit) -> Mismatch | None:
    def found(check: str, text: str) -> Mismatch:
        return Mismatch(check, ours.label.name, f"{both(ours, theirs)} {text}")

    for name, here in ours.settings.items():
        there = theirs.settings.get(name, here)
        if not _equal(here, there):
            return found(name.replace(" ", "_"), _explain(name, here, there))
    for role in {**ours.parts, **theirs.parts}:
        if role not in ours.parts or role not in theirs.parts:
            lacking = "Keras" if role in ours.parts else "torch"
            return found("weights", f"differ by a missing {role} in {lacking}")
        if ours.parts[role].size != theirs.parts[role].size:
            shapes = (describe(unit.parts[role].shape) for unit in (ours, theirs))
            return found("weights", f"differ in the shape of their {role}: {both(*shapes)}")
    if ours.trainable != theirs.trainable:
        return found("frozen", f"differ: it is frozen in {'Keras' if ours.trainable else 'torch'}")
    return None


def _equal(here: object, there: object) -> bool:
    if isinstance(here, float) and isinstance(there, float):
        return math.isclose(here, there, rel_tol=1e-3)
    return here == there


def _explain(name: str, here: Any, there: Any) -> str:
    match name:
        case "momentum" if not here:
            return "keep other running statistics: Keras has nothing like torch's momentum=None"
        case "momentum":
            return (
                f"keep other running statistics: a momentum of {here:g} in torch is {1 - here:g} "
                f"in Keras, not {1 - there:g}"
            )
        case "mode":
            return (
                f"differ in mode: only in {'torch' if here else 'Keras'} does it normalise by the "
                "batch. Freezing a BatchNorm puts it in inference mode in Keras, but not in torch"
            )
        case "reset_after":
            return (
                "differ in their formula: torch applies the reset gate after the matrix product, "
                "and reset_after=False before it. Use reset_after=True"
            )
        case "max_norm":
            return "differ: torch's max_norm shortens rows in the forward pass, and Keras cannot"
    shown = (f"{value:g}" if isinstance(value, float) else value for value in (here, there))
    return f"differ in {name}: {both(*shown)}"


def explain_rest(
    ours: Trace, theirs: Trace, pairing: Pairing
) -> tuple[Mismatch | Unpaired, Unit | None]:
    """Why the pairing is not complete, and a Keras unit that should get the stuck one's input."""
    unit, free = pairing.stuck, pairing.free
    if unit is None:
        return _alone(free[0], "Keras", theirs), None
    here = [other for other in free if other.parents == pairing.mapped(unit.parents)]
    known = [other for other in here if other.kind != "bare"]
    siblings = [u for u in ours.units.values() if u.parents == unit.parents]
    siblings = [u for u in siblings if u.key not in pairing.partners]
    if unit.kind == "bare":
        return _alone(unit, "torch", ours), None
    if known and _only_split(siblings, known):
        why = f"{both(unit, known[0])} divide their weights differently"
        one_input = len(unit.inputs) == len(known[0].inputs) == 1
        return Unpaired(unit.label.name, why), known[0] if one_input else None
    bare = [other for other in here if other.kind == "bare"]
    if sum(other.main.size for other in bare) >= unit.main.size:
        why = f"{unit} in torch stands where Keras has {bare[0]}, whose meaning is not known"
        return Unpaired(unit.label.name, why), None
    # With as many layers in each port, the slip is in one of them rather than a layer too many.
    surplus = len(ours.units) - len(theirs.units)
    if surplus > 0 and any(children(ours, unit)[other.signature] for other in known):
        return _alone(unit, "torch", ours), None
    # With a shortcut, a layer too many has only some of the stuck one's parents.
    parents = pairing.mapped(unit.parents)
    for other in free if surplus < 0 else ():
        ready = other.kind != "bare" and other.parents <= parents
        if ready and children(theirs, other)[unit.signature]:
            return _alone(other, "Keras", theirs), None
    alike = [other for other in known if other.signature[0] == unit.signature[0]]
    if alike:
        shapes = both(describe(unit.main.shape), describe(alike[0].main.shape))
        text = f"{both(unit, alike[0])} differ in the shape of their weights: {shapes}"
        text += _SHAPE_HINTS.get(unit.kind, "")
        return Mismatch("weights", unit.label.name, text), alike[0]
    if bare:
        return _alone(bare[0], "Keras", theirs), None
    if not known:
        return _alone(unit, "torch", ours), None
    text = f"{both(unit, known[0])} differ in kind: {_KINDS[unit.kind]} and {_KINDS[known[0].kind]}"
    return Mismatch("pairing", unit.label.name, text), None


def _only_split(ours: list[Unit], theirs: list[Unit]) -> bool:
    """As when queries, keys and values come from one dense layer, from three, or from attention."""
    kinds = {unit.signature[0] for unit in ours + theirs}
    sizes = [sum(unit.main.size for unit in units) for units in (ours, theirs)]
    return kinds == {"attention", "linear"} or (len(ours) != len(theirs) and sizes[0] == sizes[1])


def _alone(unit: Unit, api: str, trace: Trace) -> Mismatch | Unpaired:
    other = "Keras" if api == "torch" else "torch"
    if unit.kind == "bare":
        why = f"{unit} in {api} has no counterpart of its size in {other}"
        return Unpaired(unit.label.name, why)
    text = f"{unit} in {api}, after {trace.latest(unit.parents)}, has no counterpart in {other}"
    return Mismatch("pairing", unit.label.name, text)
