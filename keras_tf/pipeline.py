"""Batches from tf.data, in an order that is read from a variable as each epoch starts."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from keras_tf.augmenting import Augmenter, Batch
from keras_tf.image_files import decoder
from keras_tf.replicas import distributed
from suite.contract import Options, Workload

AUTOTUNE = tf.data.AUTOTUNE


class OnDevice:
    """All samples, where the model is. tf.data runs on the host and cannot keep them there."""

    def __init__(self, workload: Workload) -> None:
        data, self.augmenter = workload.data, Augmenter(workload)
        # Variables, because XLA would compile constants into the step.
        self.x = tf.Variable(data.array("x_train"), trainable=False)
        self.y = tf.Variable(data.array("y_train"), trainable=False)

    @tf.function(reduce_retracing=True, autograph=False)
    def gather(self, steps: tf.Tensor) -> Batch:
        """From row numbers, which with augmentation are the first column beside their moves."""
        rows = steps[:, 0] if self.augmenter.augmentation else steps
        # Once a variable itself has been gathered from, TensorFlow copies it for every other read.
        x, y = tf.gather(self.x.value(), rows), tf.gather(self.y.value(), rows)
        return self.augmenter.batch(x, y, steps[:, 1:]) if self.augmenter.augmentation else (x, y)


class Pipeline:
    def __init__(
        self,
        workload: Workload,
        options: Options,
        prefetch_to: str | None,
        strategy: tf.distribute.Strategy | None = None,
        for_parity: bool = False,
    ) -> None:
        self.workload, self.data, self.for_parity = workload, workload.data, for_parity
        self.augmenter = Augmenter(workload) if workload.augmentation else None
        with (strategy or tf.distribute.get_strategy()).scope():  # Each replica gets a copy.
            self.on_device = OnDevice(workload) if options["pipeline"] == "preload" else None
        self.gather = gather = self.on_device and self.on_device.gather
        if gather and strategy:
            everywhere = partial(strategy.run, lambda rows: gather(rows))
            self.gather = tf.function(
                lambda rows: everywhere((rows,)), reduce_retracing=True, autograph=False
            )
        with tf.device("CPU:0"):  # tf.data runs on the host.
            self.order = tf.Variable(workload.order(0), trainable=False)
            self.moves = tf.Variable(workload.moves(0), trainable=False) if self.augmenter else None
            self.y = tf.constant(self.data.array("y_train"))
            batches = getattr(self, options["pipeline"])()
        # The autotuner's thread can miss the signal to end. Keras then waits for it at the start
        # of the next epoch, for up to as long as the last one took: see docs/method.md.
        tuning = tf.data.Options()
        tuning.autotune.enabled = options["data_autotune"]
        self.on_host = batches = batches.with_options(tuning)
        if strategy:
            self.dataset = distributed(batches.prefetch(AUTOTUNE), strategy, tuning)
        elif prefetch_to:
            self.dataset = batches.apply(tf.data.experimental.prefetch_to_device(prefetch_to))
        else:
            self.dataset = batches.prefetch(AUTOTUNE)

    def begin_epoch(self, epoch: int) -> None:
        self.order.assign(self.workload.order(epoch))
        if self.moves is not None:
            self.moves.assign(self.workload.moves(epoch))

    def draw(self) -> int:
        batches = map(self.gather, self.dataset) if self.gather else self.dataset
        return sum(1 for _ in batches)

    def preload(self) -> tf.data.Dataset:
        """Row numbers only. The training step gathers those samples from `on_device`."""

        def planned(start: tf.Tensor) -> tf.Tensor:
            rows = self._from(self.order, start)
            if self.moves is None:
                return rows
            return tf.concat([rows[:, None], self._from(self.moves, start)], 1)

        return self._starts().map(planned)

    def host(self) -> tf.data.Dataset:
        """One gather for each batch, from samples that are scaled and in the host's memory."""
        x = tf.constant(self.data.array("x_train"))
        return self._by_batch(lambda rows: (tf.gather(x, rows), tf.gather(self.y, rows)))

    def stream(self) -> tf.data.Dataset:
        """Whole batches from the prepared file."""

        def read(rows: tf.Tensor) -> Batch:
            types = [tf.as_dtype(self.data.sample_type), self.y.dtype]
            x, y = tf.numpy_function(
                lambda rows: [*self.data.read_batch(rows).arrays.values()], [rows], types
            )
            shapes = (None, *self.data.shape), (None, *self.y.shape[1:])
            return tf.ensure_shape(x, shapes[0]), tf.ensure_shape(y, shapes[1])

        return self._by_batch(read)

    def per_sample(self) -> tf.data.Dataset:
        """Map, then batch."""
        raw = tf.constant(self.data.array("raw_train"))
        return self._by_sample(lambda row: tf.gather(raw, row))

    def files(self) -> tf.data.Dataset:
        """Read, decode and resize a file for each sample."""
        return self._by_sample(decoder(self.data, self.for_parity))

    def cached(self) -> tf.data.Dataset:
        """Map, cache, shuffle, batch.

        `shuffle()` cannot be given an order, so the cache holds the samples as one tensor, and
        each epoch permutes that and hands it out sample by sample.
        """

        def shuffled(x: tf.Tensor) -> tf.data.Dataset:
            permuted = tf.gather(x, self.order), tf.gather(self.y, self.order)
            moves = (self.moves.value(),) if self.moves is not None else ()
            return tf.data.Dataset.from_tensor_slices((*permuted, *moves))

        samples = tf.data.Dataset.from_tensor_slices(self.data.array("raw_train"))
        cache = samples.map(self._scale, AUTOTUNE).batch(self.data.samples).cache()
        samples = cache.flat_map(shuffled)
        if self.augmenter:
            samples = samples.map(self.augmenter.sample, AUTOTUNE)
        batches = samples.batch(self.workload.step_rows)
        return batches.apply(tf.data.experimental.assert_cardinality(self.workload.steps_per_epoch))

    def _starts(self) -> tf.data.Dataset:
        return tf.data.Dataset.range(0, self.workload.epoch_rows, self.workload.step_rows)

    def _from(self, plan: tf.Variable, start: tf.Tensor) -> tf.Tensor:
        return plan[start : start + self.workload.step_rows]

    def _by_batch(self, read: Callable[[tf.Tensor], Batch]) -> tf.data.Dataset:
        def batch(start: tf.Tensor) -> Batch:
            x, y = read(self._from(self.order, start))
            return (
                self.augmenter.batch(x, y, self._from(self.moves, start))
                if self.augmenter
                else (x, y)
            )

        return self._starts().map(batch)

    def _by_sample(self, read: Callable[[tf.Tensor], tf.Tensor]) -> tf.data.Dataset:
        def sample(position: tf.Tensor) -> Batch:
            row = tf.gather(self.order, position)
            x, y = self._scale(read(row)), tf.gather(self.y, row)
            if self.augmenter:
                return self.augmenter.sample(x, y, tf.gather(self.moves, position))
            return x, y

        positions = tf.data.Dataset.range(self.workload.epoch_rows)
        return positions.map(sample, AUTOTUNE).batch(self.workload.step_rows)

    def _scale(self, raw: tf.Tensor) -> tf.Tensor:
        if self.data.inputs == "tokens":
            return raw
        scaling = self.data.scaling
        x = raw if raw.dtype.is_floating else tf.cast(raw, tf.float32)
        mean, std = tf.constant(scaling.mean, x.dtype), tf.constant(scaling.std, x.dtype)
        return tf.cast((x / scaling.divisor - mean) / std, tf.float32)
