"""Defines the brief training that parity compares, and runs it in float64 as the reference."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from suite.contract import Batch, Network, Optimizer, Weights, WorkCounter, Workload
from suite.contract.optimizer_kinds import KINDS
from suite.contract.options import API_NAMES
from suite.models.weights import initial_weights
from suite.parity.reference.numpy_model import Loss, NumpyModel
from suite.parity.reference.optimizer import NumpyOptimizer, Rule
from suite.parity.reference.slopes import Slopes
from suite.workers.events import Stage

PARITY_EPOCHS = 3
#: The FLOPs that a brief training aims for, and those that it may spend to keep a batch of 16.
_QUICK_FLOPS, _SLOW_FLOPS = 3e10, 4e11
#: The memory that the float64 outputs of all layers may take for one batch.
_OUTPUT_BYTES = 1.2e9
#: The most values of one tensor that are compared.
_MOST_VALUES = 1 << 18
#: An untrained model's gradient is longer than this, so it is clipped in every update.
_CLIP_NORM = 0.02
#: The learning rate for an optimizer of which nothing is known.
_OTHER_RATE = 5e-5


class ReferenceModel(Protocol):
    """A float64 model of `Batch.x`. It reads `weights` anew at each call, and updates its
    running statistics there."""

    weights: Weights

    def logits(self, x: Any) -> np.ndarray: ...

    def gradients(self, x: Any, loss: Loss) -> tuple[float, Weights]: ...

    def updates(self, x: Any, trained: list[list[str]]) -> Iterator[tuple[float, Weights]]:
        """For a step with several updates: yields each one's loss, and its weights' gradients."""

    def constrain(self) -> None:
        """Applies the model's constraints to its weights, after each update."""


@dataclass(frozen=True)
class Reference:
    """The untrained logits, and the `sampled` weights before and after the brief training."""

    logits: np.ndarray
    before: Weights
    after: Weights
    #: For each trained tensor, which of its values have a real gradient. A bias before BatchNorm
    #: has none, and Adam turns such rounding noise into full steps, which cannot be compared.
    moving: Weights
    #: The first epoch's mean loss over its samples.
    loss: float = math.nan
    #: In TF32 and 16 bits: the size that each tensor's update would have if no steps cancelled.
    travelled: dict[str, float] = field(default_factory=dict)
    #: The arithmetic of the last epoch's whole steps.
    flops: int = 0
    #: For a model from code, its own gradient against finite differences.
    slopes: Slopes | None = None

    def change(self, name: str, weights: Weights) -> np.ndarray:
        """Returns how far a tensor has moved in `weights`, or 0 where that cannot be compared."""
        before = self.before[name]
        compared = self.moving.get(name, np.isfinite(before))  # A mask holds infinities.
        change = np.zeros(before.shape)
        return np.subtract(sampled(weights[name]), before, out=change, where=compared, dtype=float)


def sampled(values: np.ndarray) -> np.ndarray:
    """Returns evenly spread values of a large tensor, so that the check needs no copies of it."""
    if values.size <= _MOST_VALUES:
        return values
    # A stride that shares no factor with the size reaches every row and column alike.
    strides = itertools.count(math.ceil(values.size / _MOST_VALUES))
    return np.asarray(values.flat[:: next(n for n in strides if math.gcd(n, values.size) == 1)])


