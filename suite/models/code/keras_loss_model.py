"""Wraps a Keras model so that a call gives the loss that its own `fit` would descend."""

from typing import Any

import keras

from suite.contract.batch import assembled
from suite.frameworks.keras.internals import TAKES_TRAINING
from suite.models.code.own_step import has_own_keras_loss


class LossOf(keras.Model):
    """That covers its `compute_loss`, the losses that it is compiled with, and those it adds."""

    def __init__(self, model: keras.Model, structure: Any) -> None:
        """`structure` has the names of a batch's arrays, nested as `fit` would get those."""
        super().__init__(name="step")
        self.model = model
        self.__dict__["structure"] = structure  # Keras would turn its lists into its own kind.

    def call(self, batch: Any, training: bool = False) -> Any:
        parts = assembled(self.structure, batch if isinstance(batch, dict) else {"x": batch})
        x, y, weights = keras.utils.unpack_x_y_sample_weight(parts)
        mode = {"training": training} if TAKES_TRAINING.of(self.model) else {}
        outputs = self.model(x, **mode)
        if not (training or has_own_keras_loss(self.model) or self.model.loss or self.model.losses):
            return keras.ops.zeros(())  # While it builds a model, Keras drops the added losses.
        return self.model.compute_loss(x, y, outputs, weights)

    @property
    def losses(self) -> list[Any]:
        """Its result holds those that the layers add."""
        return []

    @property
    def metrics(self) -> list[Any]:
        """On JAX, a call cannot change the inner model's."""
        inner = set(map(id, self.model.metrics))
        return [metric for metric in super().metrics if id(metric) not in inner]
