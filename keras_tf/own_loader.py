"""The pipeline for the user's loader: a tf.data pipeline as it is, and any other through Python."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from keras_tf.preload import autotuning
from suite.contract import Batch
from suite.contract.loader import Variant
from suite.errors import BadInput, abort
from suite.loaders.conversion import Arrays


class FromLoader:
    """It counts in the step, since a tf.data pipeline hands nothing to Python."""

    def __init__(self, source: Any, autotune: bool) -> None:
        self.source, self.feed, self.epoch = source, self, 0
        self.counts = tf.Variable([0, 0], dtype=tf.int64, trainable=False)
        batches = self._dataset(autotune)
        length = tf.data.experimental.assert_cardinality(source.steps)
        self.dataset = self.on_host = batches.apply(length)

    def _dataset(self, autotune: bool) -> tf.data.Dataset:
        opened, how = self.source.opened, self.source.conversion
        if opened and opened.library == "tensorflow" and not how.pads:
            tensors = Arrays(tf.experimental.numpy, tf.convert_to_tensor)

            @tf.autograph.experimental.do_not_convert
            def convert(*parts: Any) -> Any:
                return how.pair(parts if parts[1:] else parts[0], tensors)

            return opened.loader.take(self.source.steps).map(convert)

        def spec(_: str, shape: tuple[int, ...], dtype: str) -> tf.TensorSpec:
            free = how.varies and shape[:1] == how.inputs["x"][1][:1]
            return tf.TensorSpec((None, None, *shape[1:]) if free else (None, *shape), dtype)

        # This is how `fit` itself reads a DataLoader.
        specs = (spec(*each) for each in (how.inputs | how.targets).values())
        signature = Batch.named(how.inputs, how.targets, specs).pair
        batches = tf.data.Dataset.from_generator(self._batches, output_signature=signature)
        return batches.with_options(autotuning(autotune))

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
            self.dataset = self.on_host.cache().with_options(autotuning(False))
            self.draw()
        else:
            self.source.vary(variant)
            self.dataset = self.on_host
