"""Data that is handed over in Python: arrays, a DataFrame or a torch Dataset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from suite.data.pixels import fit
from suite.data.raw import Flags, Raw, Rows, Split, scratch_file
from suite.data.readers.npz import read_arrays
from suite.errors import BadInput


def read_object(source: Any, flags: Flags, scratch: Path) -> Raw:
    if isinstance(source, Mapping):
        return read_arrays("the mapping", list(source), lambda key: Rows.of(_array(source[key])))
    train, test = source, None
    if isinstance(source, tuple | list) and len(source) == 2 and not _is_arrays(source):
        train, test = source
    if hasattr(train, "columns"):
        from suite.data.readers.tables.frames import open_frame
        from suite.data.readers.tables.reading import read_tables

        held_out = None if test is None else open_frame(test)
        return read_tables(open_frame(train), held_out, flags, scratch)
    return Raw(
        _split(train, flags, scratch),
        None if test is None else _split(test, flags, scratch),
        class_names=[str(name) for name in getattr(train, "classes", ())],
    )


def _is_arrays(source: Any) -> bool:
    """Whether this is `(x, y)`, and not `(train, test)`."""
    if not isinstance(source, tuple | list) or len(source) != 2:
        return False
    return hasattr(source[0], "__array__") and not all(hasattr(p, "columns") for p in source)


def _array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _split(source: Any, flags: Flags, scratch: Path) -> Split:
    if _is_arrays(source):
        return Split("the arrays", Rows.of(_array(source[0])), _array(source[1]))
    indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    if hasattr(source, "__array__") or not (indexed or hasattr(source, "__iter__")):
        raise BadInput(
            f"data cannot be a {type(source).__name__}. Give a name or path, (x, y), a DataFrame, "
            "a torch Dataset, or a (train, test) pair of those."
        )
    items = (source[index] for index in range(len(source))) if indexed else source
    first, labels = None, []
    with scratch_file(scratch) as file:
        for number, item in enumerate(items):
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise BadInput(f"Item {number} of the Dataset is no pair. Return (sample, label).")
            sample = _sample(item[0], flags)
            first = sample if first is None else first
            if (sample.shape, sample.dtype) != (first.shape, first.dtype):
                raise BadInput(
                    f"Item {number} of the Dataset is {sample.shape} {sample.dtype} and the first "
                    f"is {first.shape} {first.dtype}. Make them alike in its transform."
                )
            file.write(sample.tobytes())
            labels.append(_array(item[1]))
    if first is None:
        raise BadInput("The Dataset is empty. Give one with samples.")
    x = Rows.in_file(Path(file.name), first.dtype, (len(labels), *first.shape))
    return Split("the Dataset", x, np.array(labels))


def _sample(sample: Any, flags: Flags) -> np.ndarray:
    if not isinstance(sample, Image.Image):
        return _array(sample)
    if sample.mode not in ("L", "I;16", "F"):
        sample = sample.convert("RGB")
    return fit(np.atleast_3d(np.asarray(sample)), flags.channels, flags.image_size)