def brief_workload(workload: Workload, share: float = 1.0) -> Workload:
    """Cuts epochs to two batches and a short one, without randomness, at a tiny learning rate.

    At a real learning rate, rounding makes two correct runs drift further apart than a fault does.
    A very deep network drifts even at this one, and is tried again at a `share` of it.
    """
    if workload.inference:
        size = max(1, min(workload.batch_size, _affordable_batch_size(workload)))
        data, model = workload.data.subsampled(size), workload.model.without_randomness()
        return replace(workload, data=data, model=model, batch_size=size)
    parts = workload.replicas.batch_norm_groups
    affordable = min(_affordable_batch_size(workload), workload.data.samples * 2 // 5)
    # BatchNorm cannot always train on one sample, so no batch leaves it only one.
    size = min(workload.batch_size, max(affordable, 2 * parts))
    last_size = max(size // 2, min(size, parts + 1))
    if workload.replicas and last_size % workload.replicas.count == 0 and size > 3:
        last_size += 1  # This also checks a batch that does not divide among the replicas.
    data = workload.data.subsampled(min(2 * size + last_size, workload.data.samples))
    if data.task.label_smoothing:  # A little would hardly turn the gradient of an untrained model.
        data = replace(data, task=replace(data.task, label_smoothing=0.9))
    batches = PARITY_EPOCHS * math.ceil(data.samples / size)
    groups = (_brief_optimizer(workload, each, batches) for each in workload.optimizer.groups)
    first, *others = (replace(g, learning_rate=g.learning_rate * share) for g in groups)
    return replace(
        workload,
        data=data,
        model=workload.model.without_randomness(),
        optimizer=replace(first, others=tuple(others)),
        batch_size=size,
    )


def _brief_optimizer(workload: Workload, own: Optimizer, batches: int) -> Optimizer:
    """Scales each part of the recipe so that it shows in a few updates."""
    accumulate = min(workload.optimizer.accumulate, 2)
    updates = batches // accumulate
    warmup = updates // 2 if own.warmup_steps else 0
    decay = (updates - warmup + 1) // 2 if own.lr_schedule == "step" else 3 * updates // 2
    # Weights are about parameters**0.25 long together, and an untrained model's gradient about 1.
    shown = 1.0 if own.name == "adamw" else 0.3 / workload.model.parameters**0.25
    brief = replace(
        own,
        learning_rate=_OTHER_RATE if own.own_class else KINDS[own.name].brief_rate,
        weight_decay=shown if own.weight_decay else 0.0,
        accumulate=accumulate,
        warmup_steps=warmup,
        decay_steps=decay if own.decay_steps else 0,
    )
    if own.shares:
        brief = replace(brief, shares=(0.25, 1.0, 0.5), decay_steps=max(1, updates // 4))
    if not own.clip_norm:
        return brief
    if not own.is_usual:
        return replace(brief, clip_norm=_CLIP_NORM)
    if own.name != "adamw":
        brief = replace(brief, weight_decay=brief.weight_decay * _CLIP_NORM)
    if own.name == "sgd":
        return replace(brief, clip_norm=_CLIP_NORM, learning_rate=brief.learning_rate / _CLIP_NORM)
    # The others would undo any scaling of the gradient, unless epsilon is as large as its values.
    epsilon = _CLIP_NORM / math.sqrt(workload.model.parameters)
    return replace(brief, clip_norm=_CLIP_NORM, epsilon=epsilon)


def _affordable_batch_size(workload: Workload) -> int:
    """A batch below 16 is a last resort, because there BatchNorm magnifies rounding."""
    flops = 2.5 * PARITY_EPOCHS * max(1, workload.model.flops_per_sample)
    in_time = max(_QUICK_FLOPS / flops, min(16, _SLOW_FLOPS / flops), 4)
    in_memory = _OUTPUT_BYTES / (8 * sum(layer.values for layer in workload.model.footprints))
    return int(min(128, in_time, in_memory))


def brief_batches(brief: Workload) -> list[Batch[np.ndarray]]:
    """Returns the batch of each step, through all epochs."""
    batches, size = [], brief.step_rows
    for epoch in range(PARITY_EPOCHS):
        rows = brief.data.read_batch(brief.order(epoch))
        if brief.augmentation:
            rows = brief.augmented_batch(rows, brief.moves(epoch))
        batches += [rows.take(slice(start, start + size)) for start in range(0, rows.size, size)]
    return batches


def float64_weights(brief: Workload) -> Weights:
    weights = initial_weights(brief.model, brief.seed, distinct=True)
    return {name: values.astype(np.float64) for name, values in weights.items()}


def train_reference(
    brief: Workload,
    api: str,
    model: ReferenceModel | None = None,
    report: Callable[[Stage], None] = lambda stage: None,
    jitter: float = 0.0,
    own_loss: Callable[..., tuple[float, np.ndarray]] | None = None,
    counter: WorkCounter | None = None,
    other_rule: Rule | None = None,
) -> Reference:
    """Trains `model`, or else the workload's model file.

    `api` chooses between torch's and Keras' conventions for the optimizer and the running variance.
    `jitter` changes each initial weight by up to that share of it. `own_loss` is the user's.
    `counter` sees the arithmetic of the user's code.
    """
    stage = f"parity: the float64 reference for {API_NAMES[api]}"
    report(Stage(stage))
    if model is None:
        assert isinstance(brief.model, Network)
        model = NumpyModel(brief.model, float64_weights(brief), api == "torch")
    weights = model.weights
    if jitter:
        random = np.random.default_rng(0)
        for values in weights.values():
            factors = 1 + random.uniform(-jitter, jitter, values.shape)
            values[...] = (values * factors).astype(np.float32)
    before = {name: sampled(values).astype(np.float32) for name, values in weights.items()}
    logits = model.logits(float64_inputs(brief.data.split("train").take(slice(brief.batch_size))))
    if brief.inference:
        return Reference(logits, {}, {}, {})

    peaks: Weights = {}
    paths: Weights = {}
    batches, first_loss = brief_batches(brief), 0.0
    # Contenders store float32, which visibly rounds steps this small.
    round_steps = any(
        each.learning_rate < 1e-5 or each.clip_norm or not each.is_usual
        for each in brief.optimizer.groups
    )
    exempt = brief.exempt_from_decay(api)
    given = brief.optimizer, api, weights, exempt, round_steps, brief.code(api), other_rule
    optimizer, count = NumpyOptimizer(*given), len(brief.optimizer.updates)

    def updates(batch: Batch[np.ndarray]) -> Iterator[tuple[float, Weights]]:
        if count > 1:
            trained = [*map(optimizer.trained_by, range(count))]
            yield from model.updates(float64_inputs(batch), trained)
        else:
            yield _mean_over_replicas(model, brief, batch, own_loss or brief.task.loss_and_gradient)

    for step, batch in enumerate(batches, 1):
        in_last_epoch, found = step > len(batches) - brief.steps_per_epoch, updates(batch)
        for update in range(count):
            with counter if counter and in_last_epoch else nullcontext():
                loss, gradients = next(found)
            if step <= brief.steps_per_epoch:
                first_loss += loss / count * batch.size / brief.epoch_rows
            for name in gradients:
                size = abs(sampled(gradients[name]))
                peaks[name] = np.maximum(peaks.get(name, 0), size, dtype=np.float32)
            followed = gradients if brief.precision != "float32" else ()
            earlier = {name: np.array(sampled(weights[name])) for name in followed}
            optimizer.apply(gradients, update)
            model.constrain()
            for name, values in earlier.items():
                moved = abs(sampled(weights[name]) - values)
                paths[name] = np.add(paths.get(name, 0), moved, dtype=np.float32)
        report(Stage(stage, step, len(batches)))

    after = {name: sampled(values) for name, values in weights.items()}
    moving = _real_gradients({name: peaks[name] for name in weights if name in peaks})
    for name, start in before.items():
        if round_steps and name in moving and norm(after[name] - start) < norm(np.spacing(start)):
            moving[name] = np.zeros_like(moving[name])  # Its update is lost in the rounding.
    travelled = {name: norm(paths[name] * moving[name]) for name in moving if name in paths}
    flops = counter.flops if counter else 0
    if isinstance(brief.model, Network):
        flops += brief.model.flops_per_sample * brief.data.samples
    return Reference(logits, before, after, moving, first_loss, travelled, flops)


def norm(values: np.ndarray) -> float:
    return float(np.linalg.norm(values.ravel()))


def _real_gradients(peaks: Weights) -> Weights:
    """Marks the values whose largest gradient over all steps is more than rounding noise."""
    sizes = {name: math.sqrt(np.mean(np.square(p, dtype=float))) for name, p in peaks.items()}
    floor = 1e-6 * max(sizes.values(), default=0)
    return {name: (p > floor / 1000) & (sizes[name] > floor) for name, p in peaks.items()}


def float64_inputs(batch: Batch[np.ndarray]) -> Any:
    """Returns `batch.x` in float64, except that token ids stay integers."""
    return batch.map(lambda x: x.astype(np.float64 if x.dtype.kind == "f" else x.dtype)).x


def _mean_over_replicas(
    model: ReferenceModel, brief: Workload, batch: Batch[np.ndarray], criterion: Callable[..., Any]
) -> tuple[float, Weights]:
    """Returns the loss and the gradients. Where each replica normalises its own rows, only the
    first one's running statistics are kept."""
    count, losses = brief.replicas.batch_norm_groups, list[float]()
    if count == 1:
        loss_of = partial(criterion, y=batch.y, replicas=brief.replicas.count)
        return model.gradients(float64_inputs(batch), loss_of)
    mean: Weights = {}
    for part in map(batch.take, np.split(np.arange(batch.size), count)):
        loss_of = partial(criterion, y=part.y, replicas=brief.replicas.count // count)
        loss, gradients = model.gradients(float64_inputs(part), loss_of)
        mean = {name: mean.get(name, 0) + values / count for name, values in gradients.items()}
        if not losses:
            running = {name: w.copy() for name, w in model.weights.items() if name not in mean}
        losses.append(loss)
    for name, values in running.items():
        model.weights[name][...] = values
    return sum(losses) / count, mean
