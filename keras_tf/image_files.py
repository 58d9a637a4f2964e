"""Decodes and resizes a sample's file in tf.data, for the `files` pipeline."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from suite.contract import Dataset

#: After resizing or greying, TensorFlow's pixels can be this many levels from Pillow's.
_ROUNDING = 2


def decoder(data: Dataset, for_parity: bool) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a function from a row's number to its image.

    For parity, a pixel that differs from the prepared one only by rounding gets that one's value.
    """
    files = data.image_files()
    paths, plain = map(tf.constant, zip(*files, strict=True))
    prepared = tf.constant(data.array("raw_train")) if for_parity else None

    def with_pillow(row: np.ndarray) -> np.ndarray:
        """Reads what TensorFlow cannot: other formats, and images with an EXIF rotation."""
        from suite.frameworks.image_files import load_image

        return np.asarray(load_image(*files[row], data.shape)).reshape(data.shape)

    def decode(row: tf.Tensor) -> tf.Tensor:
        image = tf.cond(
            tf.gather(plain, row),
            lambda: _resized(_read(tf.gather(paths, row)), data.shape),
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


def _resized(image: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    def converted() -> tf.Tensor:
        resized = tf.image.resize(image, shape[:2], antialias=True)
        colour = tf.broadcast_to(resized, (*shape[:2], 3))
        fitted = tf.image.rgb_to_grayscale(colour) if shape[2] == 1 else colour
        return tf.saturate_cast(tf.round(fitted), tf.uint8)

    return tf.cond(tf.reduce_all(tf.shape(image) == shape), lambda: image, converted)
