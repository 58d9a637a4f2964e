"""Finds differences in the layers' settings and shapes, without a look at any values."""

import math
from typing import Any

from suite.contract.code_model import Mismatch
from suite.contract.layers import describe
from suite.models.inspect.graph import ATTENTION, DENSE, Trace, WeightGroup
from suite.models.inspect.pairing import Pairing, Unpaired, both, children


def compare_settings(a: WeightGroup, b: WeightGroup) -> Mismatch | None:
    def mismatch(check: str, text: str) -> Mismatch:
        return Mismatch(check, a.label.name, f"{both(a, b)} {text}")

    for name, value in a.settings.items():
        if not _equal(value, other := b.settings.get(name, value)):
            return mismatch(name.replace(" ", "_"), _explain_setting(name, value, other))
    for role in a.weights | b.weights:
        if role not in a.weights or role not in b.weights:
            lacking = "Keras" if role in a.weights else "torch"
            return mismatch("weights", f"differ by a missing {role} in {lacking}")
        if a.weights[role].size != b.weights[role].size:
            shapes = both(describe(a.weights[role].shape), describe(b.weights[role].shape))
            return mismatch("weights", f"differ in the shape of their {role}: {shapes}")
    if a.trainable != b.trainable:
        return mismatch("frozen", f"differ: it is frozen in {'Keras' if a.trainable else 'torch'}")
    return None


def _equal(a: object, b: object) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-3)
    return a == b


def _explain_setting(name: str, a: Any, b: Any) -> str:
    match name:
        case "momentum" if not a:
            return "keep other running statistics: Keras has nothing like torch's momentum=None"
        case "momentum":
            return (
                f"keep other running statistics: a momentum of {a:g} in torch is {1 - a:g} "
                f"in Keras, not {1 - b:g}"
            )
        case "mode":
            return (
                f"differ in mode: only in {'torch' if a else 'Keras'} does it normalise by the "
                "batch. Freezing a BatchNorm puts it in inference mode in Keras, but not in torch"
            )
        case "reset_after":
            return (
                "differ in their formula: torch applies the reset gate after the matrix product, "
                "and reset_after=False before it. Use reset_after=True"
            )
        case "max_norm":
            return "differ: torch's max_norm shortens rows in the forward pass, and Keras cannot"
    shown = (f"{value:g}" if isinstance(value, float) else value for value in (a, b))
    return f"differ in {name}: {both(*shown)}"


def explain_incomplete(pairing: Pairing) -> tuple[Mismatch | Unpaired, WeightGroup | None]:
    """Says why pairing stopped, and returns any Keras group that should get the same input as the
    torch group at which it did."""
    torch, keras = pairing.traces
    if (a := pairing.stuck) is None:
        return _without_partner(pairing, keras, pairing.leftover[0]), None
    if a.bare:
        return _without_partner(pairing, torch, a), None
    parents = pairing.keras_keys(torch, a.parents)
    known = [b for b in pairing.leftover if b.parents == parents and not b.bare]
    bare = [b for b in pairing.leftover if b.parents == parents and b.bare]
    unpaired = [group for key, group in torch.groups.items() if key not in pairing.partners]
    if known and _split_differently([g for g in unpaired if g.parents == a.parents], known):
        why = f"{both(a, known[0])} divide their weights differently"
        one_input = len(a.inputs) == len(known[0].inputs) == 1
        return Unpaired(a.label.name, why), known[0] if one_input else None
    if sum(b.main.size for b in bare) >= a.main.size:
        why = f"{a} in torch stands where Keras has {bare[0]}, whose meaning is not known"
        return Unpaired(a.label.name, why), None
    # Only the port with more layers can have one too many.
    if len(torch.groups) > len(keras.groups):
        if any(b.signature in children(torch, a) for b in known):
            return _without_partner(pairing, torch, a), None
    elif len(torch.groups) < len(keras.groups):
        for b in pairing.leftover:
            # With a shortcut, a layer too many has only some of the parents.
            if not b.bare and b.parents <= parents and a.signature in children(keras, b):
                return _without_partner(pairing, keras, b), None
    if alike := [b for b in known if b.signature[0] == a.signature[0]]:
        shapes = both(describe(a.main.shape), describe(alike[0].main.shape))
        hint = f". {a.shape_hint}" if a.shape_hint else ""
        text = f"{both(a, alike[0])} differ in the shape of their weights: {shapes}{hint}"
        return Mismatch("weights", a.label.name, text), alike[0]
    if bare:
        return _without_partner(pairing, keras, bare[0]), None
    if not known:
        return _without_partner(pairing, torch, a), None
    text = f"{both(a, known[0])} differ in kind: {a.kind} and {known[0].kind}"
    return Mismatch("pairing", a.label.name, text), None


def _split_differently(a: list[WeightGroup], b: list[WeightGroup]) -> bool:
    """Whether the same weights form other layers, like one fused QKV layer against three."""
    kinds = {group.signature[0] for group in a + b}
    sizes = [sum(group.main.size for group in groups) for groups in (a, b)]
    return kinds == {ATTENTION, DENSE} or (len(a) != len(b) and sizes[0] == sizes[1])


def _without_partner(pairing: Pairing, trace: Trace, group: WeightGroup) -> Mismatch | Unpaired:
    rival = pairing.other(trace)
    for owner in rival.groups.values():
        if owner.tensor_names[0] in rival.tied and owner.main.size == group.main.size:
            text = (
                f"{group} in {trace.framework} has weights of its own, where {rival.framework} "
                f"ties them to those of {owner}"
            )
            return Mismatch("tied_weights", group.label.name, text)
    if group.bare:
        other = rival.framework
        why = f"{group} in {trace.framework} has no counterpart of its size in {other}"
        return Unpaired(group.label.name, why)
    text = pairing.no_counterpart(trace, group, group.parents)
    return Mismatch("pairing", group.label.name, text)
