"""Decodes and resizes a sample's file in tf.data, for the `files` pipeline."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from suite.contract import Dataset

#: By how many of 255 levels TensorFlow's resizing and greying can round otherwise than Pillow's.
_ROUNDING = 2


def decoder(data: Dataset, for_parity: bool) -> Callable[[tf.Tensor], tf.Tensor]:
    """From a row's number to its sample. For parity, what differs only by rounding is set equal."""
    files = data.image_files()
    paths, plain = map(tf.constant, zip(*files, strict=True))
    prepared = tf.constant(data.array("raw_train")) if for_parity else None

    def with_pillow(row: np.ndarray) -> np.ndarray:
        """TensorFlow has no EXIF rotation, and reads fewer formats."""
        from suite.frameworks.image_files import load_picture

        return np.asarray(load_picture(*files[row], data.shape)).reshape(data.shape)

    def decode(row: tf.Tensor) -> tf.Tensor:
        image = tf.cond(
            tf.gather(plain, row),
            lambda: _fitted(_read(tf.gather(paths, row)), data.shape),
            lambda: tf.numpy_function(with_pillow, [row], tf.uint8, stateful=False),
        )
        image = tf.ensure_shape(image, data.shape)
        if prepared is None:
            return image
        wanted = tf.gather(prepared, row)
        apart = tf.abs(tf.cast(image, tf.int32) - tf.cast(wanted, tf.int32))
        return tf.where(apart <= _ROUNDING, wanted, image)

    return decode


def _read(path: tf.Tensor) -> tf.Tensor:
    content = tf.io.read_file(path)
    return tf.cond(
        tf.io.is_jpeg(content),
        # The default method differs from Pillow's by up to four levels.
        lambda: tf.io.decode_jpeg(content, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_png(content),
    )


def _fitted(image: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    def converted() -> tf.Tensor:
        resized = tf.image.resize(image, shape[:2], antialias=True)
        colour = tf.broadcast_to(resized, (*shape[:2], 3))
        fitted = tf.image.rgb_to_grayscale(colour) if shape[2] == 1 else colour
        return tf.saturate_cast(tf.round(fitted), tf.uint8)

    return tf.cond(tf.reduce_all(tf.shape(image) == shape), lambda: image, converted)
