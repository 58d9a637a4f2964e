"""Decides what kind of input the samples are, and gives them its shape and number type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suite.contract.layers import Shape, describe
from suite.data import pixels
from suite.data.raw import Flags, Raw, Rows
from suite.data.scaling import Statistics, measure
from suite.data.targets import Geometry
from suite.errors import BadInput

INPUT_WORDS = {"images": "images", "table": "a table", "sequence": "sequences", "tokens": "tokens"}
_LARGEST_ID = 2**31 - 1


@dataclass(frozen=True)
class Inputs:
    kind: str
    #: For each split.
    samples: Sequence[Rows]
    #: The other kinds that they could be, each with its shape.
    readings: tuple[tuple[str, Shape], ...]
    geometry: Geometry


def read_inputs(raw: Raw, flags: Flags, notices: list[str]) -> Inputs:
    values = _Values(raw)
    natural = _natural_kind(raw, values)
    kind = flags.inputs or natural
    if not flags.inputs and not raw.inputs and not raw.fitted:
        notices += _doubts(kind, values)
    samples, places = [split.x for split in values.splits], values.shape[:1]
    if kind == "images" or (natural == "images" and len(values.shape) > 1):
        if not raw.fitted:
            pairs = zip(values.splits, samples, strict=True)
            samples = [_as_images(split.origin, x, values.pixel_type) for split, x in pairs]
        places = samples[0].shape[1:3]
        if not raw.fitted and (kind == "images" or flags.image_size or flags.channels):
            samples = [pixels.fit_rows(x, flags, notices) for x in samples]
    elif flags.image_size or flags.channels:
        raise BadInput(
            f"{raw.train.origin} is {INPUT_WORDS[kind]}, not images. Leave out --image-size and "
            "--channels."
        )
    shapes = _shapes(samples[0].shape[1:], values)
    if kind not in shapes:
        needs = {
            "images": "Give images as (N, H, W), (N, H, W, C) or (N, C, H, W)",
            "sequence": "Give sequences as (N, steps, features)",
            "tokens": "Give token ids as (N, steps) whole numbers from 0 up",
        }[kind]
        raise BadInput(
            f"{raw.train.origin} has samples of {describe(values.shape)} that cannot be "
            f"{INPUT_WORDS[kind]}. {needs}, or leave out --inputs."
        )
    if kind != "images":
        places = shapes[kind][:1] * (kind != "table")
        samples = [_reshaped(x, samples[0].shape[1:], shapes[kind], kind) for x in samples]
    resized = samples[0].shape[1:3] if kind == "images" else places
    others = tuple(each for each in shapes.items() if each[0] != kind and not flags.inputs)
    return Inputs(kind, samples, others, Geometry(kind == "images", places, resized))


class _Values:
    """What all splits hold. It reads them only if it is asked."""

    def __init__(self, raw: Raw) -> None:
        self.splits = [split for split in (raw.train, raw.test) if split]
        self.shape = raw.train.x.shape[1:]
        types = {split.x.dtype.newbyteorder("=") for split in self.splits}
        self.dtype = types.pop() if len(types) == 1 else np.dtype(np.float64)

    @cached_property
    def seen(self) -> list[Statistics]:
        return [measure(split.x.chunks(), split.origin) for split in self.splits]

    @property
    def high(self) -> float:
        return max(each.high for each in self.seen)

    @property
    def are_counts(self) -> bool:
        return all(each.whole_numbers and each.low >= 0 for each in self.seen)

    @property
    def pixel_type(self) -> np.dtype:
        """The narrowest that holds them."""
        if self.dtype in (np.uint8, np.uint16):
            return self.dtype
        whole, high = self.are_counts, self.high
        # Black-and-white images as booleans or floats are in [0, 1] already.
        if whole and high <= 255 and (high > 1 or self.dtype.kind in "iu" or self.shape == (784,)):
            return np.dtype(np.uint8)
        return np.dtype(np.uint16 if whole and 255 < high <= 65535 else np.float32)


def _natural_kind(raw: Raw, values: _Values) -> str:
    shape = values.shape
    if raw.inputs:
        return raw.inputs
    if len(shape) == 1:
        pictures = shape == (784,) and not raw.fitted and values.pixel_type == np.uint8
        return "images" if pictures else "table"
    if len(shape) == 2 and max(shape) >= 2 * min(shape):
        narrow = 4 if values.pixel_type == np.uint8 else 16
        return "sequence" if min(shape) <= narrow else "images"
    return "images"


def _doubts(kind: str, values: _Values) -> list[str]:
    shape = values.shape
    if kind == "sequence":
        return [
            f"The samples are read as sequences of {shape[0]:,} steps by {shape[1]:,} features. If "
            "they are images, add --inputs images."
        ]
    if len(shape) == 2 and shape[0] != shape[1] and values.pixel_type != np.uint8:
        return [
            f"The samples are read as grey images of {describe(shape)}. If they are sequences of "
            "steps by features, add --inputs sequence."
        ]
    if kind == "table" and shape[0] >= 8 and values.are_counts and values.high >= 20:
        # Every step draws on one vocabulary, while a table's columns each have their own range.
        spread = np.array(values.seen[0].std)
        if np.median(spread) >= spread.max() / 2:
            return [
                "The samples are whole numbers, and are standardised as a table's columns. If they "
                "are token ids, add --inputs tokens."
            ]
    return []


def _as_images(origin: str, x: Rows, dtype: np.dtype) -> Rows:
    x = x.mapped(lambda chunk: chunk.astype(dtype))
    if len(x.shape) == 2 and math.isqrt(x.shape[1]) ** 2 == x.shape[1]:
        return pixels.as_square(x)
    return pixels.channels_last(x, origin)


def _shapes(shape: Shape, values: _Values) -> dict[str, Shape]:
    """For each kind that samples of this shape can be."""
    size, grey = math.prod(shape), shape[:2] if shape[2:] == (1,) else shape
    found: dict[str, Shape] = {}
    if len(values.shape) == 1 or values.shape[1:] == (1,):
        if values.are_counts and values.high <= _LARGEST_ID:
            found["tokens"] = (size,)
        grey = (size, 1) if len(shape) == 1 else grey
    if len(grey) == 2:
        found["sequence"] = grey
    if len(shape) > 1:
        found["images"] = (*shape, 1)[:3]
    elif math.isqrt(size) ** 2 == size > 1:
        found["images"] = (math.isqrt(size), math.isqrt(size), 1)
    return found | {"table": (size,)}


def _reshaped(x: Rows, usual: Shape, shape: Shape, kind: str) -> Rows:
    if x.shape[1:] != usual:
        return x  # It is refused for differing from the training split.
    dtype = np.int64 if kind == "tokens" else np.float64
    return x.mapped(lambda chunk: chunk.astype(dtype).reshape(-1, *shape))
