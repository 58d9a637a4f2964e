"""Crops and flips in TensorFlow's operations: a whole batch at once, or one sample."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from suite.contract import Batch
from suite.contract.sampler import Sampler


class Augmenter:
    def __init__(self, sampler: Sampler, size: tuple[int, ...]) -> None:
        self.fills, self.augmentation, self.size = sampler.fills, sampler.augmentation, size

    def batch(self, batch: Batch[tf.Tensor], moves: tf.Tensor) -> Batch[tf.Tensor]:
        height, width = self.size
        top, left, flip = (moves[:, column, None] for column in range(3))
        across = tf.range(width, dtype=moves.dtype)
        rows = top + tf.range(height, dtype=moves.dtype)
        columns = left + tf.where(flip > 0, across[::-1], across)

        def move(images: tf.Tensor) -> tf.Tensor:
            if self.augmentation.crop:
                images = tf.gather(images, rows, axis=1, batch_dims=1)
            return tf.gather(images, columns, axis=2, batch_dims=1)

        return self._pad_and_move(batch, move, height_axis=1)

    def sample(self, sample: Batch[tf.Tensor], move: tf.Tensor) -> Batch[tf.Tensor]:
        """Does what tf.image's random_crop and random_flip_left_right do, with our numbers."""

        def moved(image: tf.Tensor) -> tf.Tensor:
            if self.augmentation.crop:
                channels = image.shape[2:]
                start = tf.pad(tf.cast(move[:2], tf.int32), [(0, len(channels))])
                image = tf.slice(image, start, (*self.size, *channels))
            if self.augmentation.flip:
                return tf.cond(move[2] > 0, lambda: tf.reverse(image, [1]), lambda: image)
            return image

        return self._pad_and_move(sample, moved, height_axis=0)

    def _pad_and_move(
        self, batch: Batch[tf.Tensor], move: Callable[[tf.Tensor], tf.Tensor], height_axis: int
    ) -> Batch[tf.Tensor]:
        moved = {}
        for name, fill in self.fills.items():
            images = batch.arrays[name]
            if pad := self.augmentation.padding:
                widths = np.zeros((len(images.shape), 2), int)
                widths[height_axis : height_axis + 2] = pad
                images = tf.pad(images, widths.tolist())
                if fill.ndim:  # tf.pad cannot give each channel its own value.
                    border = np.full((*np.add(self.size, 2 * pad), len(fill)), fill)
                    border[pad:-pad, pad:-pad] = 0
                    images += border
            moved[name] = move(images)
        return batch.updated(moved)
