"""Finds the step at which two ports, given the same weights, first compute different values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from suite.contract.code_model import GRADIENT, Mismatch, WeightTensor
from suite.models.inspect import graph, op_differences
from suite.models.inspect.graph import Step, Trace, WeightGroup, distance
from suite.models.inspect.pairing import Pairing, Unpaired, both

#: For float64 values. A constant that one port rounds to float32 gives 3e-8, GELU's variants 1e-4.
TOLERANCE = 1e-6
_GRADIENT_TOLERANCE = 10 * TOLERANCE
_NOISE = 1e-9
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


def check_inputs(pairing: Pairing, position: int, a: WeightGroup, b: WeightGroup) -> ValueCheck:
    """Compares each input of either group with the nearest input of the other."""
    a_sums = [pairing.torch.steps[number].checksum for number in a.inputs]
    b_sums = [pairing.keras.steps[number].checksum for number in b.inputs]
    distances = np.array([[one.distance(other) for other in b_sums] for one in a_sums])
    worst = max(distances.min(0).max(), distances.min(1).max())
    return ValueCheck(position, worst, (a.inputs, b.inputs))


def check_pairs(pairing: Pairing) -> list[ValueCheck]:
    checks, unpaired = [], {group.key for group in pairing.leftover}
    for position, (a, b) in enumerate(pairing.pairs):
        if b.upstream & unpaired:
            continue  # Its values depend on weights that torch does not share.
        if a.inputs and b.inputs:
            checks.append(check_inputs(pairing, position, a, b))
        if a.output and b.output:
            checks.append(ValueCheck(position + 1, a.output.distance(b.output), pair=(a, b)))
    return checks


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

    if failed.pair:
        return mismatch(failed.pair[0].label.name, _explain_pair(pairing, *failed.pair))
    in_torch, in_keras = _unmatched_steps(pairing, failed.ends)
    steps, ambiguous = pairing.torch.steps, {each.key for each in pairing.ambiguities}
    for a, b in pairing.pairs:
        # A bare parameter may have got the wrong partner or the wrong order of axes.
        doubtful = a.bare and (a.key in ambiguous or pairing.moves[a.key])
        if doubtful and a.step in in_torch and steps[a.step].call == steps[in_torch[0]].call:
            why = f"{both(a, b)} give different results in every order of their values"
            return Unpaired(a.label.name, why)
    for a, b in pairing.pairs:
        if not a.bare and in_torch[:1] == [a.step]:
            return mismatch(a.label.name, _explain_pair(pairing, a, b))
    if in_torch or in_keras:
        return mismatch(*op_differences.explain(pairing, (in_torch, in_keras)))
    return mismatch(*_explain_order(pairing, failed.ends))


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
    return unmatched


def _explain_pair(pairing: Pairing, a: WeightGroup, b: WeightGroup) -> str:
    """Says why two paired layers give different outputs."""
    where = both(a, b)
    for name in ("window", "stride", "dilation"):
        if (value := a.geometry.get(name)) != (other := b.geometry.get(name, value)):
            return f"{where} differ in their {name}: {both(value, other)}"
    x, y = a.features, b.features
    if x is not None and y is not None and distance(x, y) > TOLERANCE:
        if distance(np.sort(x), np.sort(y)) > TOLERANCE:
            return f"{where} work along different axes of their input"
        return _explain_order(pairing, (a.inputs, b.inputs))[1]
    if a.geometry and b.geometry:
        advice = ""
        if b.geometry["padding"] == "same" and a.kind == graph.CONV:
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
    if a.kind == graph.ATTENTION:
        return f"{where} attend differently: a mask, or which axis is the sequence (batch_first)"
    if a.kind in graph.RECURRENT:
        return (
            f"{where} read different sequences: a mask, a first state, a step between two such "
            "layers, or which axis is the sequence (batch_first)"
        )
    return f"{where} give different outputs from the same values, so those are in another order"


def _explain_order(pairing: Pairing, ends: Ends) -> tuple[str, str]:
    """Returns the layer to blame and the cause, where the same values are in different orders."""

    def last_rearranging(trace: Trace, own_ends: Sequence[int]) -> Step:
        steps = [trace.steps[number] for number in trace.walk_back(own_ends)]
        return ([step for step in steps if step.op in graph.REARRANGING] or steps)[-1]

    a, b = map(last_rearranging, pairing.traces, ends)
    return a.label.name, f"{both(a, b)} leave the same values in different orders"


def compare_gradients(pairing: Pairing, keras_tensors: Sequence[WeightTensor]) -> Mismatch | None:
    """Blames the last pair that differs. Gradients flow backwards, so it is nearest the cause."""
    tensors = {tensor.name: tensor for tensor in keras_tensors}
    owners = {
        weight.pieces[0].origin: (a, b, role)
        for a, b in reversed(pairing.pairs)
        if a.trainable and not a.caveat
        for role, weight in b.weights.items()
    }
    for tensor, error, tolerance in gradient_errors(*pairing.traces, [tensors[n] for n in owners]):
        a, b, role = owners[tensor.name]
        text = f"{both(a, b)} get different gradients for their {role}{_detach(pairing)}"
        return Mismatch(GRADIENT, a.label.name, text, error, tolerance)
    return None


def gradient_errors(
    torch: Trace, keras: Trace, tensors: Sequence[WeightTensor]
) -> Iterator[tuple[WeightTensor, float, float]]:
    """Yields each Keras tensor whose gradient is not torch's, with the error and its tolerance."""
    gradients = {f"torch:{name}": values for name, values in torch.gradients.items()}
    largest = max((np.linalg.norm(values.ravel()) for values in gradients.values()), default=0)
    for tensor in tensors:
        expected = zeros = np.zeros(tensor.shape, np.float32)
        if all(piece.origin in gradients for piece in tensor.pieces):
            expected = tensor.assemble(gradients.__getitem__)
        actual = keras.gradients.get(tensor.name, zeros)
        # A bias before BatchNorm has no gradient but rounding.
        size = max(np.linalg.norm(expected.ravel()), 1e-6 * largest) or 1
        error = float(np.linalg.norm((expected - actual).ravel()) / size)
        if not error <= _GRADIENT_TOLERANCE:
            yield tensor, min(error, 1e9), _GRADIENT_TOLERANCE


def _detach(pairing: Pairing) -> str:
    """Names the step that stops gradients, if only one port has such a step."""
    a, b = ([s for s in trace.steps if s.op in ("detach", "data")] for trace in pairing.traces)
    if bool(a) == bool(b):
        return ""
    return f": {(a or b)[-1]} stops them in {'torch' if a else 'Keras'} alone"
