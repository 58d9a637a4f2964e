"""Gives images their layout, number type, channels and size."""

import math

import numpy as np
from PIL import Image

from suite.data.raw import Flags, Rows
from suite.errors import BadInput

_RANGES = {"uint8": 255, "uint16": 65535, "float32": 1}
ALPHA_NOTICE = "The alpha channel is dropped."
_CHANNELS = (1, 3, 4)


def channels_last(x: Rows, origin: str) -> Rows:
    if len(x.shape) == 3:
        return x.mapped(lambda chunk: chunk[..., None])
    if len(x.shape) != 4:
        raise BadInput(
            f"{origin} has the shape {x.shape}. Give images as (N, H, W), (N, H, W, C) or "
            "(N, C, H, W), or a table as (N, F)."
        )
    first, last = x.shape[1], x.shape[3]
    if last not in _CHANNELS and (first in _CHANNELS or (first < last and last == x.shape[2])):
        return x.mapped(lambda chunk: chunk.transpose(0, 2, 3, 1))
    return x


def as_square(x: Rows) -> Rows:
    side = math.isqrt(x.shape[1])
    return x.mapped(lambda chunk: chunk.reshape(-1, side, side, 1))


def fit(image: np.ndarray, channels: int | None, size: int | None) -> np.ndarray:
    """One (H, W, C) image, with other channels and a square size. Its number type stays."""
    if channels == 1 and image.shape[2] == 3:
        if image.dtype == np.uint8:
            image = np.asarray(Image.fromarray(image).convert("L"))[..., None]
        else:
            image = _as_type(image @ np.array([[0.299], [0.587], [0.114]]), image.dtype)
    if size and image.shape[:2] != (size, size):
        planes = [_resize(image[..., channel], size) for channel in range(image.shape[2])]
        image = np.stack(planes, axis=2)
    return image.repeat(3, axis=2) if channels == 3 and image.shape[2] == 1 else image


def fit_rows(x: Rows, flags: Flags, notices: list[str]) -> Rows:
    if x.shape[3] == 4 and x.dtype.kind == "u":
        notices.append(ALPHA_NOTICE)
        x = x.mapped(lambda chunk: chunk[..., :3])
    if flags.channels and x.shape[3] not in (1, 3):
        raise BadInput(f"--channels cannot convert images of {x.shape[3]} channels. Leave it out.")
    if not flags.channels and not flags.image_size:
        return x
    return x.mapped(
        lambda chunk: np.stack([fit(i, flags.channels, flags.image_size) for i in chunk])
    )


def _resize(plane: np.ndarray, size: int) -> np.ndarray:
    image = Image.fromarray(plane if plane.dtype == np.uint8 else plane.astype(np.float32))
    return _as_type(np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)), plane.dtype)


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values.round() if dtype.kind == "u" else values).astype(dtype)


def in_range_of(dtype: np.dtype, image: np.ndarray) -> np.ndarray:
    """For images of several depths in one source. White stays white."""
    if image.dtype == dtype:
        return image
    return (image * (_RANGES[dtype.name] / _RANGES[image.dtype.name])).astype(dtype)
