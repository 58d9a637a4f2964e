"""Learns what one model needs: to give logits, to draw nothing, and how much work a step is."""

import contextlib
import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch

from suite.contract import Dataset
from suite.contract.code_model import Mismatch, Origin
from suite.contract.network import Randomness, describe
from suite.errors import BadInput
from suite.models.code.loading import describe as describe_error
from suite.models.inspect.graph import Trace
from suite.models.inspect.outputs import check_outputs, leave_out_probabilities
from suite.models.inspect.port import Port
from suite.models.inspect.tracing import as_array
from suite.models.inspect.weight_transfer import origins_of, own_tensors
from suite.models.weights import draw_tensors


@dataclass(frozen=True)
class Examined:
    port: Port
    #: A training step in the model's own types, without randomness.
    step: Trace
    origins: dict[str, Origin]
    notices: list[str]


def examine(port: Port, data: Dataset, x: np.ndarray, y: np.ndarray) -> Examined:
    """What it finds for workers goes into `port.code`."""
    port.task = data.task
    _check_embeddings(port, data)
    try:
        port.materialize(data.shape, data.sample_type)
        initial = {name: as_array(t).astype(np.float32) for name, t in port.tensors().items()}
        first = port.trace(x, silent=False)
    except BadInput:
        raise
    except Exception as error:
        flags = ", --image-size or --channels" if data.inputs == "images" else " or --inputs"
        advice = _mending_flags(port, data) or f"Change the model{flags}."
        raise BadInput(
            f"{port.code.source} fails on samples of {describe(data.shape)}: "
            f"{describe_error(error)}. {advice}"
        ) from None
    notices = [*check_outputs(port, first, data, len(x)), *leave_out_probabilities(port, first)]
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


def _check_embeddings(port: Port, data: Dataset) -> None:
    """On zeros, since an id that is out of range raises an error that names no cause."""
    if not any(label.type == "Embedding" for label in port.labels()):
        return
    zeros = np.zeros((2, *data.shape), data.sample_type)
    for x in (zeros, zeros.astype(np.int64)):
        with contextlib.suppress(Exception):
            embeddings = port.trace(x, silent=False).first_embeddings()
            break
    else:
        return
    for unit in embeddings:
        start = f"{port.code.source} starts with an embedding, {unit.label}"
        if data.inputs != "tokens":
            raise BadInput(
                f"{start}, and {data.name} is not read as token ids. Give whole numbers from 0 up, "
                "as (N, steps), with --inputs tokens."
            )
        if len(embeddings) == 1 and (rows := unit.main.shape[0]) < data.vocabulary:
            raise BadInput(
                f"{start}, of {rows:,} rows, and the data has ids up to {data.vocabulary - 1:,}. "
                f"Give it {data.vocabulary:,} rows."
            )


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
    larger = port.trace(np.concatenate([x, x[:1]]), np.concatenate([y, y[:1]]), silent=False)
    passes = [step, *(port.trace(x, silent=False) for _ in range(2))]
    losses = [port.task.loss_and_slope(each.output, y)[0] for each in passes]
    shows = not any(math.isclose(*two, rel_tol=1e-5) for two in itertools.combinations(losses, 2))
    per_sample = larger.drawn - step.drawn
    draws = per_sample, step.drawn - per_sample * len(x)
    return Randomness(None if step.may_branch or min(draws) < 0 else draws, shows)
