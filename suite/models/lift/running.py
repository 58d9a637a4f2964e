"""Has a model with a `training_step` train on a few batches, as its author would."""

import contextlib
import importlib
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from suite.contract.optimizer import DECAY_EPOCHS
from suite.models.code.own_optimizer import parts_of
from suite.models.code.signature import arguments_of, loss_in


class Enough(BaseException):
    """Ends the training. No `except Exception` can swallow it."""


@dataclass
class Batches:
    """Looks as long as a whole epoch, and ends the training after the batches that it has."""

    length: int
    give: Callable[[], Iterator[Any]]

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        yield from self.give()
        raise Enough


@dataclass
class Made:
    """What the model's `configure_optimizers` has made."""

    optimizers: list[Any] = field(default_factory=list)
    schedules: list[Any] = field(default_factory=list)
    #: The schedules that ask to be stepped after each update.
    each_step: list[Any] = field(default_factory=list)
    #: Stands in for an optimizer that the model does not have.
    stand_in: Any = None


def run(model: Any, batches: Batches) -> Made:
    made = Made()
    if hasattr(model, "configure_optimizers"):
        configure = model.configure_optimizers

        def noting() -> Any:
            given = configure()
            parts = [part for part, _ in parts_of(given)]
            made.optimizers = [each for each in parts if isinstance(each, torch.optim.Optimizer)]
            made.schedules = [each for each in parts if each not in made.optimizers]
            made.each_step = [part for part, interval in parts_of(given) if interval == "step"]
            return given

        model.configure_optimizers = noting
    bases = (kind for kind in type(model).__mro__ if kind.__name__ == "LightningModule")
    with contextlib.suppress(Enough), warnings.catch_warnings(action="ignore"):
        if base := next(bases, None):
            _with_lightning(base.__module__.partition(".core")[0], model, batches)
        else:
            _with_a_loop(model, batches, made)
    return made


def _with_lightning(package: str, model: Any, batches: Batches) -> None:
    logging.getLogger(package).setLevel(logging.ERROR)
    unwanted = ("enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    importlib.import_module(package).Trainer(
        accelerator="cpu",
        devices=1,
        max_epochs=DECAY_EPOCHS,
        limit_val_batches=0,
        logger=importlib.import_module(f"{package}.loggers.logger").DummyLogger(),
        **dict.fromkeys(unwanted, False),
    ).fit(model, batches)


def _with_a_loop(model: Any, batches: Iterable[Any], made: Made) -> None:
    """A step that returns no loss with a gradient has updated the weights itself."""
    step = getattr(model.train(), "training_step", None) or model.train_step
    names = arguments_of(step, required=True)
    if hasattr(model, "configure_optimizers"):
        model.configure_optimizers()
    else:
        made.stand_in = torch.optim.SGD(model.parameters(), lr=1e-6)
    for number, batch in enumerate(batches):
        takes_parts = isinstance(batch, list) and 1 < len(names) == len(batch)
        given = batch if takes_parts and "batch" not in names[0] else [batch, number][: len(names)]
        loss = loss_in(step(*given))
        if loss is not None and loss.requires_grad:
            loss.backward()
            for optimizer in made.optimizers or [made.stand_in]:
                optimizer.step()
            model.zero_grad()
        for schedule in made.each_step:
            schedule.step()
