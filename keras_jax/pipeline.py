"""Batches as (N, H, W, C) arrays, in the PyDataset that `fit` expects."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from keras_jax.augmentation import batch_augmenter
from suite.contract import Batch, Options, Workload
from suite.loaders.feeding import Arrays, Feed

#: Reads the batch with these row numbers.
Read = Callable[[np.ndarray], Batch[Any]]


@jax.jit
def _gather(arrays: list[jax.Array], rows: np.ndarray) -> list[jax.Array]:
    # The samples are arguments. If the function closed over them, XLA would compile them in.
    return [array[rows] for array in arrays]


class Pipeline(keras.utils.PyDataset):
    """Has one method for each choice of the option `pipeline`, which returns a `Read`."""

    feed = None

    def __init__(self, workload: Workload, options: Options, devices: Sequence[jax.Device]) -> None:
        """`devices` are those of the replicas, and empty if there is only one."""
        super().__init__()
        self.workload, self.data = workload, workload.data
        # The arrays besides `x` are small. They are kept in memory, in JAX's 32-bit types.
        _, *others = self.data.split("train").arrays.values()
        self.others = [each.astype(jax.dtypes.canonicalize_dtype(each.dtype)) for each in others]
        self.own = [each for each in devices if each.process_index == jax.process_index()]
        per_sample = options["pipeline"] in ("per_sample", "files")
        self.augment = workload.augmented_batch if per_sample else batch_augmenter(workload)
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

    def __getitem__(self, step: int) -> tuple[Any, Any]:
        size = self.workload.step_rows
        here = slice(step * size, (step + 1) * size)
        batch = self.read(self.order[here])
        return (batch if self.moves is None else self.augment(batch, self.moves[here])).pair

    def preload(self) -> Read:
        """Gathers each batch on the device."""
        arrays = [np.array(self.data.array("x_train")), *self.others]
        if not self.own:
            arrays = jax.device_put(arrays)
            return lambda rows: self.data.batch_of(_gather(arrays, rows))
        # Every device holds all samples, and gathers its own rows.
        mesh = Mesh(np.array(self.own), "batch")
        arrays = jax.device_put(arrays, NamedSharding(mesh, PartitionSpec()))
        divided = NamedSharding(mesh, PartitionSpec("batch"))
        return lambda rows: self.data.batch_of(_gather(arrays, jax.device_put(rows, divided)))

    def host(self) -> Read:
        """Gathers each batch in NumPy, as `fit(x, y)` does. Keras copies it to the device."""
        return self.data.batch_of([np.array(self.data.array("x_train")), *self.others]).take

    def stream(self) -> Read:
        """Reads whole batches from the prepared files."""
        return self.data.read_batch

    def per_sample(self) -> Read:
        """Scales each sample, and then stacks them."""
        return self._by_sample(np.array(self.data.array("raw_train")).__getitem__)

    def files(self) -> Read:
        """Opens, decodes and resizes a file for each sample."""
        from suite.frameworks.image_files import load_image

        files, shape = self.data.image_files(), self.data.shape
        return self._by_sample(
            lambda row: np.asarray(load_image(*files[row], shape)).reshape(shape)
        )

    def _by_sample(self, read: Callable[[int], np.ndarray]) -> Read:
        def read_batch(rows: np.ndarray) -> Batch[np.ndarray]:
            x = np.stack([self.data.scale(read(row)) for row in rows])
            return self.data.batch_of([x, *(array[rows] for array in self.others)])

        return read_batch


class FromLoader(keras.utils.PyDataset):
    """The pipeline for the user's loader. Keras asks for its batches in their order."""

    def __init__(self, workload: Workload, options: Options) -> None:
        super().__init__()
        self.feed, self.epoch = Feed(workload, options, Arrays()), 0

    @property
    def dataset(self) -> "FromLoader":
        return self

    def begin_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def draw(self) -> int:
        return sum(1 for batch in self.feed.batches(self.epoch) if jax.device_put(batch))

    def __len__(self) -> int:
        return self.feed.workload.steps_per_epoch

    def __getitem__(self, step: int) -> tuple[Any, Any]:
        if not step:
            self.batches = self.feed.batches(self.epoch)
        return next(self.batches)
