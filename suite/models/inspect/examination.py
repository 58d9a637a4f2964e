"""Examines one model: whether it fits the data, how it draws random numbers, what a step costs."""

import contextlib
import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch

from suite.contract import Batch, Dataset
from suite.contract.code_model import Mismatch, WeightOrigin, WeightPiece, WeightTensor
from suite.contract.layers import describe
from suite.contract.network import Randomness
from suite.errors import BadInput, describe_error
from suite.models.code.signature import ReturnsLoss
from suite.models.inspect.graph import Trace
from suite.models.inspect.outputs import check_outputs, ensure_logits
from suite.models.inspect.port import Port
from suite.models.inspect.python_state import python_numbers
from suite.models.inspect.tracing import as_numpy
from suite.models.inspect.weight_transfer import find_origins
from suite.text import abridged


@dataclass(frozen=True)
class ExaminedModel:
    port: Port
    #: A training step in the model's own types, without randomness.
    trace: Trace
    origins: dict[str, WeightOrigin]
    notices: list[str]
    #: The name of a number in Python that each step changes, if there is one.
    counter: str | None = None


def examine(port: Port, data: Dataset, batch: Batch[np.ndarray]) -> ExaminedModel:
    """Also stores in `port.code` what workers need to know about the model."""
    port.task, source = data.task, port.code.source
    _check_embeddings(port, data)
    try:
        port.materialize(batch)
        initial = {name: as_numpy(t).astype(np.float32) for name, t in port.tensors().items()}
        if not (source.loss or source.inference) and port.has_further_loss(batch):
            raise ReturnsLoss
        first = port.trace(batch)
    except (BadInput, ReturnsLoss):
        raise
    except Exception as error:
        flags = ", --image-size or --channels" if data.inputs == "images" else " or --inputs"
        advice = _suggest_image_flags(port, data) or f"Change the model{flags}."
        raise BadInput(
            f"{source} fails on samples of {describe(data.shape)}: "
            f"{describe_error(error)}. {advice}"
        ) from None
    # A buffer that the pass has rebuilt in another shape is a cache, and no weight.
    shapes = {name: tensor.shape for name, tensor in port.tensors().items()}
    initial = {name: own for name, own in initial.items() if shapes.get(name) == own.shape}
    notices = check_outputs(port, first, batch.size) + ensure_logits(port, first) + port.notices()
    port.update_code(random_layers=frozenset(draw.label.place for draw in first.draws))
    numbers = python_numbers(port)
    try:
        trace = _deterministic_step(port, batch)
    except Exception as error:
        raise BadInput(
            f"{source} fails in a training step: {describe_error(error)}. It must have a "
            "backward pass, and any random layer must give the same shape in inference mode."
        ) from None
    changed = (name for name, now in python_numbers(port).items() if now != numbers.get(name, now))
    counter = next(changed, None)
    origins = find_origins(port, trace, initial)
    if not source.inference:
        left_out = *port.left_out(), *_weights_without_gradient(port, trace)
        port.update_code(left_out=port.code.left_out + left_out)
    trace.gradients, paths, tensors = {}, port.file_names(), []
    for name, own in initial.items():
        fill = float(f"{own.min():.6g}") if own.size and own.min() == own.max() else None
        piece = WeightPiece(f"{port.api}:{name}")
        tensors.append(WeightTensor(name, own.shape, (piece,), paths.get(name, ""), fill))
    port.update_code(tensors=tuple(tensors))
    if port.code.random_layers:
        port.set_test_weights(port.code.tensors, origins)
        port.update_code(randomness=_measure_randomness(port, batch))
    return ExaminedModel(port, trace, origins, notices, counter)


def _weights_without_gradient(port: Port, trace: Trace) -> list[str]:
    """Names the weights that are not frozen, and that the loss does not reach."""
    sizes = {name: t.numel() for name, t in port.parameters().items() if t.requires_grad}
    if not (idle := [name for name in sizes if name not in trace.gradients]):
        return []
    counts = f"{sum(sizes[name] for name in idle):,} of {sum(sizes.values()):,}"
    names = abridged(idle)
    return [f"the training of {counts} weights, which get no gradient from the loss ({names})"]


