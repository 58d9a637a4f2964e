"""Data that is handed over in Python: arrays, a DataFrame or a torch Dataset."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from suite.data import pixels
from suite.data.raw import Flags, Reading, Rows
from suite.data.readers.arrays import read_arrays
from suite.data.readers.tables import read_frame
from suite.data.table import Part, Table
from suite.errors import BadInput


def read_object(source: Any, reading: Reading) -> list[Part]:
    if isinstance(source, Mapping):
        arrays = {key: partial(_rows, value) for key, value in source.items()}
        return read_arrays("the mapping", arrays, reading)
    pair = isinstance(source, tuple | list) and len(source) == 2 and not _is_arrays(source)
    splits = zip(("train", "test"), source if pair else [source], strict=False)
    return [
        Part(split, f"The {split} split", partial(_table, own, reading))
        for split, own in splits
        if own is not None or split == "train"
    ]


def _table(source: Any, reading: Reading) -> Table:
    if hasattr(source, "columns"):
        return read_frame(source, reading)
    if not _is_arrays(source):
        return _read_dataset(source, reading)
    x, y = source
    if isinstance(x, Mapping):  # The first array has the samples, and the others are extra inputs.
        (_, first), *others = x.items()
        reading.possible_inputs += (name for name, _ in others)
        extra = {name: _rows(own) for name, own in others if name in reading.flags.extra_names}
        if any(rows.shape[:1] != (len(first),) for rows in extra.values()):
            raise BadInput("The inputs differ in length. Give each a row for each sample.")
        return replace(Table.of("the arrays", _rows(first), _rows(y), "y"), extra=extra)
    if not hasattr(x, "columns"):
        return Table.of("the arrays", _rows(x), _rows(y), "y")
    labels, frame = (
        Table.of("the DataFrame", Rows.of(np.ones(len(x))), _rows(y), "y"),
        read_frame(x, reading),
    )
    cells = frame.cells.append_column("(y)", labels.cells[0])
    return replace(labels, cells=cells, x=None, label=[len(frame.names)], index=frame.index)


def _is_arrays(source: Any) -> bool:
    """Whether this is `(x, y)`, and not `(train, test)`."""
    if not isinstance(source, tuple | list) or len(source) != 2:
        return False
    frames = all(hasattr(own, "columns") for own in source)
    named = isinstance(source[0], Mapping) and bool(source[0])
    return (named or hasattr(source[0], "__array__")) and not frames


def _array(value: Any) -> np.ndarray:
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except ValueError:
        raise BadInput(
            "The data holds lists of differing lengths. Pad them, or give them as a DataFrame's "
            "column."
        ) from None


def _rows(value: Any) -> Rows:
    return Rows.of(_array(value))


def _read_dataset(source: Any, reading: Reading) -> Table:
    indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    if hasattr(source, "__array__") or not (indexed or hasattr(source, "__iter__")):
        raise BadInput(
            f"data cannot be a {type(source).__name__}. Give a name or path, (x, y), a DataFrame, "
            "a torch Dataset, or a (train, test) pair of those."
        )
    items = (source[index] for index in range(len(source))) if indexed else source
    labels, first = list[np.ndarray](), list[np.ndarray]()

    def samples() -> Iterator[np.ndarray]:
        for number, item in enumerate(items):
            sample, target = own = _pair(item, number, reading.flags)
            first.extend(() if first else own)
            for noun, values, usual in zip(("sample", "target"), own, first, strict=True):
                stored = noun == "sample" or values.ndim > 1
                if values.shape != usual.shape or (stored and values.dtype != usual.dtype):
                    raise BadInput(
                        f"Item {number} of the Dataset has a {noun} of {values.shape} "
                        f"{values.dtype}, and the first of {usual.shape} {usual.dtype}. Make them "
                        "alike in its transform."
                    )
                if stored and values.dtype.kind not in "buif":
                    raise BadInput(
                        f"Item {number} of the Dataset has a {noun} that is not numbers. Return a "
                        "tensor, an array or a PIL image."
                    )
            if target.ndim > 1:
                masks.write(target.tobytes())
            else:
                labels.append(target.astype(object if target.dtype.kind in "US" else target.dtype))
            yield sample[None]
        if not first:
            raise BadInput("The Dataset is empty. Give one with samples.")

    with reading.file() as masks:
        x = reading.stack(samples())
    if labels:
        y = Rows.of(np.stack(labels))
    else:
        y = Rows.in_file(masks.name, first[1].dtype, (len(x), *first[1].shape))
    classes = [str(name) for name in getattr(source, "classes", ())]
    return Table.of("the Dataset", x, y, "target", classes)


def _pair(item: Any, number: int, flags: Flags) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise BadInput(f"Item {number} of the Dataset is no pair. Return (sample, label).")
    sample, target = item[0], _target(item[1])
    if not isinstance(sample, Image.Image):
        return _array(sample), target
    if flags.image_size and target.ndim > 1:  # A mask follows its image.
        mask = pixels.aligned("the Dataset", Rows.of(target[None]), sample.size[::-1]).whole()
        target = pixels.nearest(mask, (flags.image_size, flags.image_size))[0]
    sample = sample if sample.mode in ("L", "I;16", "F") else sample.convert("RGB")
    return pixels.fit(np.atleast_3d(np.asarray(sample)), flags.channels, flags.image_size), target


def _target(target: Any) -> np.ndarray:
    """A mask keeps the values that it stores, such as a palette's indices."""
    if isinstance(target, Image.Image):
        if target.mode == "1":
            return np.asarray(target.convert("L")) // 255
        without_alpha = {"RGBA": "RGB", "LA": "L"}.get(target.mode)
        return np.asarray(target.convert(without_alpha) if without_alpha else target)
    values = None if isinstance(target, Mapping) else _array(target)
    if values is None or (values.ndim and values.dtype.hasobject):
        raise BadInput(
            f"The Dataset has a {type(target).__name__} as a target, which makes no array. Return "
            "a label, a number, a vector or a mask."
        )
    return values
