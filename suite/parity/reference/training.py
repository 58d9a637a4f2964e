"""The brief training that parity compares, and its float64 result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from suite.contract import Batch, Network, Optimizer, Weights, Workload
from suite.contract.options import API_NAMES
from suite.models.weights import initial_weights
from suite.parity.reference.layers import Loss, NumpyModel
from suite.workers.events import Stage

PARITY_EPOCHS = 3
#: The arithmetic of a brief training that is quick, and of one that is worth waiting for.
_QUICK_FLOPS, _SLOW_FLOPS = 3e10, 4e11
#: For the float64 outputs of all layers for one batch.
_OUTPUT_BYTES = 1.2e9


class Model(Protocol):
    """Computes from `weights` as they are at each call, and keeps its running statistics there.

    `x` is a `Batch.x`.
    """

    weights: Weights

    def logits(self, x: Any) -> np.ndarray: ...

    def gradients(self, x: Any, loss: Loss) -> tuple[float, Weights]: ...

    def constrain(self) -> None:
        """Called after each update."""


@dataclass(frozen=True)
class Reference:
    logits: np.ndarray
    before: Weights
    after: Weights
    #: For each trained tensor, which of its values have a real gradient. A bias before BatchNorm
    #: has none, and Adam turns such rounding noise into full steps, which cannot be compared.
    moving: Weights
    #: The first epoch's mean over its samples.
    loss: float = math.nan


def brief_workload(workload: Workload, share: float = 1.0) -> Workload:
    """Epochs of two batches and a short one, without randomness, at a tiny learning rate.

    At a real learning rate, rounding makes two honest runs drift further apart than a fault does.
    In a very deep network it does so even at this one, and gets a `share` of it.
    """
    size = min(workload.batch_size, _affordable(workload), workload.data.samples * 2 // 5)
    parts = workload.replicas.normalised_parts
    size = max(size, min(workload.batch_size, 2 * parts))
    # BatchNorm cannot always train on a batch of one.
    samples = 2 * size + (size // 2 if size > 3 else size - 1 if size == 3 else size)
    if parts > 1:
        samples = max(samples, 2 * size + min(size, parts + 1))
    if workload.replicas and (samples - 2 * size) % workload.replicas.count == 0 and size > 3:
        samples += 1  # A last batch that does not divide.
    learning_rate = 1e-4 if workload.optimizer.name == "sgd" else 1e-5
    return replace(
        workload,
        data=workload.data.thinned(min(samples, workload.data.samples)),
        model=workload.model.without_randomness(),
        optimizer=replace(workload.optimizer, learning_rate=learning_rate * share),
        batch_size=size,
    )


def _affordable(workload: Workload) -> int:
    """The largest batch. One below 16 is a last resort: there BatchNorm magnifies rounding."""
    flops = 2.5 * PARITY_EPOCHS * max(1, workload.model.flops_per_sample)
    in_time = max(_QUICK_FLOPS / flops, min(16, _SLOW_FLOPS / flops), 4)
    in_memory = _OUTPUT_BYTES / (8 * sum(layer.values for layer in workload.model.footprints))
    return int(min(128, in_time, in_memory))


def brief_batches(brief: Workload) -> list[Batch[np.ndarray]]:
    batches, size = [], brief.step_rows
    for epoch in range(PARITY_EPOCHS):
        rows = brief.data.read_batch(brief.order(epoch))
        if brief.augmentation:
            rows = brief.augmented_batch(rows, brief.moves(epoch))
        batches += [rows.take(slice(start, start + size)) for start in range(0, rows.size, size)]
    return batches


def widen(x: np.ndarray) -> np.ndarray:
    """Token ids stay integers."""
    return x.astype(np.float64 if x.dtype.kind == "f" else x.dtype)


def probe_workload(workload: Workload, brief: Workload) -> Workload:
    """One batch for the model as it is timed, with its randomness and its real learning rate."""
    size = min(brief.batch_size, brief.data.samples)
    return replace(workload, data=brief.data.thinned(size), batch_size=size)


def float64_weights(brief: Workload) -> Weights:
    weights = initial_weights(brief.model, brief.seed, distinct=True)
    return {name: values.astype(np.float64) for name, values in weights.items()}


def train_reference(
    brief: Workload,
    api: str,
    model: Model | None = None,
    report: Callable[[Stage], None] = lambda stage: None,
    jitter: float = 0.0,
) -> Reference:
    """`api` chooses between torch's and Keras' conventions for Adam and the running variance.

    `jitter` changes each initial weight by up to that share of it.
    """
    stage = f"parity: the float64 reference for {API_NAMES[api]}"
    report(Stage(stage))
    if model is None:
        assert isinstance(brief.model, Network)
        model = NumpyModel(brief.model, float64_weights(brief), api == "torch")
    random = np.random.default_rng(0)
    for values in model.weights.values() if jitter else ():
        values[...] = (values * (1 + random.uniform(-jitter, jitter, values.shape))).astype("f4")
    before = {name: values.astype(np.float32) for name, values in model.weights.items()}
    logits = model.logits(brief.data.split("train").take(slice(brief.batch_size)).map(widen).x)
    moments = {name: np.zeros((2, *values.shape)) for name, values in before.items()}
    peaks: Weights = {}
    batches, first_loss = brief_batches(brief), 0.0
    # Contenders store float32, which visibly rounds steps this small.
    rounds = brief.optimizer.learning_rate < 1e-5
    for step, batch in enumerate(batches, 1):
        loss, gradients = _gradients(model, brief, batch)
        first_loss += loss * batch.size / brief.epoch_rows if step <= brief.steps_per_epoch else 0
        for name, gradient in gradients.items():
            peaks[name] = np.maximum(peaks.get(name, 0), np.abs(gradient), dtype=np.float32)
            _update(model.weights[name], gradient, moments[name], step, brief.optimizer, api)
            if rounds:
                model.weights[name][...] = model.weights[name].astype(np.float32)
        model.constrain()
        report(Stage(stage, step, len(batches)))
    sizes = {name: math.sqrt(np.mean(np.square(p, dtype=float))) for name, p in peaks.items()}
    floor = 1e-6 * max(sizes.values(), default=0)
    moving = {name: (p > floor / 1000) & (sizes[name] > floor) for name, p in peaks.items()}
    for name, before_it in before.items() if rounds else ():
        steps = np.linalg.norm((model.weights[name] - before_it).ravel())
        if name in moving and steps < np.linalg.norm(np.spacing(before_it).ravel()):
            moving[name] = np.zeros_like(moving[name])  # Its update is lost in that rounding.
    return Reference(logits, before, model.weights, moving, first_loss)


def _gradients(model: Model, brief: Workload, batch: Batch[np.ndarray]) -> tuple[float, Weights]:
    """Replicas that normalise their own rows take the mean of their gradients. The running
    statistics that count are those of the first replica."""
    count, losses, total = brief.replicas.normalised_parts, list[float](), dict[str, np.ndarray]()
    for rows in np.split(np.arange(batch.size), count):
        own = batch.take(rows)
        loss, found = model.gradients(own.map(widen).x, partial(brief.task.loss_and_slope, y=own.y))
        total = {name: total.get(name, 0) + values / count for name, values in found.items()}
        if not losses:
            running = {n: values.copy() for n, values in model.weights.items() if n not in found}
        losses.append(loss)
    for name, values in running.items():
        model.weights[name][...] = values
    return sum(losses) / count, total


def _update(
    weight: np.ndarray, gradient: np.ndarray, moments: np.ndarray, step: int, o: Optimizer, api: str
) -> None:
    if o.name == "sgd":
        moments[0] = o.momentum * moments[0] + gradient
        weight -= o.learning_rate * moments[0]
        return
    moments[0] += (1 - o.beta1) * (gradient - moments[0])
    moments[1] += (1 - o.beta2) * (gradient**2 - moments[1])
    correction = math.sqrt(1 - o.beta2**step)
    epsilon = o.epsilon / correction if api == "keras" else o.epsilon
    direction = moments[0] / (1 - o.beta1**step) / (np.sqrt(moments[1]) / correction + epsilon)
    weight -= o.learning_rate * (direction + o.weight_decay * weight)
