"""Crops and flips in TensorFlow's operations: a whole batch at once, or one sample."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from suite.contract import Workload

Batch = tuple[tf.Tensor, tf.Tensor]


class Augmenter:
    def __init__(self, workload: Workload) -> None:
        self.data, self.augmentation = workload.data, workload.augmentation

    def batch(self, x: tf.Tensor, y: tf.Tensor, moves: tf.Tensor) -> Batch:
        height, width, _ = self.data.shape
        top, left, flip = (moves[:, column, None] for column in range(3))
        across = tf.range(width, dtype=moves.dtype)
        rows = top + tf.range(height, dtype=moves.dtype)
        columns = left + tf.where(flip > 0, across[::-1], across)

        def move(images: tf.Tensor) -> tf.Tensor:
            if self.augmentation.crop:
                images = tf.gather(images, rows, axis=1, batch_dims=1)
            return tf.gather(images, columns, axis=2, batch_dims=1)

        return self._both(x, y, move, height_axis=1)

    def sample(self, x: tf.Tensor, y: tf.Tensor, move: tf.Tensor) -> Batch:
        """What tf.image's random_crop and random_flip_left_right do, with the plan's numbers."""

        def moved(image: tf.Tensor) -> tf.Tensor:
            if self.augmentation.crop:
                channels = image.shape[2:]
                start = tf.pad(tf.cast(move[:2], tf.int32), [(0, len(channels))])
                image = tf.slice(image, start, (*self.data.shape[:2], *channels))
            if self.augmentation.flip:
                return tf.cond(move[2] > 0, lambda: tf.reverse(image, [1]), lambda: image)
            return image

        return self._both(x, y, moved, height_axis=0)

    def _both(
        self, x: tf.Tensor, y: tf.Tensor, move: Callable[[tf.Tensor], tf.Tensor], height_axis: int
    ) -> Batch:
        rim, masks = self.augmentation.padding, bool(self.data.task.places)

        def padded(images: tf.Tensor) -> tf.Tensor:
            spatial = (height_axis, height_axis + 1)
            return tf.pad(images, [(rim * (a in spatial),) * 2 for a in range(len(images.shape))])

        if rim:
            # tf.pad fills all channels with one value.
            height, width, channels = self.data.shape
            border = np.full((height + 2 * rim, width + 2 * rim, channels), self.data.black)
            border[rim:-rim, rim:-rim] = 0
            x, y = padded(x) + border, padded(y) if masks else y
        return move(x), move(y) if masks else y
