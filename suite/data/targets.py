"""Turns the labels that a reader found into the targets of a task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suite.contract.layers import describe
from suite.contract.task import Task
from suite.data import masks, tasks
from suite.data.labels import MISSING, UNKNOWN, Labels, number_classes, number_tags
from suite.data.raw import Raw, Rows, Split
from suite.data.scaling import measure
from suite.errors import BadInput

_MOST_MASK_CLASSES, _SUSPICIOUS_MASK_CLASSES = 1 << 17, 32


@dataclass(frozen=True)
class Targets:
    task: Task
    #: Of the classes, or else of the outputs.
    names: tuple[str, ...]
    #: For each split: all its targets, and the rows that have one which can be used.
    values: Sequence[Rows]
    rows: Sequence[np.ndarray]


@dataclass(frozen=True)
class Geometry:
    """The samples' pixels or steps, which targets may follow."""

    images: bool
    #: As read, and as prepared.
    places: tuple[int, ...]
    resized: tuple[int, ...]


def read_targets(raw: Raw, wanted: str | None, geometry: Geometry, notices: list[str]) -> Targets:
    splits = [split for split in (raw.train, raw.test) if split]
    for split in splits:
        if not split.y.shape or len(split.y) != len(split.x):
            count = len(split.y) if split.y.shape else 1
            raise BadInput(
                f"{split.origin} has {len(split.x):,} samples and {count:,} labels. "
                "Check that they belong together."
            )
    reader = _Reader(
        splits, tuple(raw.class_names), wanted or raw.task, notices, raw.task == "multilabel"
    )
    shape = tuple(side for side in raw.train.y.shape[1:] if side > 1)
    if not shape:
        return reader.labels(geometry)
    if len(shape) == 1 and reader.task != "segmentation":
        return reader.rows(geometry)
    return reader.masks(geometry)


