"""What workers do for the parity check."""

import contextlib
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from suite.contract import DrawCounter, Readback, Trainer, Weights, Workload
from suite.contract.interface import Replicated
from suite.contract.registry import implementation
from suite.contract.replicas import Place
from suite.models.weights import initial_weights
from suite.parity.reference.training import PARITY_EPOCHS, Reference, probe_workload
from suite.workers.events import Emit, Stage, Waiting
from suite.workers.host import start, versions
from suite.workers.jobs import Assignment
from suite.workers.model_jobs import on_torch

#: Two steps that draw few numbers can draw the same ones by chance.
_STEPS_TO_VARY = 10


@dataclass(frozen=True)
class Probed:
    """What single steps of the timed model showed, each from the same weights on the same batch."""

    samples: int
    #: Whether their losses differed.
    varies: bool
    #: The random numbers of one step, where they can be counted.
    drawn: int | None


@dataclass(frozen=True)
class Evidence:
    logits: np.ndarray
    weights: Weights
    batches: list[tuple[np.ndarray, ...]]
    #: Of the model as it will be timed, with its randomness and its real learning rate.
    readback: Readback
    probed: Probed | None
    versions: dict[str, str]
    #: Of the first epoch. Not a number if the trainer reports none.
    loss: float = math.nan
    #: For each replica, a weighted sum of each tensor's update.
    sketches: tuple[list[float], ...] = ()


@dataclass(frozen=True)
class Testimony:
    """What the processes after the first add to the evidence. It is small, and plain enough to
    come from another machine as JSON."""

    batches: list[list[list[float]]]
    loss: float
    sketches: tuple[list[float], ...]


@dataclass
class _Observer:
    """A clock that keeps the losses, and can count the draws of the next epoch."""

    emit: Emit = lambda event: None
    counter: DrawCounter | None = None
    losses: list[float] = field(default_factory=list)
    counting: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def start(self) -> None:
        if self.counter is not None and not self.losses:
            self.counting.enter_context(self.counter)

    def stop(self, loss: float | None) -> None:
        self.counting.close()
        self.losses.append(math.nan if loss is None else loss)
        self.emit(Stage("training", len(self.losses), PARITY_EPOCHS))


@dataclass(frozen=True)
class TrainBriefly:
    """The contender's side of the parity check."""

    assignment: Assignment
    brief: Workload
    #: Whether to look for the timed model's randomness too.
    probe: bool = True

    def at(self, place: Place) -> "TrainBriefly":
        return replace(
            self, assignment=self.assignment.at(place), brief=replace(self.brief, place=place)
        )

    def combined(self, first: Evidence, others: Sequence[Testimony]) -> Evidence:
        every: list[Evidence | Testimony] = [first, *others]
        steps = zip(*(each.batches for each in every), strict=False)
        return replace(
            first,
            batches=[tuple(map(np.concatenate, zip(*step, strict=True))) for step in steps],
            loss=statistics.fmean(each.loss for each in every),
            sketches=tuple(sketch for each in every for sketch in each.sketches),
        )

    def run(self, emit: Emit) -> Evidence | Testimony:
        work, brief = self.assignment, self.brief
        described = implementation(work.implementation)
        runtime, build = start(work.implementation, brief, work.device, work.options)
        timed = probe_workload(work.workload, brief)
        trainer = build(timed, work.device, work.options)
        readback = trainer.readback()
        emit(Waiting())
        weights = initial_weights(brief.model, brief.seed, described.api, distinct=True)
        probed, wanted = None, timed.model.randomness(described.api)
        if self.probe and (wanted.shows or wanted.in_batch(timed.batch_size)):
            emit(Stage("randomness"))
            counter = runtime.draw_counter(work.device, work.options)
            probed = _probe(trainer, weights, counter, timed)
        del trainer
        emit(Stage("training"))
        trainer = build(brief, work.device, work.options, record=True)
        trainer.set_weights(weights)
        first_batch = brief.data.split("train").take(slice(brief.batch_size))
        logits = brief.task.shaped(trainer.predict(first_batch.x))
        trainer.fit(PARITY_EPOCHS, clock := _Observer(emit))
        copies = cast(Replicated, trainer).replica_weights() if brief.replicas else []
        sketches = tuple(_sketch(weights, after) for after in copies)
        after, batches, loss = trainer.get_weights(), trainer.batches_seen(), clock.losses[0]
        # Some options show only in a model that has trained.
        readback = replace(readback, options=trainer.readback().options | readback.options)
        if brief.place.rank:
            return Testimony([[each.tolist() for each in step] for step in batches], loss, sketches)
        return Evidence(
            logits, after, batches, readback, probed, versions(described), loss, sketches
        )


def _sketch(before: Weights, after: Weights) -> list[float]:
    with np.errstate(invalid="ignore"):  # A mask holds infinities.
        updates = (
            np.nan_to_num(after[name].ravel() - values.ravel()) for name, values in before.items()
        )
        return [float(update @ np.cos(np.arange(len(update)))) for update in updates]


def _probe(
    trainer: Trainer, weights: Weights, counter: DrawCounter | None, timed: Workload
) -> Probed:
    clock, varies = _Observer(counter=counter), False
    with clock.counting:
        # Processes that train together must take as many steps, whatever each of them sees.
        while (not varies or timed.place.processes > 1) and len(clock.losses) < _STEPS_TO_VARY:
            trainer.set_weights(weights)
            trainer.fit(1, clock)
            # Not the first: a step that is replayed from then on may have frozen its draws.
            later = clock.losses[1:]
            varies |= bool(later) and abs(later[-1] - later[0]) > 1e-6 * abs(later[0])
    return Probed(timed.step_rows, varies, None if counter is None else counter.drawn)


@dataclass(frozen=True)
class TrainUserReferences:
    brief: Workload
    apis: tuple[str, ...]
    jitter: float = 0.0

    def run(self, emit: Emit) -> list[Reference]:
        reference = on_torch("suite.parity.reference.user_model")
        return [
            reference.train_users_model(self.brief, api, emit, self.jitter) for api in self.apis
        ]
