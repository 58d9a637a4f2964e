"""Finds the step at which two ports, given the same weights, first compute different values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suite.contract.code_model import Mismatch, Tensor
from suite.models.inspect import operations
from suite.models.inspect.graph import (
    REARRANGING,
    RECURRENT,
    Step,
    Trace,
    Unit,
    Unpaired,
    both,
    distance,
)

#: In float64. A constant that one port rounds to float32 gives 3e-8, and GELU's variants 1e-4.
TOLERANCE = 1e-6
_NOISE = 1e-9
Pairs = Sequence[tuple[Unit, Unit]]


@dataclass(frozen=True)
class Checkpoint:
    """Two places that must hold the same values."""

    #: How many pairs come before it.
    position: int
    distance: float
    #: The steps that end there in each port, or else the pair whose outputs they are.
    roots: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    pair: tuple[Unit, Unit] | None = None


def at_inputs(ours: Trace, theirs: Trace, position: int, a: Unit, b: Unit) -> Checkpoint:
    distances = np.array(
        [
            [ours.steps[i].sketch.distance(theirs.steps[j].sketch) for j in b.inputs]
            for i in a.inputs
        ]
    )
    worst = max(distances.min(0).max(), distances.min(1).max())
    return Checkpoint(position, worst, roots=(a.inputs, b.inputs))


def at_pairs(ours: Trace, theirs: Trace, pairs: Pairs, unpaired: set[str]) -> list[Checkpoint]:
    """Values that depend on an `unpaired` Keras unit cannot be compared."""
    found = []
    for position, (a, b) in enumerate(pairs):
        if a.inputs and b.inputs and not b.upstream & unpaired:
            found.append(at_inputs(ours, theirs, position, a, b))
        if a.output and b.output and not b.upstream & unpaired:
            found.append(Checkpoint(position + 1, a.output.distance(b.output), pair=(a, b)))
    return found


def at_logits(ours: Trace, theirs: Trace, position: int) -> Checkpoint:
    def root(trace: Trace) -> tuple[int, ...]:
        last = trace.steps[trace.last]
        return last.inputs if last.op == "log_softmax" else (trace.last,)

    return Checkpoint(
        position, distance(ours.centred, theirs.centred), roots=(root(ours), root(theirs))
    )


def first_failing(checkpoints: Sequence[Checkpoint]) -> Checkpoint | None:
    """A small difference grows on its way, so this is the sharpest rise up to the first failure."""
    level, rises = _NOISE, []
    for checkpoint in checkpoints:
        rises.append((checkpoint.distance / level, checkpoint))
        if not checkpoint.distance <= TOLERANCE:
            return max(rises, key=lambda rise: math.inf if math.isnan(rise[0]) else rise[0])[1]
        level = max(level, checkpoint.distance)
    return None


def explain(
    ours: Trace, theirs: Trace, pairs: Pairs, at: Checkpoint, doubtful: set[str]
) -> Mismatch | Unpaired:
    """`doubtful` holds the bare parameters that may have been carried over wrongly."""
    if at.pair:
        layer, text = at.pair[0].label.name, _in_layer(ours, theirs, *at.pair)
    else:
        assert at.roots
        here, there = _strays(ours, theirs, pairs, at.roots)
        calls = {ours.steps[number].call for number in here[:1]}
        for unit, other in pairs:
            if unit.key in doubtful and unit.step in here and ours.steps[unit.step].call in calls:
                why = f"{both(unit, other)} give different results in every order of their values"
                return Unpaired(unit.label.name, why)
        steps = [ours.steps[n] for n in here], [theirs.steps[n] for n in there]
        weighted = [(a, b) for a, b in pairs if a.kind != "bare" and here[:1] == [a.step]]
        if weighted:
            layer, text = weighted[0][0].label.name, _in_layer(ours, theirs, *weighted[0])
        elif here or there:
            layer, text = operations.explain(*steps, ours, theirs)
        else:
            layer, text = _rearranged(ours, theirs, at.roots)
    error = at.distance if math.isfinite(at.distance) else 1.0
    return Mismatch("output", layer, text, max(error, 2 * TOLERANCE), TOLERANCE)


def _strays(
    ours: Trace, theirs: Trace, pairs: Pairs, roots: Sequence[Sequence[int]]
) -> list[list[int]]:
    """In each port, the last steps before `roots` whose values the other port has nowhere.

    Going backwards skips what the ports merely write differently, such as a GELU by hand.
    """
    traces = ours, theirs
    regions = [trace.between_units(ends) for trace, ends in zip(traces, roots, strict=True)]
    sketches = [[t.steps[n].sketch for n in ns] for t, ns in zip(traces, regions, strict=True)]
    apart = max(ours.steps[i].sketch.distance(theirs.steps[roots[1][0]].sketch) for i in roots[0])
    limit, found = max(min(apart / 100, TOLERANCE), 1e-12), []
    for side, trace in enumerate(traces):
        agreed = {0, *(pair[side].step for pair in pairs if pair[0].output and pair[1].output)}
        strays, waiting = set(), list(roots[side])
        while waiting:
            step = trace.steps[number := waiting.pop()]
            known = any(step.sketch.distance(other) <= limit for other in sketches[1 - side])
            if not known and number not in agreed and number not in strays:
                strays.add(number)
                waiting += step.inputs if step.op else ()
        found.append(sorted(strays))
    return found


def _in_layer(ours: Trace, theirs: Trace, a: Unit, b: Unit) -> str:
    where = both(a, b)
    for name in ("window", "stride", "dilation"):
        if (here := a.geometry.get(name)) != (there := b.geometry.get(name, here)):
            return f"{where} differ in their {name}: {both(here, there)}"
    if a.features is not None and b.features is not None and _apart(a.features, b.features):
        if not _apart(np.sort(a.features), np.sort(b.features)):
            return _rearranged(ours, theirs, (a.inputs, b.inputs))[1]
        return f"{where} work along different axes of their input"
    if a.geometry and b.geometry:
        advice = ""
        if b.geometry["padding"] == "same" and a.kind == "conv":
            advice = (
                '. With a stride or an even window, Keras\' "same" pads one side more: use '
                'ZeroPadding2D and "valid"'
            )
        elif b.geometry["padding"] == "same":
            advice = (
                '. With an odd number of rows to cut, Keras\' "same" cuts the extra one at the end '
                'and torch at the start: use "valid" and Cropping2D'
            )
        paddings = both(a.geometry["padding"], b.geometry["padding"])
        return f"{where} differ in their padding: {paddings}{advice}"
    if a.kind == "attention":
        return f"{where} attend differently: a mask, or which axis is the sequence (batch_first)"
    if a.kind in RECURRENT:
        return (
            f"{where} read different sequences: a mask, a first state, a step between two such "
            "layers, or which axis is the sequence (batch_first)"
        )
    return f"{where} give different outputs from the same values, so those are in another order"


def _apart(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return distance(ours, theirs) > TOLERANCE


def _rearranged(ours: Trace, theirs: Trace, roots: Sequence[Sequence[int]]) -> tuple[str, str]:
    def last(trace: Trace, ends: Sequence[int]) -> Step:
        steps = [trace.steps[number] for number in trace.between_units(ends)]
        return ([step for step in steps if step.op in REARRANGING] or steps)[-1]

    here, there = last(ours, roots[0]), last(theirs, roots[1])
    return here.label.name, f"{both(here, there)} leave the same values in different orders"


def compare_gradients(
    ours: Trace, theirs: Trace, pairs: Pairs, tensors: Sequence[Tensor]
) -> Mismatch | None:
    """Gradients flow backwards, so the last pair that differs is the one beside the cause."""
    by_name = {tensor.name: tensor for tensor in tensors}
    largest = max((np.linalg.norm(g.ravel()) for g in ours.gradients.values()), default=0)
    for a, b in reversed(pairs):
        for role, part in b.parts.items() if not a.caveat and a.trainable else ():
            tensor = by_name[part.pieces[0].origin]
            names = {piece.origin.removeprefix("torch:") for piece in tensor.pieces}
            here, there = np.zeros(tensor.shape), np.zeros(tensor.shape)
            if names <= ours.gradients.keys():
                here = tensor.assemble(lambda name: ours.gradients[name.removeprefix("torch:")])
            there = theirs.gradients.get(tensor.name, there)
            # A bias before BatchNorm has no gradient but rounding.
            size = max(np.linalg.norm(here.ravel()), 1e-6 * largest) or 1
            if (
                not (error := float(np.linalg.norm((here - there).ravel()) / size))
                <= 10 * TOLERANCE
            ):
                text = f"{both(a, b)} get different gradients for their {role}{_stop(ours, theirs)}"
                return Mismatch("gradient", a.label.name, text, min(error, 1e9), 10 * TOLERANCE)
    return None


def _stop(ours: Trace, theirs: Trace) -> str:
    stops = [[step for step in t.steps if step.op in ("detach", "data")] for t in (ours, theirs)]
    if bool(stops[0]) == bool(stops[1]):
        return ""
    return f": {(stops[0] or stops[1])[-1]} stops them in {'torch' if stops[0] else 'Keras'} alone"
