"""Compares a torch model with its generated Keras port, whose weights need no search for pairs.

The translator says where each weight comes from. That is only a claim: unless it is right, the two
models give different values here.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from suite.contract import Batch, Weights
from suite.contract.code_model import GRADIENT, Mismatch, WeightOrigin, WeightPiece, WeightTensor
from suite.frameworks.patching import FIXED_DRAW
from suite.frameworks.torch.op_counter import fixed_draws
from suite.models.inspect import work_differences as work
from suite.models.inspect.comparison import Outcome, design_notices
from suite.models.inspect.examination import ExaminedModel
from suite.models.inspect.graph import Trace, distance
from suite.models.inspect.pairing import Pairing, both
from suite.models.inspect.port import Port
from suite.models.inspect.predictions import compare_predictions
from suite.models.inspect.tracing import as_numpy
from suite.models.inspect.value_differences import TOLERANCE, gradient_errors

#: For each layer of the port, the pieces of torch's tensors that make each of its weights.
LayerWeights = Mapping[str, Sequence[Sequence[WeightPiece]]]


def claimed_tensors(port: Any, claimed: LayerWeights) -> tuple[WeightTensor, ...]:
    """Returns the Keras port's tensors, cut from torch's."""
    names, pieces = port.names_by_layer(), {}
    for layer, weights in claimed.items():
        for name, weight in zip(names[layer], weights, strict=True):
            pieces[name] = tuple(replace(each, origin=f"torch:{each.origin}") for each in weight)
    return tuple(replace(tensor, pieces=pieces[tensor.name]) for tensor in port.code.tensors)


def compare_directly(
    models: Mapping[str, ExaminedModel], origins: Mapping[str, WeightOrigin], batch: Batch[Any]
) -> Outcome:
    """Both take a training step in float64, with the same weights and the same noise."""
    tensors = models["keras"].port.code.tensors
    ports = models["torch"].port, models["keras"].port
    (a, a_state), (b, b_state) = (_step(port, origins, batch) for port in ports)
    error = distance(a.centred_output, b.centred_output)
    counted = Pairing(models["torch"].trace, models["keras"].trace)
    finding: Mismatch | None
    if not error <= TOLERANCE:
        finding = Mismatch("output", "", "their outputs differ", min(error, 1.0), TOLERANCE)
    else:
        finding = (
            _compare_gradients(a, b, tensors)
            or _compare_running_means(a_state, b_state, tensors, origins)
            or _compare_draws(a, b)
            or work.compare_flops(counted)
            or compare_predictions(ports, tensors, origins, batch)
        )
    notices = design_notices(models["torch"].trace.groups.values())
    flops = "port_arithmetic", work.flops_error(counted), work.FLOPS_TOLERANCE
    return Outcome(finding, tensors, (("port_logits", error, TOLERANCE), flops), notices)


def _step(
    port: Port, origins: Mapping[str, WeightOrigin], batch: Batch[Any]
) -> tuple[Trace, Weights]:
    """Returns a training step, and what that left of untrained state."""
    port.set_test_weights(port.code.tensors, origins)
    with fixed_draws(FIXED_DRAW):
        trace = port.trace(batch, backward=True, float64=True)
    trace.gradients = {name: g.astype(np.float32) for name, g in trace.gradients.items()}
    state = {name: as_numpy(t) for name, t in port.tensors().items() if not t.requires_grad}
    return trace, state


def _compare_gradients(a: Trace, b: Trace, tensors: Sequence[WeightTensor]) -> Mismatch | None:
    exempt = {f"torch:{name}" for g in a.groups.values() if g.caveat for name in g.tensor_names}
    compared = [tensor for tensor in reversed(tensors) if tensor.pieces[0].origin not in exempt]
    for tensor, error, tolerance in gradient_errors(a, b, compared):
        name = tensor.pieces[0].origin.removeprefix("torch:")
        text = f"{both(name, tensor.name)} get different gradients"
        return Mismatch(GRADIENT, name, text, error, tolerance)
    return None


def _compare_running_means(
    a: Weights, b: Weights, tensors: Sequence[WeightTensor], origins: Mapping[str, WeightOrigin]
) -> Mismatch | None:
    """The frameworks' running variances differ by design."""
    for tensor in tensors:
        if origins[tensor.pieces[0].origin].role == "mean":
            name = tensor.pieces[0].origin.removeprefix("torch:")
            if not (error := distance(a[name], b[tensor.name])) <= 1e-4:
                text = f"{both(name, tensor.name)} keep other running statistics"
                return Mismatch("momentum", name, text, min(error, 1.0), 1e-4)
    return None


def _compare_draws(a: Trace, b: Trace) -> Mismatch | None:
    """A single number is no work. A model may draw one to decide whether to skip a layer."""
    counts = [
        Counter((n.count, n.normal, round(n.rate or 0, 5)) for n in numbers if n.count > 1)
        for numbers in ([draw.numbers for draw in trace.draws] for trace in (a, b))
    ]
    if counts[0] == counts[1]:
        return None
    totals = (f"{sum(count for count, _, _ in each.elements()):,}" for each in counts)
    return Mismatch("random_draws", "", f"they draw other random numbers: {both(*totals)}")
