"""Targets with a value for each pixel of an image, or for each step of a sequence."""

import numpy as np

from suite.contract.layers import describe
from suite.data.raw import Rows
from suite.data.tasks import is_one_hot, is_ticks
from suite.errors import BadInput

#: More distinct values than this are no classes, unless the user says so.
MOST_CLASSES = 256


def aligned(origin: str, y: Rows, places: tuple[int, ...]) -> Rows:
    """As (N, *places, channels). `places` is the samples' (H, W) as read, or their (steps,)."""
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


def nearest(old: int, new: int) -> np.ndarray:
    """The pixels that a side keeps when it is resized. A mean of two classes would be none."""
    return ((np.arange(new) + 0.5) * old / new).astype(int)


def resized(y: Rows, size: tuple[int, ...]) -> Rows:
    if y.shape[1:-1] == size:
        return y
    rows, columns = map(nearest, y.shape[1:3], size)
    return y.mapped(lambda chunk: chunk[:, rows][:, :, columns])


def one_value_each(origin: str, y: Rows) -> Rows:
    """From one-hot channels or colours to one number for each place."""
    if y.shape[-1] == 1:
        return y.mapped(lambda chunk: chunk[..., 0])
    if all(map(is_one_hot, y.chunks())):
        return y.mapped(lambda chunk: chunk.argmax(-1))
    if y.shape[-1] == 3 and y.dtype == np.uint8 and not all(map(is_ticks, y.chunks())):
        return y.mapped(lambda chunk: chunk @ np.array([1 << 16, 1 << 8, 1]))
    raise BadInput(
        f"{origin} has masks of {y.shape[-1]} channels, which are neither one-hot nor colours. "
        "Give one class for each pixel, or add --task multilabel or --task regression."
    )


def distinct_values(y: Rows, limit: int) -> np.ndarray | None:
    """None if they are not whole numbers, or more than `limit`."""
    values = np.empty(0)
    for chunk in y.chunks():
        values = np.union1d(values, np.unique(chunk))
        if len(values) > limit or not (np.isfinite(values) & (values == values.round())).all():
            return None
    return values


def task_of_masks(origin: str, y: Rows, notices: list[str]) -> str:
    if any(chunk.dtype.kind == "f" and (chunk != chunk.round()).any() for chunk in y.chunks()):
        notices.append("The targets have fractions, so the task is regression.")
        return "regression"
    if distinct_values(one_value_each(origin, y), MOST_CLASSES) is None:
        raise BadInput(
            f"{origin} has targets of over {MOST_CLASSES} different values. Add --task regression "
            "if they are quantities, or --task segmentation if they are classes."
        )
    return "segmentation"


def numbered(y: Rows, values: np.ndarray) -> Rows:
    """Each value's place in `values`, which are sorted and hold them all."""
    return y.mapped(lambda chunk: np.searchsorted(values, chunk).astype(np.int64))