def _check_embeddings(port: Port, data: Dataset) -> None:
    """Refuses an input embedding that does not fit the data."""
    if not any(label.type == "Embedding" for label, _ in port.layers()):
        return
    embeddings = []
    for dtype in (data.sample_type, "int64"):
        # Zeros are used because an id that is out of range raises an error that names no cause.
        with contextlib.suppress(Exception):
            embeddings = port.trace_zeros(data, data.shape, dtype).input_embeddings()
            break
    for embedding in embeddings:
        start = f"{port.code.source} starts with an embedding, {embedding.label}"
        if data.inputs != "tokens":
            raise BadInput(
                f"{start}, and {data.name} is not read as token ids. Give whole numbers from 0 up, "
                "as (N, steps), with --inputs tokens."
            )
        if len(embeddings) == 1 and (rows := embedding.main.shape[0]) < data.vocabulary:
            raise BadInput(
                f"{start}, of {rows:,} rows, and the data has ids up to {data.vocabulary - 1:,}. "
                f"Give it {data.vocabulary:,} rows."
            )


def _suggest_image_flags(port: Port, data: Dataset) -> str | None:
    """Tries the usual image sizes and channels, and names the flags for the first that works."""
    if len(data.shape) != 3:
        return None
    height, width, own_channels = data.shape
    sizes = [
        None,
        *filter(None, port.declared_shape(())[:1]),
        28,
        32,
        48,
        64,
        96,
        128,
        224,
        256,
        299,
    ]
    for size, channels in itertools.product(sizes, dict.fromkeys((own_channels, 3, 1))):
        with contextlib.suppress(Exception):
            port.trace_zeros(data, (size or height, size or width, channels), "float32")
            flags = f" --image-size {size}" if size else ""
            if channels != own_channels:
                flags += f" --channels {channels}"
            return f"Add{flags}." if flags else None
    return None


def _deterministic_step(port: Port, batch: Batch[np.ndarray]) -> Trace:
    """Switches off the randomness of more and more layers, until a training step draws nothing."""
    # oneDNN's fused LSTM would hide its matrix products.
    has_lstm = any("LSTM" in kind.__name__ for _, m in port.layers() for kind in type(m).__mro__)
    while True:
        with torch.backends.mkldnn.flags(enabled=not has_lstm, allow_tf32=None):
            trace = port.trace(batch, backward=True, deterministic=True)
        places, code = {draw.label.place for draw in trace.draws}, port.code
        if not places:
            return trace
        if places <= code.always_random_layers:
            label = trace.draws[0].label
            text = (
                f"{label} draws random numbers even in inference mode, and they cannot be switched "
                "off, so its updates cannot be compared. Make it draw only while training"
            )
            port.update_code(mismatch=Mismatch("randomness", label.name, text))
            return trace
        despite_inference_mode = code.always_random_layers | (places & code.random_layers)
        port.update_code(
            random_layers=code.random_layers | places, always_random_layers=despite_inference_mode
        )


def _measure_randomness(port: Port, batch: Batch[np.ndarray]) -> Randomness:
    """Counts the numbers drawn for each sample and each batch, and sees if they change the loss."""
    trace = port.trace(batch, backward=True)
    one_more = port.trace(batch.take([*range(batch.size), 0]), backward=True)
    passes = trace, port.trace(batch), port.trace(batch)
    losses = [port.task.loss_and_gradient(each.output, batch.y)[0] for each in passes]
    varies = not any(math.isclose(*two, rel_tol=1e-5) for two in itertools.combinations(losses, 2))
    per_sample = one_more.random_numbers - trace.random_numbers
    counts = per_sample, trace.random_numbers - per_sample * batch.size
    return Randomness(None if trace.may_branch or min(counts) < 0 else counts, varies)
