"""What `compile` and `fit` are given on every backend: the optimizer and the epoch's timer."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import keras

from suite.contract import LOSS_SCALE, Clock, Workload
from suite.frameworks.keras.optimizers import AS_IN_TORCH
from suite.frameworks.keras.weights import variables_of
from suite.frameworks.recipes import base_name, keras_arguments
from suite.frameworks.schedules import keras_schedule


class Pipeline(Protocol):
    """What each backend's `pipeline.py` provides."""

    #: What `fit` is given, once for all epochs and without `steps_per_epoch`. With that, Keras
    #: carries one iterator across epochs, and can train on too few or too many batches.
    dataset: Any
    #: With the user's own loader, what reads and counts its batches.
    feed: Any

    def begin_epoch(self, epoch: int) -> None:
        """Sets the order in which `dataset` next gives its samples."""

    def draw(self) -> int:
        """Brings an epoch's batches to the device without training, and counts them."""


class EpochTimer(keras.callbacks.Callback):
    """Starts and stops the clock. A batch hook would make Keras wait for the device every step."""

    def __init__(self, clock: Clock, pipeline: Pipeline, synchronize: Callable[[], None]) -> None:
        super().__init__()
        self.clock, self.pipeline, self.synchronize = clock, pipeline, synchronize

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.clock.start()
        self.pipeline.begin_epoch(epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.synchronize()
        self.clock.stop(logs.get("loss"))


def build_optimizer(
    model: keras.Model, workload: Workload, classes: Mapping[str, type] | None = None
) -> Any:
    """`classes` may hold a backend's replacements for those of Keras, by their names."""
    wanted, rate = workload.optimizer, workload.optimizer.learning_rate
    name = base_name(wanted)
    if wanted.is_scheduled:
        steps = wanted.warmup_steps, wanted.decay_steps, wanted.accumulate
        rate = keras_schedule(rate, wanted.lr_schedule, *steps)
    usual = AS_IN_TORCH[name] if wanted.convention == "torch" else getattr(keras.optimizers, name)
    optimizer = (classes or {}).get(name, usual)(rate, **keras_arguments(wanted))
    if exempt := workload.exempt_from_decay("keras"):
        variables = variables_of(model, workload.model)
        optimizer.exclude_from_weight_decay([variables[name][1] for name in exempt])
    if workload.precision == "float16":
        return keras.optimizers.LossScaleOptimizer(optimizer, LOSS_SCALE)
    return optimizer
