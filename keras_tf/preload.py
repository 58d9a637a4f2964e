"""Keeps all samples where the model is. tf.data runs on the host, and cannot do that."""

from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_tf.augmentation import Augmenter
from suite.contract import Batch
from suite.contract.sampler import Sampler


class EpochOrder:
    """Variables for an epoch's order and, with augmentation, for its moves."""

    def __init__(self, sampler: Sampler, shape: tuple[int, ...]) -> None:
        self.sampler = sampler
        self.order = tf.Variable(sampler.order(0), trainable=False)
        self.augmenter = Augmenter(sampler, shape[:2]) if sampler.augmentation else None
        self.moves = tf.Variable(sampler.moves(0), trainable=False) if self.augmenter else None

    def begin_epoch(self, epoch: int) -> None:
        self.order.assign(self.sampler.order(epoch))
        if self.moves is not None:
            self.moves.assign(self.sampler.moves(epoch))


class OnDevice(EpochOrder):
    dataset: tf.data.Dataset

    def __init__(self, samples: Batch[np.ndarray], sampler: Sampler) -> None:
        super().__init__(sampler, samples.inputs["x"].shape[1:])
        # They are variables, because XLA would compile constants into the step.
        self.samples = samples.map(partial(tf.Variable, trainable=False))

    def positions(self) -> tf.data.Dataset:
        """Yields what `gather` takes. A `map` would be set up anew in every epoch."""
        whole = tf.data.Dataset.from_tensors(np.arange(self.sampler.rows))
        batches = whole.rebatch(self.sampler.batch_size)
        return batches.apply(tf.data.experimental.assert_cardinality(self.sampler.steps))

    @tf.function(reduce_retracing=True, autograph=False)
    def gather(self, positions: tf.Tensor) -> tuple[Any, Any]:
        """Takes positions in the epoch's order."""

        def take(variable: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
            # Once a variable itself has been gathered from, TensorFlow copies it for other reads.
            return tf.gather(variable.value(), rows)

        batch = self.samples.map(partial(take, rows=take(self.order, positions)))
        if self.augmenter:
            batch = self.augmenter.batch(batch, take(self.moves, positions))
        return batch.pair

    def adapt_train_step(self, model: keras.Model) -> None:
        """`fit` gets only positions, so its step must gather the samples."""
        train_step = model.train_step
        model.train_step = lambda positions: train_step(self.gather(positions))


def autotuning(enabled: bool) -> tf.data.Options:
    """The autotuner's thread can miss the signal to end. Keras then waits for it at the start of
    the next epoch, for up to as long as the last one took."""
    options = tf.data.Options()
    options.autotune.enabled = enabled
    return options


def prefetched(batches: tf.data.Dataset, device: str | None) -> tf.data.Dataset:
    if device:
        return batches.apply(tf.data.experimental.prefetch_to_device(device))
    return batches.prefetch(tf.data.AUTOTUNE)
