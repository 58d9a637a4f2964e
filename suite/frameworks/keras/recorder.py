"""Records the batches that reach a Keras model's training step, for the parity check.

Keras peeks at batches and drops prefetched ones, so only the step itself knows what was trained
on. Keras operations on variables work there in eager, graph and compiled code alike.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from suite.contract import Batch, Workload, digest_weights
from suite.frameworks.keras import internals

MAX_STEPS = 32


def _digests(tensor: Any, weights: Any) -> Any:
    weighted = (ops.cast(tensor, "float32") * weights)[..., None]
    return ops.sum(weighted, axis=tuple(range(1, len(weighted.shape))))


def _zeros(shape: tuple[int, ...]) -> keras.Variable:
    return keras.Variable(
        np.zeros(shape, "float32"),
        dtype="float32",
        trainable=False,
        autocast=False,
        synchronization="on_read",  # On TensorFlow, each replica then keeps its own.
        aggregation="sum",
    )


class BatchRecorder:
    def __init__(self, model: keras.Model, workload: Workload) -> None:
        self.batch_size = workload.replicas.padded_size(workload.batch_size)
        self.weights = {
            name: ops.convert_to_tensor(digest_weights(array.shape[1:]))
            for name, array in workload.data.split("train").arrays.items()
        }
        self.step = _zeros(())
        # For each step and row: the digest of each array, and then 1 if the batch had that row.
        self.table = _zeros((MAX_STEPS, self.batch_size, len(self.weights) + 1))
        if keras.backend.backend() == "jax":  # There, a step can change only the model's variables.
            internals.OWN_NON_TRAINABLE.of(model).extend([self.step, self.table])
        compute_loss = model.compute_loss

        def recording(
            x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool = True
        ) -> Any:
            self.record(Batch.of(x, y).arrays)
            return compute_loss(x, y, y_pred, sample_weight, training)

        model.compute_loss = recording

    def record(self, arrays: dict[str, Any]) -> None:
        digests = [_digests(arrays[name], weights) for name, weights in self.weights.items()]
        rows = ops.stack([*digests, ops.ones_like(digests[0])], axis=1)
        rows = ops.concatenate([rows, ops.zeros(self.table.shape[1:])])[: self.batch_size]
        here = ops.cast(ops.equal(ops.arange(MAX_STEPS, dtype="float32"), self.step), "float32")
        self.table.assign_add(here[:, None, None] * rows)
        self.step.assign_add(1.0)

    def seen(
        self, replica_values: Callable[[keras.Variable], list[np.ndarray]]
    ) -> list[tuple[np.ndarray, ...]]:
        """The digests of each step so far, with one replica's rows after another's."""
        steps = np.concatenate(replica_values(self.table), 1)[: int(replica_values(self.step)[0])]
        return [tuple(rows[rows[:, -1] > 0, :-1].T) for rows in steps]
