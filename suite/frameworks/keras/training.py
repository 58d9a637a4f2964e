"""What `compile` and `fit` are given on every backend: the optimizer and the epoch's timer."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import keras

from suite.contract import LOSS_SCALE, Clock, Workload


class Pipeline(Protocol):
    """What each backend's `pipeline.py` provides."""

    #: What `fit` is given, once for all epochs and without `steps_per_epoch`. With that, Keras
    #: carries one iterator across epochs, and can train on too few or too many batches.
    dataset: Any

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


def build_optimizer(workload: Workload, classes: Mapping[str, type] | None = None) -> Any:
    """`classes` may hold a backend's replacements for Keras' "sgd" and "adam"."""
    wanted = workload.optimizer
    classes = {"sgd": keras.optimizers.SGD, "adam": keras.optimizers.Adam, **(classes or {})}
    if wanted.name == "sgd":
        optimizer = classes["sgd"](wanted.learning_rate, wanted.momentum)
    else:
        # Keras' AdamW is its Adam with a weight decay.
        settings = wanted.learning_rate, wanted.beta1, wanted.beta2, wanted.epsilon
        optimizer = classes["adam"](*settings, weight_decay=wanted.weight_decay or None)
    if workload.precision == "float16":
        return keras.optimizers.LossScaleOptimizer(optimizer, LOSS_SCALE)
    return optimizer
