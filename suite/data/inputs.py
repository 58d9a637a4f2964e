"""Decides what kind of input the samples are, and gives them its shape and number type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from suite.contract.layers import Shape, describe
from suite.data import pixels
from suite.data.extra_inputs import read_extra_inputs
from suite.data.features import read_columns
from suite.data.images import holds_files, pictures_in, read_images
from suite.data.next_token import steps_ahead
from suite.data.raw import Reading, Rows
from suite.data.scaling import Statistics, measure
from suite.data.table import Samples, Table
from suite.data.text_columns import text_column
from suite.data.tokens import Tokens, as_rows
from suite.errors import BadInput

INPUT_WORDS = {"images": "images", "table": "a table", "sequence": "sequences", "tokens": "tokens"}
_LARGEST_ID = 2**31 - 1


@dataclass(frozen=True)
class Inputs:
    kind: str
    x: Rows
    #: The other kinds that they could be, each with its shape.
    readings: tuple[tuple[str, Shape], ...]
    #: The pixels or steps that targets may follow, before any resizing.
    places: tuple[int, ...]
    #: What the model gets beside `x`, by name.
    extra: dict[str, Rows]
    #: The size of the tokenizer's vocabulary, if the ids come from one.
    vocabulary: int


def read_inputs(samples: Samples, reading: Reading) -> Inputs:
    flags, origin = reading.flags, samples.first.origin
    extra = read_extra_inputs(samples, reading)
    if text := _read_text(samples, reading):
        extra |= text.extra
        return Inputs("tokens", text.ids, (), text.ids.shape[1:], extra, text.vocabulary)
    parts, stated = _arrays(samples, reading)
    values, decoded = _Values(parts, origin), stated == "files"
    natural = "images" if decoded else stated or _natural_kind(values)
    if not stated and (flags.task == "next_token" or _has_next_tokens(samples.first)):
        natural = stated = "tokens"
    kind, places = flags.inputs or natural, values.shape[:1]
    if not flags.inputs and not stated:
        reading.notices += _doubts(kind, values)
    if kind == "images" or (natural == "images" and len(values.shape) > 1):
        if not decoded:
            parts = [pixels.as_images(origin, x, values.pixel_type, stated, flags) for x in parts]
        places = parts[0].shape[1:3]
        if not decoded and (kind == "images" or flags.image_size or flags.channels):
            parts = [pixels.fit_rows(x, reading) for x in parts]
    elif flags.image_size or flags.channels:
        raise BadInput(
            f"{origin} is {INPUT_WORDS[kind]}, not images. Leave out --image-size and --channels."
        )
    if odd := [x.shape[1:] for x in parts if x.shape[1:] != parts[0].shape[1:]]:
        raise BadInput(
            f"{samples.tables[-1].origin} has samples of the shape {odd[0]} and the training split "
            f"of {parts[0].shape[1:]}. Check that they belong together, or add --image-size N."
        )
    x = Rows.joined(parts)
    if samples.first.transposed and len(x.shape) == 4:
        reading.note("EMNIST stores its images on their side. They are turned upright.")
        x = x.mapped(lambda chunk: chunk.swapaxes(1, 2))
    if kind not in (shapes := _shapes(x.shape[1:], values)):
        needs = {
            "sequence": "Give sequences as (N, steps, features)",
            "tokens": "Give token ids as (N, steps) whole numbers from 0 up",
        }[kind]
        raise BadInput(
            f"{origin} has samples of {describe(values.shape)} that cannot be "
            f"{INPUT_WORDS[kind]}. {needs}, or leave out --inputs."
        )
    if kind != "images":
        places = () if kind == "table" else shapes[kind][:1]
        dtype = np.int64 if kind == "tokens" else np.float64
        x = x.mapped(lambda chunk: chunk.astype(dtype, copy=False).reshape(-1, *shapes[kind]))
    certain = flags.inputs or samples.first.vocabulary
    others = tuple(each for each in shapes.items() if each[0] != kind and not certain)
    return Inputs(kind, x, others, places, extra, samples.first.vocabulary)


def _has_next_tokens(table: Table) -> bool:
    return bool(table.x and table.y and steps_ahead(table.x, table.y) == 1)


def _read_text(samples: Samples, reading: Reading) -> Tokens | None:
    """A table's text is tokenised if tokens are asked for, and it has no column of ids."""
    first, flags = samples.first, reading.flags
    if first.x or (flags.inputs or (flags.tokenizer and "tokens")) != "tokens":
        return None
    if "input_ids" in first.keys or (column := text_column(first, reading)) is None:
        return None
    # Beside ids in a list or in many columns, a text is only a remark.
    has_ids = len(first.names) > 8 or any(map(pa.types.is_list, first.cells.schema.types))
    if has_ids and not flags.tokenizer:
        return None
    tokens = as_rows(samples.column(column).fill_null(""), reading)
    size = tokens.ids.shape[1]
    cut = sum(int(chunk[:, -1].sum()) for chunk in tokens.extra["attention_mask"].chunks())
    reading.note(
        f"The samples are the texts in {first.named([column])}, padded or cut off to {size:,} "
        f"tokens, which {cut:,} of them fill."
    )
    others = first.named(c for c in range(len(first.names)) if c not in (column, *samples.label))
    reading.left_out([others] if others else [])
    return tokens


def _arrays(samples: Samples, reading: Reading) -> tuple[list[Rows], str | None]:
    """The samples as the source holds them, and their kind if it says so."""
    first, parts = samples.first, [table.x for table in samples.tables if table.x]
    if not parts:
        x, kind = read_columns(samples, reading)
        return [x], kind
    if reading.flags.drop and not first.vocabulary:
        raise BadInput(
            f"--drop is for a table's columns, and {first.origin} has none. Leave it out."
        )
    if holds_files(first.x):
        return [read_images(pictures_in(samples, 0, parts), reading)], "files"
    for table, x in zip(samples.tables, parts, strict=True):
        if x.dtype.kind not in "buif" or len(x.shape) < 2:
            raise BadInput(
                f"{table.origin} holds {x.dtype} values of the shape {x.shape}. Give numbers, with "
                "one image or one row of features for each sample."
            )
    return parts, first.inputs


class _Values:
    """What all splits hold. It reads them only if it is asked."""

    def __init__(self, parts: Sequence[Rows], origin: str) -> None:
        self.parts, self.origin, self.shape = parts, origin, parts[0].shape[1:]
        types = {x.dtype.newbyteorder("=") for x in parts}
        self.dtype = types.pop() if len(types) == 1 else np.dtype(np.float64)

    @cached_property
    def seen(self) -> list[Statistics]:
        return [measure(x.chunks(), self.origin) for x in self.parts]

    @property
    def high(self) -> float:
        return max(each.high for each in self.seen)

    @property
    def are_counts(self) -> bool:
        start = self.parts[0].take(np.arange(1))  # It spares most tables a pass over all rows.
        return bool((start == np.abs(start * 1.0).round()).all()) and all(
            each.whole_numbers and each.low >= 0 for each in self.seen
        )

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


def _natural_kind(values: _Values) -> str:
    shape = values.shape
    if len(shape) == 1:
        return "images" if shape == (784,) and values.pixel_type == np.uint8 else "table"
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
