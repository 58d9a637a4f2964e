"""Batches as (N, H, W, C) arrays, in the PyDataset that `fit` expects."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from keras_jax.augmenting import batch_augmenter
from suite.contract import Batch as NamedBatch
from suite.contract import Options, Workload

Batch = tuple[Any, Any]
#: From a batch's row numbers.
Read = Callable[[np.ndarray], Batch]


@jax.jit
def _gather(x: jax.Array, y: jax.Array, rows: np.ndarray) -> Batch:
    # The samples are arguments. If the function closed over them, XLA would compile them in.
    return x[rows], y[rows]


class Pipeline(keras.utils.PyDataset):
    def __init__(self, workload: Workload, options: Options, devices: Sequence[jax.Device]) -> None:
        """`devices` are the replicas', if there are several."""
        super().__init__()
        self.workload, self.data = workload, workload.data
        self.y = self.data.array("y_train").astype("i4" if workload.task.has_classes else "f4")
        self.own = [each for each in devices if each.process_index == jax.process_index()]
        self.per_sample_moves = options["pipeline"] in ("per_sample", "files")
        self.augment_batch = batch_augmenter(workload)
        self.read: Read = getattr(self, options["pipeline"])()
        self.begin_epoch(0)

    @property
    def dataset(self) -> "Pipeline":
        return self

    def begin_epoch(self, epoch: int) -> None:
        self.order = self.workload.order(epoch)
        self.moves = self.workload.moves(epoch) if self.workload.augmentation else None

    def draw(self) -> int:
        return sum(1 for step in range(len(self)) if jax.device_put(self[step]))

    def __len__(self) -> int:
        return self.workload.steps_per_epoch

    def __getitem__(self, step: int) -> Batch:
        size = self.workload.step_rows
        here = slice(step * size, (step + 1) * size)
        x, y = self.read(self.order[here])
        if self.moves is None:
            return x, y
        if not self.per_sample_moves:
            return self.augment_batch(x, y, self.moves[here])
        moved = self.workload.augmented_batch(NamedBatch.of(x, y), self.moves[here])
        return moved.x, moved.y

    def preload(self) -> Read:
        """One gather for each batch, on the device."""
        samples = np.array(self.data.array("x_train")), self.y
        if not self.own:
            x, y = jax.device_put(samples)
            return lambda rows: _gather(x, y, rows)
        # Every device holds all samples, and gathers its own rows.
        mesh = Mesh(np.array(self.own), "batch")
        x, y = jax.device_put(samples, NamedSharding(mesh, PartitionSpec()))
        divided = NamedSharding(mesh, PartitionSpec("batch"))
        return lambda rows: _gather(x, y, jax.device_put(rows, divided))

    def host(self) -> Read:
        """One gather for each batch in NumPy, as `fit(x, y)` does. Keras copies it over."""
        x = np.array(self.data.array("x_train"))
        return lambda rows: (x[rows], self.y[rows])

    def stream(self) -> Read:
        """Whole batches from the prepared file."""
        return lambda rows: tuple(self.data.read_batch(rows).arrays.values())

    def per_sample(self) -> Read:
        """Scale each sample, then stack."""
        return self._by_sample(np.array(self.data.array("raw_train")).__getitem__)

    def files(self) -> Read:
        """Open, decode and resize a file for each sample."""
        from suite.frameworks.image_files import load_picture

        files, shape = self.data.image_files(), self.data.shape
        return self._by_sample(
            lambda row: np.asarray(load_picture(*files[row], shape)).reshape(shape)
        )

    def _by_sample(self, read: Callable[[int], np.ndarray]) -> Read:
        scale = self.data.scale
        return lambda rows: (np.stack([scale(read(row)) for row in rows]), self.y[rows])
