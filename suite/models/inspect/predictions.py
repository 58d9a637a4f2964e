"""Compares two ports in inference mode, once they are known to agree in training."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from suite.contract import Batch
from suite.contract.code_model import Mismatch, WeightOrigin, WeightTensor
from suite.contract.options import API_NAMES
from suite.frameworks.patching import Patches
from suite.frameworks.torch.op_counter import OpCounter
from suite.models.code.signature import all_outputs
from suite.models.inspect.graph import CASTS, REARRANGING, Checksum, Trace, distance
from suite.models.inspect.locating import TOLERANCE
from suite.models.inspect.port import Port
from suite.models.inspect.to_float64 import in_float64
from suite.models.inspect.tracing import as_array

#: The check that a difference in inference mode is reported under.
PREDICTIONS = "predictions"
#: A softmax magnifies the rounding of large logits.
_PROBABILITY_TOLERANCE = 1e-3
_MOST_NAMED = 3


def compare_predictions(
    ports: Sequence[Port],
    keras_tensors: Sequence[WeightTensor],
    origins: Mapping[str, WeightOrigin],
    batch: Batch[Any],
) -> Mismatch | None:
    """`ports` are torch's and Keras', with the same test weights.

    Hand-written ones may end differently, if their logits agree. That is noted in Keras' `code`.
    """
    generated = any(port.code.source.text for port in ports)
    if ports[0].task.model_gives_loss and not generated:
        return None
    for port, tensors in zip(ports, (ports[0].code.tensors, keras_tensors), strict=True):
        held = port.tensors()  # The training steps have moved the running statistics.
        port.set_test_weights([t for t in tensors if not held[t.name].requires_grad], origins)
    (a, a_draws), (b, b_draws) = (_predict(port, batch) for port in ports)
    if a_draws != b_draws:
        more = ports[b_draws > a_draws]
        text = f"the {API_NAMES[more.api]} model draws more random numbers in inference mode"
        return Mismatch(PREDICTIONS, "", text + _random_layers(more, batch))
    if random := a_draws > 0:
        a, b = (_predict(port, batch, deterministic=True)[0] for port in ports)
    error = distance(a[0], b[0])
    if not error <= TOLERANCE:
        logits = (_predict(port, batch, random, as_logits=True)[0][0] for port in ports)
        same_logits = distance(*map(ports[0].task.centred, logits)) <= TOLERANCE
        if same_logits and (error <= _PROBABILITY_TOLERANCE or not generated):
            ports[1].update_code(compared_as_logits=not error <= _PROBABILITY_TOLERANCE)
            error = 0.0
    # Auxiliary heads give outputs in training alone, and then there are none to compare.
    if generated and len(a) == len(b):
        others = zip(a[1:], b[1:], strict=True)
        error = max([error, *(Checksum.of(x).distance(Checksum.of(y)) for x, y in others)])
    if error <= TOLERANCE:
        return None
    named = [text for port in ports if not port.code.source.text for text in _by_mode(port, batch)]
    cause = f": {'; '.join(named[:_MOST_NAMED])}" if named else ""
    text = f"the ports agree in training, and give other outputs in inference mode{cause}"
    return Mismatch(PREDICTIONS, "", text, error if error < 1 else 1.0, TOLERANCE)


def _predict(
    port: Port, batch: Batch[Any], deterministic: bool = False, as_logits: bool = False
) -> tuple[list[np.ndarray], int]:
    """Returns the outputs, and how many numbers it drew. A single one only chooses a branch."""
    as_it_is = replace(
        port.code, removed_activation=None, inverted_activation=None, returns_structure=False
    )
    with (
        torch.no_grad(),
        port.builder.adapt(port.model, port.code if as_logits else as_it_is, deterministic),
        in_float64(port.tensors().values()),
        OpCounter() as counter,
    ):
        first, *others = all_outputs(port.call(port.to_tensors(batch).x, training=False))
    outputs = [as_array(each) for each in (port.outputs(first), *others)]
    return outputs, sum(draw.count for draw in counter.draws if draw.count > 1)


def _inference_trace(port: Port, batch: Batch[Any]) -> Trace:
    call = partial(port.call, training=False)
    with Patches() as patches:
        patches.set(port, "call", lambda x, training: call(x))
        return port.trace(batch)


def _random_layers(port: Port, batch: Batch[Any]) -> str:
    labels = [*dict.fromkeys(str(draw.label) for draw in _inference_trace(port, batch).draws)]
    return f", in {' or '.join(labels[:_MOST_NAMED])}" if labels else ""


def _by_mode(port: Port, batch: Batch[Any]) -> list[str]:
    """Names the operations that the model runs in one mode alone, other than dropout."""
    training, inference = (
        Counter(
            f"{step.op}({step.arguments}) in {step.label}"
            for step in trace.steps
            if step.op and step.op not in CASTS | REARRANGING
            if "dropout" not in step.op and not step.label.type.endswith("Dropout")
        )
        for trace in (port.trace(batch), _inference_trace(port, batch))
    )
    modes = {"inference": inference - training, "training": training - inference}
    return [
        f"{API_NAMES[port.api]} runs {step} only in {mode}"
        for mode, steps in modes.items()
        for step in steps
    ]
