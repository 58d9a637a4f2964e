"""The jobs that workers run for parity, and what they send back."""

import contextlib
import gc
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np

from suite.contract import Readback, Trainer, Weights, WorkCounter, Workload
from suite.contract.interface import Predicts, Replicated
from suite.contract.registry import implementation
from suite.contract.replicas import ProcessRank
from suite.models.weights import initial_weights
from suite.parity.reference.slopes import Slopes, along_directions, one_plain_step
from suite.parity.reference.training import PARITY_EPOCHS, Reference, sampled
from suite.workers.bootstrap import start, versions
from suite.workers.events import Emit, Stage, Waiting
from suite.workers.jobs import Assignment
from suite.workers.model_jobs import import_with_torch

#: Two steps that draw few numbers can draw the same ones by chance.
_STEPS_TO_VARY = 10


@dataclass(frozen=True)
class RandomnessProbe:
    """What single steps of the timed model showed, each from the same weights on the same batch."""

    samples: int
    loss_varies: bool
    #: How many random numbers one step drew, if they can be counted.
    drawn: int | None


@dataclass(frozen=True)
class TrainingResult:
    """What a contender computed in the brief training."""

    logits: np.ndarray
    weights: Weights
    #: For each step, the digests of the batch that it received.
    batches: list[tuple[np.ndarray, ...]]
    #: Read from the model as it will be timed, with its randomness and its real learning rate.
    readback: Readback
    randomness: RandomnessProbe | None
    versions: dict[str, str]
    #: The first epoch's loss, or NaN if the trainer reports none.
    loss: float
    #: For each replica, a weighted sum of each tensor's update.
    checksums: tuple[list[float], ...]
    #: The last epoch's arithmetic, if it can be counted, and whether it may rightly be too little.
    flops: int | None = None
    flops_may_lack: bool = False


@dataclass(frozen=True)
class ReplicaResult:
    """What each further process adds to `TrainingResult`. It can cross the network as JSON."""

    batches: list[list[list[float]]]
    loss: float
    checksums: tuple[list[float], ...]


@dataclass
class _LossRecorder:
    """A clock that keeps the losses, and counts the work of one epoch with `counter`."""

    emit: Emit = lambda event: None
    counter: WorkCounter | None = None
    counted_epoch: int = 0
    losses: list[float] = field(default_factory=list)
    counting: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def start(self) -> None:
        if self.counter is not None and len(self.losses) == self.counted_epoch:
            self.counting.enter_context(self.counter)

    def stop(self, loss: float | None) -> None:
        self.counting.close()
        self.losses.append(math.nan if loss is None else loss)
        self.emit(Stage("training", len(self.losses), PARITY_EPOCHS))


@dataclass(frozen=True)
class TrainBriefly:
    """Runs the brief training with a contender's own trainer."""

    assignment: Assignment
    brief: Workload
    #: Whether to look for the timed model's randomness too.
    probe: bool = True

    def at(self, place: ProcessRank) -> "TrainBriefly":
        return replace(
            self, assignment=self.assignment.at(place), brief=replace(self.brief, place=place)
        )

    def combined(self, first: TrainingResult, others: Sequence[ReplicaResult]) -> TrainingResult:
        """Merges the answers of the processes that trained together."""
        every: list[TrainingResult | ReplicaResult] = [first, *others]
        steps = zip(*(each.batches for each in every), strict=False)
        return replace(
            first,
            batches=[tuple(map(np.concatenate, zip(*step, strict=True))) for step in steps],
            loss=statistics.fmean(each.loss for each in every),
            checksums=tuple(sums for each in every for sums in each.checksums),
        )

    def run(self, emit: Emit) -> TrainingResult | ReplicaResult:
        work, brief = self.assignment, self.brief
        described = implementation(work.implementation)
        runtime, build = start(work.implementation, brief, work.device, work.options)

        # First comes the model as it is timed, with its randomness and its real learning rate.
        size = min(brief.batch_size, brief.data.samples)
        timed = replace(work.workload, data=brief.data.subsampled(size), batch_size=size)
        trainer = build(timed, work.device, work.options)
        readback = trainer.readback()
        emit(Waiting())
        # They are drawn anew for each use, so that no copy lies beside the training.
        weights = partial(initial_weights, brief.model, brief.seed, described.api, distinct=True)
        probe, expected = None, timed.model.randomness(described.api)
        if self.probe and (expected.shows or expected.in_batch(size)):
            emit(Stage("randomness"))
            counter = runtime.work_counter(work.device, work.options)
            probe = _probe_randomness(trainer, weights, counter, timed)
        del trainer
        gc.collect()

        emit(Stage("training"))
        trainer = build(brief, work.device, work.options, record=True)
        trainer.set_weights(weights())
        first_batch = brief.data.split("train").take(slice(brief.batch_size))
        logits = brief.task.with_output_axis(trainer.predict(first_batch.x))
        counter = None if brief.replicas else runtime.work_counter(work.device, work.options)
        clock = _LossRecorder(emit, counter, PARITY_EPOCHS - 1)  # The first may fill caches.
        with clock.counting:
            trainer.fit(PARITY_EPOCHS, clock)
        copies = cast(Replicated, trainer).replica_weights() if brief.replicas else []
        checksums = tuple(_update_checksums(weights(), copy) for copy in copies)
        after = {name: sampled(values) for name, values in trainer.get_weights().items()}
        batches, loss = trainer.batches_seen(), clock.losses[0]
        # Some options show only in a model that has trained.
        readback = replace(readback, options=trainer.readback().options | readback.options)
        if brief.place.rank:
            return ReplicaResult([[a.tolist() for a in step] for step in batches], loss, checksums)
        result = TrainingResult(
            logits, after, batches, readback, probe, versions(described), loss, checksums
        )
        if counter is None:
            return result
        acting = (o for o in described.options if o.name not in readback.idle)
        saves = any(option.saves_arithmetic and work.options[option.name] for option in acting)
        return replace(result, flops=counter.flops, flops_may_lack=saves or counter.missed_some)


