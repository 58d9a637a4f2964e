"""For parity: notes the batches that reach a Keras model's training step.

Keras peeks at batches and drops prefetched ones, so only the step itself knows what was trained
on. Keras operations on variables work there in eager, graph and compiled code alike.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from suite.contract import Workload, digest_weights
from suite.frameworks.keras import internals

MAX_STEPS = 32


def _digests(batch: Any, weights: Any) -> Any:
    weighted = (ops.cast(batch, "float32") * weights)[..., None]
    return ops.sum(weighted, axis=tuple(range(1, len(weighted.shape))))


def _variable(start: np.ndarray) -> keras.Variable:
    """On TensorFlow, "on_read" lets each replica keep its own."""
    return keras.Variable(
        start,
        dtype="float32",
        trainable=False,
        autocast=False,
        synchronization="on_read",
        aggregation="sum",
    )


class Recorder:
    def __init__(self, model: keras.Model, workload: Workload) -> None:
        self.batch_size = workload.replicas.filled(workload.batch_size)
        shapes = workload.data.shape, workload.task.target_shape
        self.weights = [ops.convert_to_tensor(digest_weights(shape)) for shape in shapes]
        self.step = _variable(np.zeros((), "float32"))
        # For each step and position: the sample's digest, its target's, and 1 if there was one.
        self.table = _variable(np.zeros((MAX_STEPS, self.batch_size, 3), "float32"))
        if keras.backend.backend() == "jax":  # There, a step can change only the model's variables.
            internals.OWN_NON_TRAINABLE.of(model).extend([self.step, self.table])
        compute_loss = model.compute_loss

        def recording(
            x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool = True
        ) -> Any:
            self.note(x, y)
            return compute_loss(x, y, y_pred, sample_weight, training)

        model.compute_loss = recording

    def note(self, x: Any, y: Any) -> None:
        digests = [*map(_digests, (x, y), self.weights)]
        rows = ops.stack([*digests, ops.ones_like(digests[0])], axis=1)
        rows = ops.concatenate([rows, ops.zeros((self.batch_size, 3))])[: self.batch_size]
        here = ops.cast(ops.equal(ops.arange(MAX_STEPS, dtype="float32"), self.step), "float32")
        self.table.assign_add(here[:, None, None] * rows)
        self.step.assign_add(1.0)

    def seen(
        self, copies: Callable[[keras.Variable], list[np.ndarray]]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The replicas' rows follow each other."""
        steps = np.concatenate(copies(self.table), 1)[: int(copies(self.step)[0])]
        return [(rows[rows[:, 2] > 0, 0], rows[rows[:, 2] > 0, 1]) for rows in steps]
