"""The pipeline for the user's loader: a tf.data pipeline as it is, and any other through Python."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from suite.contract import Batch, Options, Workload
from suite.contract.loader import Variant
from suite.errors import BadInput, abort
from suite.loaders.feeding import Arrays, Feed


class FromLoader:
    """It counts in the step, since a tf.data pipeline hands nothing to Python."""

    def __init__(self, workload: Workload, options: Options) -> None:
        self.workload, self.options, self.epoch = workload, options, 0
        self.source, self.feed = Feed(workload, options, Arrays()), self
        self.counts = tf.Variable([0, 0], dtype=tf.int64, trainable=False)
        self.dataset = self.on_host = self._dataset()

    def _dataset(self) -> tf.data.Dataset:
        data, source, steps = self.workload.data, self.source, self.workload.steps_per_epoch
        if data.loader and data.loader.library == "tensorflow" and not data.loader.pads:
            tensors = Arrays(tf.experimental.numpy, tf.convert_to_tensor)

            @tf.autograph.experimental.do_not_convert
            def convert(*parts: Any) -> tuple[Any, Any]:
                return source.converted(parts if parts[1:] else parts[0], tensors)

            batches = source.opened.loader.take(steps).map(convert)
        else:  # This is how `fit` itself reads a DataLoader.

            def spec(like: Any) -> tf.TensorSpec:
                free = 2 if data.varies and like.shape[1:2] == data.shape[:1] else 1
                return tf.TensorSpec((None,) * free + like.shape[free:], like.dtype)

            specs = data.batch_of(map(spec, source.like.values())).pair
            batches = tf.data.Dataset.from_generator(self._batches, output_signature=specs)
            tuning = tf.data.Options()
            tuning.autotune.enabled = self.options["data_autotune"]
            batches = batches.with_options(tuning)
        return batches.apply(tf.data.experimental.assert_cardinality(steps))

    def _batches(self) -> Iterator[tuple[Any, Any]]:
        try:
            yield from self.source.batches(self.epoch)
        except BadInput as error:  # TensorFlow would make it an error of its own.
            abort(str(error))

    def begin_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        if not epoch:
            self.counts.assign([0, 0])

    def draw(self) -> int:
        return sum(1 for _ in self.dataset)

    def adapt_train_step(self, model: keras.Model) -> None:
        train_step = model.train_step

        def counting(pair: tuple[Any, Any]) -> Any:
            x = Batch.of(*pair).inputs["x"]
            self.counts.assign_add(tf.cast([tf.shape(x)[0], tf.size(x)], tf.int64))
            return train_step(pair)

        model.train_step = counting

    @property
    def trained_on(self) -> tuple[int, int]:
        samples, tokens = self.counts.numpy().tolist()
        return samples, tokens

    def vary(self, variant: Variant) -> None:
        if variant == "preloaded":
            tuning = tf.data.Options()
            tuning.autotune.enabled = False
            self.dataset = self.on_host.cache().with_options(tuning)
            self.draw()
        else:
            self.source.vary(variant)
            self.dataset = self.on_host
