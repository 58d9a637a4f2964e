"""Compares two ports by the numbers of a training step, once it is said which weight goes where.

That is only a claim: unless it is right, the two models give different values here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from suite.contract import Batch, Weights
from suite.contract.code_model import GRADIENT, Mismatch, WeightOrigin, WeightPiece, WeightTensor
from suite.frameworks.host_random import seeded_host_generators
from suite.frameworks.patching import FIXED_DRAW
from suite.frameworks.torch.op_counter import fixed_draws
from suite.models.inspect import work_differences as work
from suite.models.inspect.examination import ExaminedModel
from suite.models.inspect.graph import Trace, distance
from suite.models.inspect.locating import TOLERANCE
from suite.models.inspect.pairing import Pairing, Unpaired, both
from suite.models.inspect.port import Port
from suite.models.inspect.predictions import compare_predictions
from suite.models.inspect.tracing import as_numpy
from suite.models.weights import draw_tensors

_GRADIENT_TOLERANCE = 10 * TOLERANCE

#: For each layer of the port, the pieces of torch's tensors that make each of its weights.
LayerWeights = Mapping[str, Sequence[Sequence[WeightPiece]]]


@dataclass(frozen=True)
class Outcome:
    #: None if the ports are the same, `Unpaired` if they are comparable, and else the difference.
    finding: Mismatch | Unpaired | None
    #: The Keras model's tensors, cut from torch's wherever they were paired.
    tensors: tuple[WeightTensor, ...]
    #: The name, error and tolerance of each measure in which the ports agree.
    agreements: tuple[tuple[str, float, float], ...] = ()


def claimed_tensors(port: Any, claimed: LayerWeights) -> tuple[WeightTensor, ...]:
    """Returns the Keras port's tensors, cut from torch's."""
    names, pieces = port.names_by_layer(), {}
    for layer, weights in claimed.items():
        for name, weight in zip(names[layer], weights, strict=True):
            pieces[name] = tuple(replace(each, origin=f"torch:{each.origin}") for each in weight)
    return tuple(replace(tensor, pieces=pieces[tensor.name]) for tensor in port.code.tensors)


def compare_directly(
    models: Mapping[str, ExaminedModel],
    tensors: tuple[WeightTensor, ...],
    origins: Mapping[str, WeightOrigin],
    batch: Batch[Any],
) -> Outcome:
    """`tensors` are the Keras port's."""
    ports = models["torch"].port, models["keras"].port
    a = training_step(ports[0], ports[0].code.tensors, origins, batch)
    b = training_step(ports[1], tensors, origins, batch)
    error = distance(a.centred_output, b.centred_output)
    if not error <= TOLERANCE:
        differ = Mismatch("output", "", "their outputs differ", min(error, 1.0), TOLERANCE)
        return Outcome(differ, tensors)
    counted = Pairing(models["torch"].trace, models["keras"].trace)
    other = (
        _compare_running_means(_untrained(ports[0]), _untrained(ports[1]), tensors, origins)
        or work.compare_draws(Pairing(a, b))
        or work.compare_flops(counted)
        or compare_predictions(ports, tensors, origins, batch)
        or _compare_constraints(ports, tensors, origins)
    )
    # Other gradients alone may be the fault of Keras' torch backend, so the agreements stand.
    agreed = () if other else (("port_logits", error, TOLERANCE), *work.agreements(counted))
    return Outcome(_compare_gradients(a, b, tensors) or other, tensors, agreed)


def training_step(
    port: Port,
    tensors: Sequence[WeightTensor],
    origins: Mapping[str, WeightOrigin],
    batch: Batch[Any],
    checksums: bool = False,
) -> Trace:
    """Traces it in float64 with fixed noise, so that a dropout's rate and place show in values."""
    port.set_test_weights(tensors, origins)
    with fixed_draws(FIXED_DRAW), seeded_host_generators():
        trace = port.trace(batch, backward=not checksums, float64=True, checksums=checksums)
    trace.gradients = {name: g.astype(np.float32) for name, g in trace.gradients.items()}
    return trace


def _compare_constraints(
    ports: Sequence[Port], tensors: Sequence[WeightTensor], origins: Mapping[str, WeightOrigin]
) -> Mismatch | None:
    if not any(each.check == "constraint" for each in ports[1].extra_work()):
        return None
    for port, own in zip(ports, (ports[0].code.tensors, tensors), strict=True):
        drawn = draw_tensors(own, origins, 0, distinct=True)
        port.set_weights((name, 100 * values) for name, values in drawn)  # So that a limit acts.
        port.apply_constraints()
    a, b = ({name: as_numpy(t) for name, t in port.tensors().items()} for port in ports)
    for tensor in tensors:
        expected = tensor.assemble(lambda origin: a[origin.removeprefix("torch:")])
        if not (error := distance(expected, b[tensor.name])) <= 1e-4:
            text = f"{tensor.name} in Keras has a constraint that its counterpart lacks"
            return Mismatch("constraint", tensor.name, text, min(error, 1.0), 1e-4)
    return None


def agree_on(ports: Sequence[Port], origins: Mapping[str, WeightOrigin], batch: Batch[Any]) -> bool:
    """Whether two ports whose weights are paired give the same outputs in a training step."""
    try:
        a, b = (training_step(p, p.code.tensors, origins, batch, checksums=True) for p in ports)
    except Exception:
        return False
    return distance(a.centred_output, b.centred_output) <= TOLERANCE


def _untrained(port: Port) -> Weights:
    return {name: as_numpy(t) for name, t in port.tensors().items() if not t.requires_grad}


def _compare_gradients(a: Trace, b: Trace, tensors: Sequence[WeightTensor]) -> Mismatch | None:
    """Blames the last tensor that differs. Gradients flow backwards, so it is nearest the cause."""
    exempt = {f"torch:{name}" for g in a.groups.values() if g.caveat for name in g.tensor_names}
    gradients = {f"torch:{name}": values for name, values in a.gradients.items()}
    largest = max((np.linalg.norm(values.ravel()) for values in gradients.values()), default=0)
    for tensor in (each for each in reversed(tensors) if each.pieces[0].origin not in exempt):
        expected = zeros = np.zeros(tensor.shape, np.float32)
        if all(piece.origin in gradients for piece in tensor.pieces):
            expected = tensor.assemble(gradients.__getitem__)
        # A bias before BatchNorm has no gradient but rounding.
        size = max(np.linalg.norm(expected.ravel()), 1e-6 * largest) or 1
        error = np.linalg.norm((expected - b.gradients.get(tensor.name, zeros)).ravel()) / size
        if not error <= _GRADIENT_TOLERANCE:
            name = tensor.pieces[0].origin.removeprefix("torch:")
            text = f"{both(name, tensor.name)} get different gradients"
            return Mismatch(GRADIENT, name, text, min(float(error), 1e9), _GRADIENT_TOLERANCE)
    return None


def _compare_running_means(
    a: Weights, b: Weights, tensors: Sequence[WeightTensor], origins: Mapping[str, WeightOrigin]
) -> Mismatch | None:
    """The frameworks' running variances differ by design."""
    for tensor in tensors:
        if origins[tensor.pieces[0].origin].role == "mean":
            name = tensor.pieces[0].origin.removeprefix("torch:")
            expected = tensor.assemble(lambda origin: a[origin.removeprefix("torch:")])
            if not (error := distance(expected, b[tensor.name])) <= 1e-4:
                text = f"{both(name, tensor.name)} differ after a step: check the momentum"
                return Mismatch("momentum", name, text, min(error, 1.0), 1e-4)
    return None