@dataclass(frozen=True)
class MeasureSlopes:
    """Finds the gradient that an implementation really applies, from one step of plain SGD."""

    assignment: Assignment
    reference: Slopes

    def run(self, emit: Emit) -> Slopes:
        work, step = self.assignment, one_plain_step(self.assignment.workload)
        _, build = start(work.implementation, step, work.device, work.options)
        trainer = build(step, work.device, work.options)
        api = implementation(work.implementation).api
        trainer.set_weights(before := initial_weights(step.model, step.seed, api, distinct=True))
        trainer.fit(1, _LossRecorder())
        after, names = trainer.get_weights(), self.reference.names
        gradient = {name: before[name] - after[name] for name in names}
        return replace(self.reference, by_gradient=along_directions(names, gradient))


@dataclass(frozen=True)
class Prediction:
    logits: np.ndarray
    readback: Readback
    versions: dict[str, str]


class PredictOnce(TrainBriefly):
    """Parity's job in inference. It makes the call that is timed, on the reference's batch."""

    def run(self, emit: Emit) -> Prediction:  # type: ignore[override]
        work, brief = self.assignment, self.brief
        described = implementation(work.implementation)
        # Dropout stays in the model, where it would show a call in training mode.
        code = work.workload.code(described.api)
        model = brief.model if code and code.always_random_layers else work.workload.model
        _, build = start(work.implementation, brief, work.device, work.options)
        trainer = cast(Predicts, build(replace(brief, model=model), work.device, work.options))
        emit(Waiting())
        trainer.set_weights(initial_weights(brief.model, brief.seed, described.api, distinct=True))
        batch = brief.data.split("train").take(slice(brief.batch_size)).map(np.array)
        request = trainer.request(batch.x)
        with trainer.predicting():
            logits = brief.task.with_output_axis(request().astype(np.float32))
        return Prediction(logits, trainer.readback(), versions(described))


def _update_checksums(before: Weights, after: Weights) -> list[float]:
    with np.errstate(invalid="ignore"):  # A mask holds infinities.
        updates = (np.nan_to_num(after[name].ravel() - before[name].ravel()) for name in before)
        return [float(update @ np.cos(np.arange(len(update)))) for update in updates]


def _probe_randomness(
    trainer: Trainer, weights: Callable[[], Weights], counter: WorkCounter | None, timed: Workload
) -> RandomnessProbe:
    """Repeats one step until its loss varies. `timed` holds a single batch."""
    clock = _LossRecorder(counter=counter)
    varies = False
    with clock.counting:
        # Processes that train together must take as many steps, whatever each of them sees.
        while (not varies or timed.place.processes > 1) and len(clock.losses) < _STEPS_TO_VARY:
            trainer.set_weights(weights())
            trainer.fit(1, clock)
            # A CUDA graph may freeze the draws, but only of the steps after the first.
            later = clock.losses[1:]
            varies |= bool(later) and abs(later[-1] - later[0]) > 1e-6 * abs(later[0])
    return RandomnessProbe(timed.step_rows, varies, None if counter is None else counter.drawn)


@dataclass(frozen=True)
class TrainUserReferences:
    """Trains the reference for each API of a user's model. That needs torch, and so a worker."""

    brief: Workload
    apis: tuple[str, ...]
    jitter: float = 0.0
    float64: bool = True
    #: Whether to hold the gradient against finite differences too.
    slopes: bool = True

    def run(self, emit: Emit) -> list[Reference]:
        reference = import_with_torch("suite.parity.reference.user_model")
        return [
            reference.train_users_model(
                self.brief, api, emit, self.jitter, self.float64, self.slopes
            )
            for api in self.apis
        ]
