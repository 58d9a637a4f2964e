"""Batches from tf.data, in an order that is read from a variable as each epoch starts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_tf import replicas
from keras_tf.image_files import decoder
from keras_tf.own_loader import FromLoader
from keras_tf.preload import EpochOrder, OnDevice, autotuning, prefetched
from suite.contract import Batch, Options, Workload
from suite.contract.sampler import Sampler
from suite.loaders.feeding import Feed

AUTOTUNE = tf.data.AUTOTUNE
#: Marks a function for tf.data to trace as it is. None of ours branches on a tensor's value.
traced = tf.autograph.experimental.do_not_convert


def preload(samples: Batch[Any], sampler: Sampler, device: str, options: Options) -> OnDevice:
    own = OnDevice(samples, sampler)
    with tf.device("CPU:0"):
        positions = own.positions().with_options(autotuning(options["data_autotune"]))
    own.dataset = prefetched(positions, None if device == "cpu" else "GPU:0")
    return own


def from_loader(feed: Feed, device: str, options: Options) -> FromLoader:
    return FromLoader(feed, options["data_autotune"])


class Pipeline:
    """Has one method for each `pipeline` but `preload`, which returns its dataset."""

    feed = None

    def __init__(
        self,
        workload: Workload,
        options: Options,
        prefetch_to: str | None,
        strategy: tf.distribute.Strategy | None = None,
        for_parity: bool = False,
    ) -> None:
        self.workload, self.data, self.for_parity = workload, workload.data, for_parity
        self.on_device = None
        if options["pipeline"] == "preload":
            with replicas.scope(strategy):
                self.on_device = OnDevice(self.data.split("train"), workload.sampler)
        self.gather = gather = self.on_device and self.on_device.gather
        if gather and strategy:
            everywhere = partial(strategy.run, lambda rows: gather(rows))
            self.gather = tf.function(
                lambda rows: everywhere((rows,)), reduce_retracing=True, autograph=False
            )
        with tf.device("CPU:0"):  # tf.data runs on the host.
            self.epoch = own = self.on_device or EpochOrder(workload.sampler, self.data.shape)
            self.order, self.moves, self.augmenter = own.order, own.moves, own.augmenter
            choice = options["pipeline"]
            batches = self.on_device.positions() if self.on_device else getattr(self, choice)()
        tuning = autotuning(options["data_autotune"])
        self.on_host = batches = batches.with_options(tuning)
        if strategy:
            self.dataset = replicas.distributed(batches.prefetch(AUTOTUNE), strategy, tuning)
        else:
            self.dataset = prefetched(batches, prefetch_to)

    def begin_epoch(self, epoch: int) -> None:
        self.epoch.begin_epoch(epoch)

    def draw(self) -> int:
        batches = map(self.gather, self.dataset) if self.gather else self.dataset
        return sum(1 for _ in batches)

    def adapt_train_step(self, model: keras.Model) -> None:
        if self.on_device:
            self.on_device.adapt_train_step(model)

    def host(self) -> tf.data.Dataset:
        """Gathers each batch from samples that are scaled and in the host's memory."""
        samples = self.data.split("train").map(tf.constant)
        return self._by_batch(lambda rows: samples.map(lambda each: tf.gather(each, rows)))

    def stream(self) -> tf.data.Dataset:
        """Reads whole batches from the prepared files."""
        like = self.data.read_batch([0]).arrays.values()

        def read_arrays(rows: np.ndarray) -> list[np.ndarray]:
            return list(self.data.read_batch(rows).arrays.values())

        def read(rows: tf.Tensor) -> Batch[tf.Tensor]:
            tensors = tf.numpy_function(read_arrays, [rows], [tf.as_dtype(a.dtype) for a in like])
            shapes = [(None, *array.shape[1:]) for array in like]
            return self.data.batch_of(map(tf.ensure_shape, tensors, shapes))

        return self._by_batch(read)

    def per_sample(self) -> tf.data.Dataset:
        """Scales each sample in a `map`, and then batches."""
        raw = tf.constant(self.data.array("raw_train"))
        return self._by_sample(lambda row: tf.gather(raw, row))

    def files(self) -> tf.data.Dataset:
        """Reads, decodes and resizes a file for each sample."""
        return self._by_sample(decoder(self.data, self.for_parity))

    def cached(self) -> tf.data.Dataset:
        """Maps, caches, shuffles and batches.

        `shuffle()` cannot be given an order, so the cache holds the samples as one tensor, and
        each epoch permutes that and hands it out sample by sample.
        """
        others, augmenter = self._other_arrays(), self.augmenter

        @traced
        def shuffled(x: tf.Tensor) -> tf.data.Dataset:
            batch = self.data.batch_of(tf.gather(each, self.order) for each in (x, *others))
            moves = (self.moves.value(),) if self.moves is not None else ()
            return tf.data.Dataset.from_tensor_slices((*batch.pair, *moves))

        samples = tf.data.Dataset.from_tensor_slices(self.data.array("raw_train"))
        cache = samples.map(self._scale, AUTOTUNE).batch(self.data.samples).cache()
        samples = cache.flat_map(shuffled)
        if augmenter:
            augment = traced(lambda x, y, move: augmenter.sample(Batch.of(x, y), move).pair)
            samples = samples.map(augment, AUTOTUNE)
        batches = samples.batch(self.workload.step_rows)
        return batches.apply(tf.data.experimental.assert_cardinality(self.workload.steps_per_epoch))

    def _other_arrays(self) -> list[tf.Tensor]:
        """Every array but `x`, which a per-sample pipeline makes for itself."""
        _, *others = self.data.split("train").arrays.values()
        return [tf.constant(array) for array in others]

    def _batch_starts(self) -> tf.data.Dataset:
        return tf.data.Dataset.range(0, self.workload.epoch_rows, self.workload.step_rows)

    def _one_batch(self, whole_epoch: tf.Variable, start: tf.Tensor) -> tf.Tensor:
        return whole_epoch[start : start + self.workload.step_rows]

    def _by_batch(self, read: Callable[[tf.Tensor], Batch[tf.Tensor]]) -> tf.data.Dataset:
        @traced
        def batch_at(start: tf.Tensor) -> tuple[Any, Any]:
            batch = read(self._one_batch(self.order, start))
            if self.augmenter:
                batch = self.augmenter.batch(batch, self._one_batch(self.moves, start))
            return batch.pair

        return self._batch_starts().map(batch_at)

    def _by_sample(self, read: Callable[[tf.Tensor], tf.Tensor]) -> tf.data.Dataset:
        others = self._other_arrays()

        @traced
        def sample_at(position: tf.Tensor) -> tuple[Any, Any]:
            row = tf.gather(self.order, position)
            sample = self.data.batch_of(
                [self._scale(read(row)), *(tf.gather(a, row) for a in others)]
            )
            if self.augmenter:
                sample = self.augmenter.sample(sample, tf.gather(self.moves, position))
            return sample.pair

        positions = tf.data.Dataset.range(self.workload.epoch_rows)
        return positions.map(sample_at, AUTOTUNE).batch(self.workload.step_rows)

    def _scale(self, raw: tf.Tensor) -> tf.Tensor:
        if self.data.inputs == "tokens":
            return raw
        scaling = self.data.scaling
        x = raw if raw.dtype.is_floating else tf.cast(raw, tf.float32)
        mean, std = tf.constant(scaling.mean, x.dtype), tf.constant(scaling.std, x.dtype)
        return tf.cast((x / scaling.divisor - mean) / std, tf.float32)
