"""Gives arrays of images and masks their layout, channels and size."""

import math

import numpy as np
from PIL import Image

from suite.contract.layers import describe
from suite.data.raw import Flags, Reading, Rows
from suite.errors import BadInput

ALPHA_NOTICE = "The alpha channel is dropped."


def as_images(origin: str, x: Rows, dtype: np.dtype, stated: str | None, flags: Flags) -> Rows:
    """As (N, H, W, C). A source that has `stated` their kind has them in that layout already."""
    x, shape = x.mapped(lambda chunk: chunk.astype(dtype)), x.shape[1:]
    if len(shape) == 1 and (side := math.isqrt(shape[0])) ** 2 == shape[0]:
        return x.mapped(lambda chunk: chunk.reshape(-1, side, side, 1))
    if len(shape) == 2:
        return x.mapped(lambda chunk: chunk[..., None])
    if len(shape) != 3:
        raise BadInput(
            f"{origin} has the shape {x.shape}. Give images as (N, H, W), (N, H, W, C) or "
            "(N, C, H, W), or a table as (N, F)."
        )
    if stated or not _channels_come_first(origin, shape, flags.channels):
        return x
    return x.mapped(lambda chunk: chunk.transpose(0, 2, 3, 1))


def _channels_come_first(origin: str, shape: tuple[int, ...], given: int | None) -> bool:
    first, middle, last = shape
    for channels in ((1, 3, 4), (given,)):
        if first in channels or last in channels:
            return last not in channels
    if middle in (first, last):  # The two equal sides are those of a square.
        return middle != first
    if last == min(shape) or 2 * first <= min(middle, last):
        return last != min(shape)
    raise BadInput(
        f"{origin} has images of {describe(shape)}, whose channels could come first or last. Add "
        f"--channels {first} or --channels {last}."
    )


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


def fit_rows(x: Rows, reading: Reading) -> Rows:
    flags = reading.flags
    if x.shape[3] == 4 and x.dtype.kind == "u" and flags.channels != 4:
        reading.note(ALPHA_NOTICE)
        x = x.mapped(lambda chunk: chunk[..., :3])
    check_channels(x.shape[3], flags.channels)
    if not flags.channels and not flags.image_size:
        return x
    return x.mapped(
        lambda chunk: np.stack([fit(i, flags.channels, flags.image_size) for i in chunk])
    )


def check_channels(found: int, wanted: int | None) -> None:
    if wanted and wanted != found and {wanted, found} != {1, 3}:
        raise BadInput(
            f"--channels converts between 1 and 3, and cannot make {wanted} of {found}. Change it, "
            "or leave it out."
        )


def _resize(plane: np.ndarray, size: int) -> np.ndarray:
    image = Image.fromarray(plane if plane.dtype == np.uint8 else plane.astype(np.float32))
    return _as_type(np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)), plane.dtype)


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values.round() if dtype.kind == "u" else values).astype(dtype)


def aligned(origin: str, y: Rows, places: tuple[int, ...]) -> Rows:
    """Masks as (N, *places, channels). `places` is the samples' (H, W), or their (steps,)."""
    shape = y.shape[1:]
    if shape == places:
        return y.mapped(lambda chunk: chunk[..., None])
    if shape[:-1] == places:
        return y
    if shape[1:] == places:
        return y.mapped(lambda chunk: np.moveaxis(chunk, 1, -1))
    raise BadInput(
        f"{origin} has targets of the shape {describe(shape)} for samples of {describe(places)}. "
        "Give one target for each pixel or step, or a row of numbers for each sample."
    )


def nearest(masks: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Resizes (N, H, W, C) by the nearest pixel, since the mean of two classes is none."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(masks.shape[1:3], size, strict=True)
    )
    return masks[:, rows][:, :, columns]


def resized_masks(y: Rows, size: tuple[int, ...]) -> Rows:
    return y if y.shape[1:3] == size else y.mapped(lambda chunk: nearest(chunk, size))


def packed(colours: np.ndarray) -> np.ndarray:
    """Each colour as one number, which for bytes is 65536 R + 256 G + B."""
    return np.asarray(colours @ (1 << 8 * min(2, colours.itemsize)) ** np.array([2, 1, 0]))