@dataclass
class _Reader:
    splits: Sequence[Split]
    names: tuple[str, ...]
    task: str | None
    notices: list[str]
    joined_tags: bool

    @property
    def origin(self) -> str:
        return self.splits[0].origin

    def _refuse(self, has: str, needs: str) -> BadInput:
        return BadInput(
            f"{self.origin} has {has}, and {self.task} needs {needs}. Change --task, or leave it "
            "out."
        )

    def _tables(self, width: int) -> list[np.ndarray]:
        """Each split's targets, in memory."""
        tables = []
        for split in self.splits:
            y = np.concatenate(list(split.y.chunks())) if isinstance(split.y, Rows) else split.y
            if y.size != len(y) * width and not (width == 1 and y.ndim == 2):
                raise BadInput(
                    f"{split.origin} has labels of the shape {y.shape}, unlike the training "
                    "split's. Check that they belong together."
                )
            tables.append(y.reshape(len(y), -1))
        return tables

    def labels(self, geometry: Geometry) -> Targets:
        """One label to a sample."""
        found = [
            self._single(split, y) for split, y in zip(self.splits, self._tables(1), strict=True)
        ]
        self.task = self.task or tasks.task_of_labels(
            found[0], bool(self.names), geometry.images, self.notices
        )
        if self.task == "segmentation":
            raise self._refuse("one label for each sample", "a mask")
        if self.task == "multilabel":
            names, tables = number_tags(self.origin, found, self.names, self.joined_tags)
            values = [_looked_up(t, each.places) for t, each in zip(tables, found, strict=True)]
            everything = [np.arange(len(each)) for each in values]
            return Targets(Task("multilabel", len(names)), names, values, everything)
        if self.task != "regression":
            return self._classes(found)
        if not found[0].numeric:
            raise self._refuse("labels that are no numbers", "numbers")
        return self._numbers([each.numbers()[:, None] for each in found])

    def _single(self, split: Split, y: np.ndarray) -> Labels:
        if y.shape[1] == 1:
            return Labels.of(y[:, 0])
        if not tasks.is_one_hot(y):
            raise BadInput(
                f"{split.origin} has labels of the shape {y.shape} that are not one-hot. Give one "
                "class for each sample, or add --task multilabel or --task regression."
            )
        return Labels.of(y.argmax(1))

    def rows(self, geometry: Geometry) -> Targets:
        """A row of numbers to a sample."""
        first = self.splits[0].y
        if first.dtype.kind not in "buif":
            raise BadInput(
                f"{self.origin} has labels of the shape {first.shape}. Give one class or a row of "
                "numbers for each sample."
            )
        width = max(first.shape[1:])
        if self.task is None:
            whole = np.concatenate(list(_rows(first).chunks())).reshape(len(first), width)
            per_step = geometry.places == (width,)
            self.task = tasks.task_of_rows(self.origin, whole, per_step, self.notices)
        if self.task in ("classification", "binary"):
            pairs = zip(self.splits, self._tables(1), strict=True)
            return self._classes([self._single(split, y) for split, y in pairs])
        return self._numbers(self._tables(width))

    def _classes(self, found: list[Labels]) -> Targets:
        names, numbers = number_classes(self.origin, found, self.names)
        if self.task == "binary" and len(names) != 2:
            raise self._refuse(f"{len(names):,} classes", "two")
        self._note_missing(sum(int((each == MISSING).sum()) for each in numbers))
        if unknown := sum(int((each == UNKNOWN).sum()) for each in numbers):
            self.notices.append(
                f"{unknown:,} test samples are skipped: training lacks their classes."
            )
        self._note_cut_off(names, numbers[0])
        task = Task("classification", len(names))
        return Targets(
            task.for_outputs(1) if self.task == "binary" else task,
            names,
            [Rows.of(each) for each in numbers],
            [np.flatnonzero(each >= 0) for each in numbers],
        )

    def _note_cut_off(self, names: Sequence[str], numbers: np.ndarray) -> None:
        if numbers[-1] < 0 or (numbers == numbers[-1]).sum() > 1:
            return
        last = names[numbers[-1]]
        if whole := [name for name in names if name != last and name.startswith(last)]:
            self.notices.append(
                f"Only the last sample has the class {last!r}, which is the start of "
                f"{whole[0]!r}. Check that the file is not cut off."
            )

    def _numbers(self, tables: list[np.ndarray]) -> Targets:
        rows = [np.flatnonzero(np.isfinite(table).all(1)) for table in tables]
        if not len(rows[0]):
            raise BadInput(f"{self.origin} has no sample with all its targets. Fill them in.")
        self._note_missing(sum(map(len, tables)) - sum(map(len, rows)))
        return self._outputs([Rows.of(table) for table in tables], rows)

    def _outputs(self, values: list[Rows], rows: list[np.ndarray]) -> Targets:
        """Multilabel and regression, which have a target for each of the model's outputs."""
        *places, outputs = values[0].shape[1:]
        names = self.names if len(self.names) == outputs else tuple(map(str, range(outputs)))
        names = ("target",) if names == ("0",) else names
        if self.task == "multilabel":
            chunks = (c for each, own in zip(values, rows, strict=True) for c in each.chunks(own))
            if not all(map(tasks.is_ticks, chunks)):
                raise self._refuse("targets other than 0 and 1", "only those")
            return Targets(Task("multilabel", outputs, tuple(places)), names, values, rows)
        pairs = zip(self.splits, values, rows, strict=True)
        seen, *_ = (
            measure(each.chunks(own), split.origin) for split, each, own in pairs if len(own)
        )
        std = tuple(each or 1.0 for each in seen.std)
        task = Task("regression", outputs, tuple(places), seen.mean, std)
        return Targets(task, names, values, rows)

    def _note_missing(self, count: int) -> None:
        if count:
            samples = "1 sample is" if count == 1 else f"{count:,} samples are"
            self.notices.append(f"{samples} skipped for want of a label.")

    def masks(self, geometry: Geometry) -> Targets:
        """A target for each pixel or step."""
        first = self.splits[0].y
        if self.task in ("classification", "binary") or first.dtype.kind not in "buif":
            self.task = self.task or "training"
            raise self._refuse(
                f"{first.dtype} targets of {describe(first.shape[1:])} for each sample",
                "one class, or else numbers and --task segmentation",
            )
        values = [_rows(split.y) for split in self.splits]
        # A forecast may have another number of steps than its input.
        forecast = not geometry.images and len(first.shape) == 3 and self.task != "segmentation"
        places = first.shape[1:2] if forecast else geometry.places
        values = [
            masks.aligned(split.origin, each, places)
            for split, each in zip(self.splits, values, strict=True)
        ]
        if geometry.images:
            values = [masks.resized(each, geometry.resized) for each in values]
        self.task = self.task or masks.task_of_masks(self.origin, values[0], self.notices)
        rows = [np.arange(len(each)) for each in values]
        if self.task != "segmentation":
            return self._outputs(values, rows)
        return self._mask_classes([masks.one_value_each(self.origin, v) for v in values], rows)

    def _mask_classes(self, values: list[Rows], rows: list[np.ndarray]) -> Targets:
        # A class that covers few pixels may be in the test split alone.
        found = [masks.distinct_values(each, _MOST_MASK_CLASSES) for each in values]
        if any(each is None for each in found):
            raise self._refuse("masks with fractions or over 131,072 values", "whole numbers")
        classes = np.unique(np.concatenate([each for each in found if each is not None]))
        if len(classes) < 2:
            raise BadInput(f"{self.origin} has masks of a single value. Check the masks.")
        names = tuple(f"{value:.0f}" for value in classes)
        if classes[0] >= 0 and classes[-1] < len(self.names):
            classes, names = np.arange(len(self.names)), self.names
        elif len(classes) > _SUSPICIOUS_MASK_CLASSES:
            self.notices.append(
                f"The masks have {len(classes):,} different values, and each is taken as a class. "
                "If they are a quantity, add --task regression. If they were saved as JPEG or "
                "smoothed, save them again without that."
            )
        task = Task("segmentation", len(names), values[0].shape[1:])
        return Targets(task, names, [masks.numbered(each, classes) for each in values], rows)


def _rows(y: np.ndarray | Rows) -> Rows:
    return y if isinstance(y, Rows) else Rows.of(y)


def _looked_up(table: np.ndarray, places: np.ndarray) -> Rows:
    return Rows((len(places), table.shape[1]), table.dtype, lambda rows: table[places[rows]])
