"""What workers do for the parity check."""

import importlib
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from suite.contract import Dataset, Network, Readback, Weights, Workload
from suite.contract.network import Code
from suite.contract.options import implementation
from suite.models.weights import initial_weights
from suite.parity.reference.training import PARITY_EPOCHS, Reference, train_reference
from suite.worker.events import Emit, Stage, Waiting
from suite.worker.host import start, versions
from suite.worker.jobs import Assignment


@dataclass(frozen=True)
class Evidence:
    logits: np.ndarray
    weights: Weights
    batches: list[tuple[np.ndarray, np.ndarray]]
    #: Of the model as it will be timed, with its dropout and its real learning rate.
    readback: Readback
    versions: dict[str, str]


@dataclass
class _Reporter:
    """A clock that tells the parent of each epoch's end."""

    emit: Emit
    epochs: int = 0

    def start(self) -> None:
        pass

    def stop(self, loss: float | None) -> None:
        self.epochs += 1
        self.emit(Stage("training", self.epochs, PARITY_EPOCHS))


@dataclass(frozen=True)
class TrainBriefly:
    """The contender's side of the parity check."""

    assignment: Assignment
    brief: Workload

    def run(self, emit: Emit) -> Evidence:
        work, brief = self.assignment, self.brief
        _, build = start(work.implementation, brief, work.device, work.options)
        readback = build(
            replace(work.workload, data=brief.data), work.device, work.options
        ).readback()
        emit(Waiting())
        emit(Stage("training"))
        trainer = build(brief, work.device, work.options, record=True)
        trainer.set_weights(initial_weights(brief.model, brief.seed, distinct=True))
        logits = trainer.predict(brief.data.array("x_train")[: brief.batch_size])
        trainer.fit(PARITY_EPOCHS, _Reporter(emit))
        return Evidence(
            logits,
            trainer.get_weights(),
            trainer.batches_seen(),
            readback,
            versions(implementation(work.implementation)),
        )


@dataclass(frozen=True)
class InspectCode:
    """Build the user's models, pair their layers and find the first difference."""

    code: dict[str, Code]
    data: Dataset

    def run(self, emit: Emit) -> Network:
        return _ports("inspection").inspect_models(self.code, self.data)


@dataclass(frozen=True)
class TrainUserReferences:
    brief: Workload
    apis: tuple[str, ...]

    def run(self, emit: Emit) -> list[Reference]:
        model = _ports("reference").UserModel
        return [train_reference(self.brief, api, model(self.brief, api), emit) for api in self.apis]


def _ports(module: str) -> Any:
    """Imported by name, as implementations are, because the parent imports this file too."""
    os.environ.update(KERAS_BACKEND="torch", KERAS_TORCH_DEVICE="cpu")
    return importlib.import_module(f"suite.parity.ports.{module}")
