"""Batches as (N, H, W, C) arrays, in the PyDataset that `fit` expects."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from keras_jax.augmentation import batch_augmenter
from suite.contract import Batch, Options, Workload
from suite.contract.sampler import Sampler
from suite.loaders.feeding import Feed

#: Reads the batch with these row numbers.
Read = Callable[[np.ndarray], Batch[Any]]


@jax.jit
def _gather(arrays: list[jax.Array], rows: np.ndarray) -> list[jax.Array]:
    # The samples are arguments. If the function closed over them, XLA would compile them in.
    return [array[rows] for array in arrays]


class Sampled(keras.utils.PyDataset):
    feed = None

    def __init__(self, read: Read, sampler: Sampler) -> None:
        super().__init__()
        self.read, self.sampler, self.augment = read, sampler, batch_augmenter(sampler)
        self.begin_epoch(0)

    @property
    def dataset(self) -> "Sampled":
        return self

    def begin_epoch(self, epoch: int) -> None:
        self.order = self.sampler.order(epoch)
        self.moves = self.sampler.moves(epoch) if self.sampler.augmentation else None

    def draw(self) -> int:
        return sum(1 for step in range(len(self)) if jax.device_put(self[step]))

    def __len__(self) -> int:
        return self.sampler.steps

    def __getitem__(self, step: int) -> tuple[Any, Any]:
        here = slice(step * self.sampler.batch_size, (step + 1) * self.sampler.batch_size)
        batch = self.read(self.order[here])
        return (batch if self.moves is None else self.augment(batch, self.moves[here])).pair


def on_device(samples: Batch[np.ndarray], place: Any = None) -> Read:
    """Gathers each batch on the device."""
    arrays = jax.device_put([*map(np.array, samples.arrays.values())], place)
    names = [*samples.inputs], [*samples.targets]
    return lambda rows: Batch.named(*names, _gather(arrays, rows))


def preload(samples: Batch[Any], sampler: Sampler, device: str, options: Options) -> Sampled:
    return Sampled(on_device(samples), sampler)


class Pipeline(Sampled):
    """Has one method for each choice of the option `pipeline`, which returns a `Read`."""

    def __init__(self, workload: Workload, options: Options, devices: Sequence[jax.Device]) -> None:
        """`devices` are those of the replicas, and empty if there is only one."""
        self.data = workload.data
        # The arrays besides `x` are small. They are kept in memory, in JAX's 32-bit types.
        _, *others = self.data.split("train").arrays.values()
        self.others = [each.astype(jax.dtypes.canonicalize_dtype(each.dtype)) for each in others]
        self.own = [each for each in devices if each.process_index == jax.process_index()]
        super().__init__(getattr(self, options["pipeline"])(), workload.sampler)
        if options["pipeline"] in ("per_sample", "files"):
            self.augment = workload.augmented_batch

    def preload(self) -> Read:
        if not self.own:
            return on_device(self.data.split("train"))
        # Every device holds all samples, and gathers its own rows.
        mesh = Mesh(np.array(self.own), "batch")
        read = on_device(self.data.split("train"), NamedSharding(mesh, PartitionSpec()))
        divided = NamedSharding(mesh, PartitionSpec("batch"))
        return lambda rows: read(jax.device_put(rows, divided))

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

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self.feed, self.epoch = feed, 0

    @property
    def dataset(self) -> "FromLoader":
        return self

    def begin_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def draw(self) -> int:
        return sum(1 for batch in self.feed.batches(self.epoch) if jax.device_put(batch))

    def __len__(self) -> int:
        return self.feed.steps

    def __getitem__(self, step: int) -> tuple[Any, Any]:
        if not step:
            self.batches = self.feed.batches(self.epoch)
        return next(self.batches)


def from_loader(feed: Feed, device: str, options: Options) -> FromLoader:
    return FromLoader(feed)
