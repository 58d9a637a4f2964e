"""Learns what one model needs: to give logits, to draw nothing, and how much work a step is."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch

from suite.backends.user_functions import describe as describe_error
from suite.contract import Dataset
from suite.contract.code import Mismatch, Origin
from suite.contract.network import Randomness, describe
from suite.contract.options import API_NAMES
from suite.errors import BadInput
from suite.models.weights import draw_tensors
from suite.parity.ports.carrying import origins_of, own_tensors
from suite.parity.ports.graph import CASTS, Trace
from suite.parity.ports.port import Port
from suite.parity.ports.tracing import as_array


@dataclass(frozen=True)
class Examined:
    port: Port
    #: A training step in the model's own types, without randomness.
    step: Trace
    origins: dict[str, Origin]
    notices: list[str]


def examine(port: Port, data: Dataset, x: np.ndarray, y: np.ndarray) -> Examined:
    """What it finds for workers goes into `port.code`."""
    try:
        port.materialize(data.shape)
        initial = {name: as_array(t).astype(np.float32) for name, t in port.tensors().items()}
        first = port.trace(x, silent=False)
    except Exception as error:
        advice = _mending_flags(port, data) or "Change the model, --image-size or --channels."
        raise BadInput(
            f"{port.code.source} fails on samples of {describe(data.shape)}: "
            f"{describe_error(error)}. {advice}"
        ) from None
    notices = [*_check_output(port, first, data, len(x)), *_drop_softmax(port, first)]
    notices += port.notices()
    port.amend(drawing=frozenset(draw.label.place for draw in first.draws))
    try:
        step = _silent_step(port, x, y)
    except Exception as error:
        raise BadInput(
            f"{port.code.source} fails in a training step: {describe_error(error)}. It must have a "
            "backward pass, and any random layer must give the same shape in inference mode."
        ) from None
    origins = origins_of(port, step, initial)
    port.amend(tensors=own_tensors(port.api, initial))
    if port.code.drawing:
        port.set_weights(draw_tensors(port.code.tensors, origins, 0, distinct=True))
        port.amend(randomness=_randomness(port, x, y))
    return Examined(port, step, origins, notices)


def _check_output(port: Port, trace: Trace, data: Dataset, samples: int) -> list[str]:
    source, classes, shape = port.code.source, len(data.classes), trace.output.shape
    if not any(unit.trainable for unit in trace.units.values()):
        raise BadInput(f"{source} has no weights to train. Return a model with layers.")
    if len(shape) != 2 or shape[0] != samples or shape[1] < classes:
        raise BadInput(
            f"{source} gives {describe(shape[1:])} values for a sample, and the data has {classes} "
            f"classes. Give its last layer {classes} outputs, or give --data the data that it was "
            "made for."
        )
    surplus = f"{source.name} has {shape[1]:,} outputs for {classes:,} classes. All are trained."
    return [surplus] * (shape[1] > classes)


def _mending_flags(port: Port, data: Dataset) -> str | None:
    """Try the usual sizes and channels for one that the model takes."""
    if len(data.shape) != 3:
        return None
    declared = getattr(port.model, "input_shape", ())
    sizes = [*filter(None, declared[1:2]), 28, 32, 48, 64, 96, 128, 224, 256, 299]
    for size, channels in itertools.product([None, *sizes], dict.fromkeys((data.shape[2], 3, 1))):
        try:
            x = np.zeros((2, *((size, size) if size else data.shape[:2]), channels), "f")
            port.trace(x, silent=False)
        except Exception:
            continue
        flags = [f"--image-size {size}"] * bool(size)
        flags += [f"--channels {channels}"] * (channels != data.shape[2])
        return f"Add {' '.join(flags)}." if flags else None
    return None


def _drop_softmax(port: Port, trace: Trace) -> list[str]:
    """Left to themselves, Keras on TensorFlow would go back to the logits and the others not."""
    if trace.output.min() < 0 or not np.allclose(trace.output.sum(1), 1, atol=1e-4):
        return []
    last = trace.steps[trace.last]
    while last.op in CASTS:
        last = trace.steps[last.inputs[0]]
    place = last.label.place
    calls = {
        step.call for step in trace.steps if step.label.place == place and step.op == "softmax"
    }
    start = f"The {API_NAMES[port.api]} model ends in a softmax, in {last.label}."
    if calls == {last.call} and port.can_drop_softmax(port.backend.layers(port.model)[place]):
        port.amend(softmax=place)
        return [f"{start} It is left out, and the same loss is computed from the logits."]
    port.amend(takes_log=True)
    return [f"{start} The logarithms of its outputs serve as logits, which gives the same loss."]


def _silent_step(port: Port, x: np.ndarray, y: np.ndarray) -> Trace:
    """Holds ever more layers still, until the census finds that nothing is drawn."""
    while True:
        # oneDNN's fused LSTM would hide its matrix products.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            step = port.trace(x, y, silent=True)
        places, code = {draw.label.place for draw in step.draws}, port.code
        if not places:
            return step
        if places <= code.stubborn:
            label = step.draws[0].label
            text = (
                f"{label} draws random numbers even in inference mode, and they cannot be switched "
                "off, so its updates cannot be compared. Make it draw only while training"
            )
            port.amend(mismatch=Mismatch("randomness", label.name, text))
            return step
        port.amend(drawing=code.drawing | places, stubborn=code.stubborn | (places & code.drawing))


def _randomness(port: Port, x: np.ndarray, y: np.ndarray) -> Randomness:
    step = port.trace(x, y, silent=False)
    larger = port.trace(np.concatenate([x, x[:1]]), np.append(y, y[0]), silent=False)
    passes = [step, *(port.trace(x, silent=False) for _ in range(2))]
    losses = [
        torch.nn.functional.cross_entropy(torch.tensor(each.output), torch.tensor(y)).item()
        for each in passes
    ]
    shows = not any(math.isclose(*two, rel_tol=1e-5) for two in itertools.combinations(losses, 2))
    per_sample = larger.drawn - step.drawn
    draws = per_sample, step.drawn - per_sample * len(x)
    return Randomness(None if step.may_branch or min(draws) < 0 else draws, shows)
