"""Names the place at which two ports, given the same weights, first compute different values.

It says what each port has there, and leaves the cause to the reader.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from suite.contract.code_model import Mismatch
from suite.contract.layers import describe
from suite.models.inspect.graph import (
    ATTENTION,
    CASTS,
    REARRANGING,
    Step,
    Trace,
    WeightGroup,
    distance,
)
from suite.models.inspect.pairing import Pairing, Unpaired, both
from suite.text import abridged

#: For float64 values. A constant that one port rounds to float32 gives 3e-8, GELU's variants 1e-4.
TOLERANCE = 1e-6
_NOISE = 1e-9
_RESHAPING = {"flatten", "reshape", "view"}
#: The numbers of some steps in torch's trace, and of some in Keras'.
Ends = tuple[tuple[int, ...], tuple[int, ...]]


@dataclass(frozen=True)
class ValueCheck:
    """How far apart the ports are at a place where they must hold the same values."""

    #: How many pairs come before that place.
    position: int
    distance: float
    #: The values are the results of these steps, or else the outputs of this pair.
    ends: Ends = ((), ())
    pair: tuple[WeightGroup, WeightGroup] | None = None


def _check_inputs(pairing: Pairing, position: int, a: WeightGroup, b: WeightGroup) -> ValueCheck:
    """Compares each input of either group with the nearest input of the other."""
    a_sums = [pairing.torch.steps[number].checksum for number in a.inputs]
    b_sums = [pairing.keras.steps[number].checksum for number in b.inputs]
    distances = np.array([[one.distance(other) for other in b_sums] for one in a_sums])
    worst = max(distances.min(0).max(), distances.min(1).max())
    return ValueCheck(position, worst, (a.inputs, b.inputs))


def value_checks(pairing: Pairing) -> Iterator[ValueCheck]:
    unpaired = {group.key for group in pairing.leftover}
    for position, (a, b) in enumerate(pairing.pairs):
        if b.upstream & unpaired:
            continue  # Its values depend on weights that torch does not share.
        if a.inputs and b.inputs:
            yield _check_inputs(pairing, position, a, b)
        if a.output and b.output:
            yield ValueCheck(position + 1, a.output.distance(b.output), pair=(a, b))
    stuck, rivals = pairing.stuck, pairing.rivals
    if pairing.complete:
        yield check_logits(pairing)
    elif stuck and rivals and (pairing.is_even or type(explain_incomplete(pairing)) is Unpaired):
        alike = [b for b in rivals[:1] if len(stuck.inputs) == len(b.inputs) == 1]
        yield from (_check_inputs(pairing, len(pairing.partners), stuck, b) for b in alike)


def check_logits(pairing: Pairing) -> ValueCheck:
    def end(trace: Trace) -> tuple[int, ...]:
        last = trace.steps[trace.output_step]
        return last.inputs if last.op == "log_softmax" else (trace.output_step,)

    error = distance(pairing.torch.centred_output, pairing.keras.centred_output)
    return ValueCheck(len(pairing.partners), error, (end(pairing.torch), end(pairing.keras)))


def first_failing(checks: Sequence[ValueCheck]) -> ValueCheck | None:
    """A small difference grows on its way, so this returns the sharpest rise up to a failure."""
    level, rises = _NOISE, []
    for check in checks:
        rises.append((check.distance / level, check))
        if not check.distance <= TOLERANCE:
            return max(rises, key=lambda rise: math.inf if math.isnan(rise[0]) else rise[0])[1]
        level = max(level, check.distance)
    return None


def explain(pairing: Pairing, failed: ValueCheck) -> Mismatch | Unpaired:
    def mismatch(layer: str, text: str) -> Mismatch:
        error = failed.distance if math.isfinite(failed.distance) else 1.0
        return Mismatch("output", layer, text, max(error, 2 * TOLERANCE), TOLERANCE)

    ends = failed.ends
    if failed.pair:
        a, b = failed.pair
        x, y = a.features, b.features
        if differing_facts(a, b) or x is None or y is None or distance(x, y) < TOLERANCE:
            return mismatch(a.label.name, contrast(a, b))
        if distance(np.sort(x), np.sort(y)) > TOLERANCE:
            return mismatch(a.label.name, f"{both(a, b)} work along different axes of their input")
        ends = a.inputs, b.inputs
    in_torch, in_keras = _unmatched_steps(pairing, ends)
    steps, ambiguous = pairing.torch.steps, {each.key for each in pairing.ambiguities}
    for a, b in pairing.pairs:
        # A bare parameter may have got the wrong partner or the wrong order of axes.
        doubtful = a.bare and (a.key in ambiguous or pairing.moves[a.key])
        if doubtful and a.step in in_torch and steps[a.step].call == steps[in_torch[0]].call:
            why = f"{both(a, b)} give different results in every order of their values"
            return Unpaired(a.label.name, why)
    for a, b in pairing.pairs:
        if not a.bare and in_torch[:1] == [a.step]:
            return mismatch(a.label.name, contrast(a, b))
    own = _calls(pairing.torch, in_torch), _calls(pairing.keras, in_keras)
    first = max(own, key=len)[0]
    start = (pairing.torch if first in own[0] else pairing.keras).name_last(first.nearest)
    a_text, b_text = (abridged(map(_describe, each), 4) or "nothing" for each in own)
    return mismatch(first.label.name, f"after {start}, torch runs {a_text}, and Keras {b_text}")


def _calls(trace: Trace, numbers: Sequence[int]) -> list[Step]:
    """Keeps the last step of each call of a leaf layer, and every function outside those."""
    steps = [trace.steps[number] for number in numbers]
    steps = steps[:1] + [step for step in steps[1:] if step.op not in REARRANGING | CASTS]
    return [*{step.call if step.label.leaf else step: step for step in steps}.values()]


def _describe(step: Step) -> str:
    settings = (step.label.leaf and step.label.settings) or f"{step.op}({step.arguments})"
    return f"{step} [{settings}]" if step.op else str(step)


def _unmatched_steps(pairing: Pairing, ends: Ends) -> list[list[int]]:
    """Returns for each port the last steps before `ends` whose values the other port has nowhere.

    Going backwards skips what the ports merely write differently, such as a GELU by hand.
    """
    sums = [
        {number: trace.steps[number].checksum for number in trace.walk_back(ends[side])}
        for side, trace in enumerate(pairing.traces)
    ]
    apart = max(sums[0][number].distance(sums[1][ends[1][0]]) for number in ends[0])
    limit = max(min(apart / 100, TOLERANCE), 1e-12)
    unmatched = []
    for side, trace in enumerate(pairing.traces):
        own, others = sums[side], sums[1 - side].values()
        matched = {n for n in own if any(own[n].distance(other) <= limit for other in others)}
        checked = {pair[side].step for pair in pairing.pairs if pair[0].output and pair[1].output}
        unmatched.append(trace.walk_back(ends[side], stop_before={0, *matched, *checked}))
    if any(unmatched):
        return unmatched
    # The ports have the same values in different orders.
    return [
        ([n for n in own if trace.steps[n].op in REARRANGING - _RESHAPING] or [*own])[-1:]
        for trace, own in zip(pairing.traces, sums, strict=True)
    ]


def differing_facts(a: WeightGroup, b: WeightGroup, geometry: bool = True) -> list[str]:
    """Lists what both layers say of themselves, where they do not say the same."""

    def facts(group: WeightGroup) -> dict[str, object]:
        sizes = {role: group.weights.get(role) for role in a.weights | b.weights}
        return (
            {"frozen": not group.trainable}
            | ({"the shape": describe(group.signature[1]), **group.geometry} if geometry else {})
            | {f"the size of the {role}": w.size if w else 0 for role, w in sizes.items()}
            | {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in group.settings.items()}
        )

    ours, theirs = facts(a), facts(b)
    return [f"{k} is {both(v, theirs[k])}" for k, v in ours.items() if theirs.get(k, v) != v]


def contrast(a: WeightGroup, b: WeightGroup) -> str:
    if a.signature[0] != b.signature[0]:
        return f"{both(a, b)} differ in kind"
    if facts := differing_facts(a, b):
        return f"{both(a, b)} differ: {'; '.join(facts[:3])}"
    cause = "check their masks, dropout, first states and the order of their inputs' axes"
    return f"{both(a, b)} give different outputs with equal settings: {cause}"


def explain_incomplete(pairing: Pairing) -> Mismatch | Unpaired:
    """Says where pairing stopped. The ports may still be alike if layers are written by hand."""
    (torch, keras), a, rivals = pairing.traces, pairing.stuck, pairing.rivals
    left = [group for key, group in torch.groups.items() if key not in pairing.partners]
    here = [group for group in left if a and group.parents == a.parents]
    # Only the port with more layers can have one too many.
    trace, group = (torch, a) if a and len(left) >= len(pairing.leftover) else (keras, None)
    group = group or (rivals or pairing.leftover)[0]
    text = pairing.no_counterpart(trace, group, group.parents)
    if tied := sorted(pairing.other(trace).tied - trace.tied):
        text += f", which may use {tied[0]} again there"
    sizes = [sum(each.main.size for each in groups) for groups in (here, rivals)]
    divided = len(here) != len(rivals) and sizes[0] == sizes[1]
    if divided or any(each.bare or each.kind == ATTENTION for each in (group, *here, *rivals)):
        return Unpaired(group.label.name, contrast(a, rivals[0]) if a and rivals else text)
    if a and rivals and pairing.is_even:
        text = contrast(a, rivals[0])
    return Mismatch("pairing", group.label.name, text)
