"""Data that is handed over in Python: arrays, a DataFrame or a torch Dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from suite.data import masks
from suite.data.pixels import fit
from suite.data.raw import Flags, Raw, Rows, Split, scratch_file
from suite.data.readers.arrays import read_arrays
from suite.errors import BadInput

_LABEL = "(y)"


def read_object(source: Any, flags: Flags, scratch: Path) -> Raw:
    if isinstance(source, Mapping):
        return read_arrays(
            "the mapping", list(source), lambda key: Rows.of(_array(source[key])), flags.label
        )
    train, test = source, None
    if isinstance(source, tuple | list) and len(source) == 2 and not _is_arrays(source):
        train, test = source
    splits = [split for split in (train, test) if split is not None]
    if hasattr(train, "columns"):
        return _read_frames(splits, flags, scratch)
    frames = [split[0] for split in splits if _is_frame_and_labels(split)]
    if len(frames) == len(splits) and (flags.drop or not all(map(_is_clean, frames))):
        labelled = [x.assign(**{_LABEL: _array(y)}) for x, y in splits]
        return _read_frames(labelled, replace(flags, label=_LABEL), scratch)
    return Raw(
        _split(train, flags, scratch),
        None if test is None else _split(test, flags, scratch),
        class_names=[str(name) for name in getattr(train, "classes", ())],
    )


def _read_frames(frames: list[Any], flags: Flags, scratch: Path) -> Raw:
    # pandas takes longer to import than most sources take to read.
    from suite.data.readers.tables.frames import open_frame
    from suite.data.readers.tables.reading import read_tables

    train, *test = map(open_frame, frames)
    return read_tables(train, test[0] if test else None, flags, scratch)


def _is_frame_and_labels(source: Any) -> bool:
    if not _is_arrays(source) or not hasattr(source[0], "assign"):
        return False
    return _array(source[1]).shape == (len(source[0]),)


def _is_clean(frame: Any) -> bool:
    """Whether it holds only numbers, so that it can be taken as an array."""
    values = _array(frame)
    return values.dtype.kind in "buif" and not np.isnan(values).any()


def _is_arrays(source: Any) -> bool:
    """Whether this is `(x, y)`, and not `(train, test)`."""
    if not isinstance(source, tuple | list) or len(source) != 2:
        return False
    return hasattr(source[0], "__array__") and not all(hasattr(p, "columns") for p in source)


def _array(value: Any) -> np.ndarray:
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except ValueError:
        raise BadInput(
            "The data holds lists of differing lengths. Pad them, or give them as a DataFrame's "
            "column."
        ) from None


def _split(source: Any, flags: Flags, scratch: Path) -> Split:
    if _is_arrays(source):
        x, y = map(_array, source)
        return Split("the arrays", Rows.of(x), Rows.of(y) if y.ndim > 2 else y)
    indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    if hasattr(source, "__array__") or not (indexed or hasattr(source, "__iter__")):
        raise BadInput(
            f"data cannot be a {type(source).__name__}. Give a name or path, (x, y), a DataFrame, "
            "a torch Dataset, or a (train, test) pair of those."
        )
    items = (source[index] for index in range(len(source))) if indexed else source
    with scratch_file(scratch) as samples_file, scratch_file(scratch) as masks_file:
        samples, targets = _Stack("sample", samples_file), _Stack("target", masks_file)
        for number, item in enumerate(items):
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise BadInput(f"Item {number} of the Dataset is no pair. Return (sample, label).")
            sample, target = _sample(item[0], flags), _target(item[1])
            if isinstance(item[0], Image.Image) and flags.image_size and target.ndim > 1:
                target = _resized_mask(target, item[0].size[::-1], flags.image_size)
            samples.add(sample, on_disk=True)
            targets.add(target, on_disk=target.ndim > 1)
    if samples.first is None:
        raise BadInput("The Dataset is empty. Give one with samples.")
    return Split("the Dataset", samples.rows(), targets.array() if targets.kept else targets.rows())


@dataclass
class _Stack:
    """The samples or the targets of a Dataset, which must be alike."""

    noun: str
    file: IO[bytes]
    first: np.ndarray | None = None
    count: int = 0
    kept: list[np.ndarray] = field(default_factory=list)

    def add(self, values: np.ndarray, on_disk: bool) -> None:
        first = self.first = values if self.first is None else self.first
        if values.shape != first.shape or (on_disk and values.dtype != first.dtype):
            raise BadInput(
                f"Item {self.count} of the Dataset has a {self.noun} of {values.shape} "
                f"{values.dtype}, and the first of {first.shape} {first.dtype}. Make them alike in "
                "its transform."
            )
        if on_disk and values.dtype.kind not in "buif":
            raise BadInput(
                f"Item {self.count} of the Dataset has a {self.noun} that is not numbers. Return "
                "a tensor, an array or a PIL image."
            )
        if on_disk:
            self.file.write(values.tobytes())
        else:
            self.kept.append(values.copy())  # A Dataset may fill one buffer again and again.
        self.count += 1

    def rows(self) -> Rows:
        assert self.first is not None
        return Rows.in_file(Path(self.file.name), self.first.dtype, (self.count, *self.first.shape))

    def array(self) -> np.ndarray:
        if any(values.dtype.kind in "US" for values in self.kept):
            return np.array([values.tolist() for values in self.kept], object)
        return np.array(self.kept)


def _sample(sample: Any, flags: Flags) -> np.ndarray:
    if not isinstance(sample, Image.Image):
        return _array(sample)
    if sample.mode not in ("L", "I;16", "F"):
        sample = sample.convert("RGB")
    return fit(np.atleast_3d(np.asarray(sample)), flags.channels, flags.image_size)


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


def _resized_mask(mask: np.ndarray, shape: tuple[int, ...], size: int) -> np.ndarray:
    """It follows its image, which had that shape."""
    aligned = masks.aligned("the Dataset", Rows.of(mask[None]), shape)
    return np.asarray(next(masks.resized(aligned, (size, size)).chunks())[0])
