"""Turns the labels into the targets of a task."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suite.contract.layers import describe
from suite.contract.task import IGNORED, Task
from suite.data import pixels, tasks
from suite.data.cells import as_text, matches, usual_spellings
from suite.data.features import Lists
from suite.data.images import holds_files, holds_images, pictures_in, read_masks
from suite.data.inputs import Inputs
from suite.data.labels import Labels
from suite.data.next_token import steps_ahead
from suite.data.raw import Reading, Rows
from suite.data.scaling import measure
from suite.data.table import Samples
from suite.data.tasks import task_of_labels, task_of_rows
from suite.errors import BadInput
from suite.text import abridged, counted, quoted


@dataclass(frozen=True)
class Targets:
    task: Task
    #: Of the classes, or else of the outputs.
    names: tuple[str, ...]
    values: Rows
    #: False for each row whose target cannot be used.
    usable: np.ndarray


class TargetReader:
    def __init__(self, samples: Samples, inputs: Inputs, reading: Reading) -> None:
        self.samples, self.inputs, self.reading = samples, inputs, reading
        first = samples.first
        self.task, self.names = reading.flags.task or first.task, tuple(samples.class_names)
        self.origin = first.origin if first.x else f"{first.origin} (label {first.labelled_by})"
        self.everything = np.ones(len(samples), bool)

    def read(self) -> Targets:
        samples, (column, *others) = self.samples, self.samples.label
        arrays, cells = [table.y for table in samples.tables], samples.first.cells[column]
        if holds_images(cells) or holds_files(arrays[0]):
            masks = pictures_in(samples, column, arrays)
            return self._masks(read_masks(masks, self.inputs.places, self.reading))
        if any(arrays):
            return self._arrays(arrays)
        if others:
            return self._arrays([Rows.of(np.column_stack([*map(self._column, samples.label)]))])
        if pa.types.is_nested(cells.type):
            return self._lists(column)
        return self._labels(samples.column(column))

    def _refuse(self, has: str, needs: str) -> BadInput:
        return BadInput(
            f"{self.origin} has {has}, and {self.task or 'training'} needs {needs}. Change --task "
            "or --label."
        )

    def _column(self, column: int) -> np.ndarray:
        numbers = self.samples.numbers(column)
        self.samples.check_mark(numbers.doubt, column, self.reading)
        if numbers.words.any():
            row = int(numbers.words.argmax())
            raise BadInput(
                f"{self.samples.at(row, column)}: {self.samples.cell(row, column)} is no number. "
                "Several label columns must hold numbers, such as 0 and 1."
            )
        return numbers.values

    def _labels(self, cells: pa.Array) -> Targets:
        """One label to a sample."""
        labels = Labels.of(cells, self.samples.trained, self.samples.decimal_mark)
        values = labels.numbers.values[labels.codes, None]
        if self.task in ("binary", "multilabel") and labels.numeric and tasks.are_soft(values):
            return self._numbers(values)
        if self.task == "multilabel":
            marks = r"[|,;]" if matches(as_text(cells), r"[|,;]").any() else r"\s"
            return self._tags(pc.split_pattern_regex(as_text(cells), marks), " []'\"")
        as_numbers = labels.numeric and self.task in (None, "regression")
        if as_numbers and labels.numbers.doubt is not None:
            row = int((labels.codes == labels.numbers.doubt).argmax())
            self.samples.check_mark(row, self.samples.label[0], self.reading)
        self.reading.refuse_if_needed()
        if not self.task:
            named = self.names and not (np.nan_to_num(labels.numbers.values) % 1).any()
            images = self.inputs.kind == "images"
            self.task = "classification" if named else task_of_labels(self.origin, labels, images)
        if self.task in ("segmentation", "next_token"):
            needs = "a mask" if self.task == "segmentation" else "an id for each step"
            raise self._refuse("one label for each sample", needs)
        if self.task != "regression":
            return self._classes(labels)
        if not labels.numeric:
            raise self._refuse("labels that are no numbers", "numbers")
        return self._numbers(values)

    def _classes(self, labels: Labels) -> Targets:
        names, y = self._numbered(labels)
        stated = self.reading.flags.task or self.samples.first.task or self.names
        if not stated and len({name.casefold() for name in names}) == 2 < len(names):
            raise BadInput(
                f"{self.origin} has the classes {quoted(*names)}, which may be two. If so, spell "
                "them alike, and otherwise add --task classification."
            )
        if self.task == "binary" and len(names) != 2:
            raise self._refuse(f"{len(names):,} classes", "two")
        if unknown := int((y < 0).sum()):
            self.reading.note(
                f"{unknown:,} test samples are skipped: training lacks their classes."
            )
        last = names[y[labels.trained - 1]]
        alone = (y == y[labels.trained - 1]).sum() == 1
        if alone and (whole := [name for name in names if name != last and name.startswith(last)]):
            self.reading.note(
                f"Only the last sample has the class {last!r}, which is the start of "
                f"{whole[0]!r}. Check that the file is not cut off."
            )
        task = Task("classification", len(names))
        task = task.for_outputs(1) if self.task == "binary" else task
        return Targets(task, names, Rows.of(y), y >= 0)

    def _numbered(self, labels: Labels) -> tuple[tuple[str, ...], np.ndarray]:
        """The training split's classes, and each label's number among them, or else -1."""
        texts, values = labels.texts.to_pylist(), labels.numbers.values.tolist()
        used = np.flatnonzero(labels.counts).tolist()
        if labels.numeric:
            typed = [re.sub(r"^\+|\.0+$|^-(?=0\.?0*$)", "", text) for text in texts]
            # 1, 1.0 and 01 are one number. But a column that has both 1 and 01 holds codes.
            codes = len({typed[n] for n in used}) > len({values[n] for n in used})
            plain = [repr(value + 0).removesuffix(".0") for value in values]
            texts = typed if codes or labels.numbers.unit else plain
            classes = [text for _, text in sorted({(values[n], texts[n]) for n in used})]
        else:
            usual = usual_spellings(texts, labels.counts)
            changed = (pair for pair in zip(texts, usual, strict=True) if pair[0] != pair[1])
            if said := [f"{quoted(text)} is read as {quoted(other)}" for text, other in changed]:
                self.reading.note(f"The label {abridged(said)}.")
            texts, classes = usual, sorted({usual[n] for n in used})
        if len(classes) < 2:
            has = f"the single class {classes[0]!r}" if classes else "no labels"
            raise BadInput(
                f"{self.origin} has {has}. Classification needs two: check the labels, or give the "
                "folder that holds the class folders."
            )
        names, counted_up = tuple(classes), [str(n) for n in range(len(self.names))]
        if {*classes} <= {*counted_up}:
            names, classes = self.names, counted_up
        numbers = {text: number for number, text in enumerate(classes)}
        return names, np.array([numbers.get(text, -1) for text in texts], np.int64)[labels.codes]

    def _lists(self, column: int) -> Targets:
        if pa.types.is_struct(self.samples.first.cells[column].type):
            raise self._refuse("labels that are structures", "numbers, text, lists or masks")
        lists, per_step = Lists(self.samples, column), self.task in ("segmentation", "next_token")
        ids = lists.may_be_ids and self.task in (None, "multilabel")
        several = lists.uneven is not None or self.names or (self.task and lists.high > 1)
        if lists.dtype is None or (ids and several):
            kind = pa.list_(pa.string())
            return self._tags(pa.chunked_array([c.cast(kind) for c in lists.chunks], kind), " ")
        lists.check(self.reading, "choose another column with --label", padded=per_step)
        self.reading.refuse_if_needed()
        return self._arrays([lists.rows(self.reading, IGNORED if per_step else 0)])

    def _tags(self, lists: pa.ChunkedArray, around: str) -> Targets:
        """Any number of classes to a sample. `around` are the characters to trim from each."""
        lists = lists.combine_chunks()
        tags = pc.utf8_trim(lists.flatten().fill_null(""), around)
        rows = np.asarray(pc.list_parent_indices(lists))[filled := matches(tags, ".")]
        trained = int(np.searchsorted(rows, self.samples.trained))
        names, y = self._numbered(Labels.of(tags.filter(filled), trained, "."))
        ticks = np.unique(rows[y >= 0] * len(names) + y[y >= 0])
        if not self.task and len(ticks) < 0.9 * (y >= 0).sum():
            raise tasks.question(self.origin, "lists with repeats", ["multilabel", "segmentation"])
        if not self.task:
            self.reading.note("The labels' lists are taken as tags, so the task is multilabel.")

        def take(wanted: np.ndarray) -> np.ndarray:
            places = wanted[:, None] * len(names) + np.arange(len(names))
            return np.asarray(ticks[np.searchsorted(ticks, places) % len(ticks)] == places)

        values = Rows((len(lists), len(names)), np.dtype(bool), take)
        return Targets(Task("multilabel", len(names)), names, values, self.everything)

    def _arrays(self, arrays: Sequence[Rows | None]) -> Targets:
        """A row of numbers or a mask to a sample. A table without an array has plain labels."""
        parts = [y for y in arrays if y]
        if odd := [y for y in parts if y.dtype.kind not in "buif"]:
            raise self._refuse(f"{odd[0].dtype} targets of {describe(odd[0].shape[1:])}", "numbers")
        ahead = steps_ahead(self.inputs.x, parts[0]) if self.inputs.kind == "tokens" else None
        if self.task == "next_token" or (not self.task and ahead is not None):
            return self._next_tokens(parts, shift=ahead == 0)
        sides = [side for side in parts[0].shape[1:] if side > 1]
        if len(sides) > 1 or self.task == "segmentation":
            return self._masks(Rows.joined([self._aligned(y) for y in parts]))
        tables = [y.whole().reshape(len(y), -1) for y in parts]
        if len({y.shape[1] for y in tables}) > 1:
            raise self._refuse("splits with different numbers of targets", "the same in each")
        y = np.concatenate(tables)
        if not sides:  # Lists of one number.
            return self._labels(pa.array(y[:, 0]))
        trained = y[: self.samples.trained]
        per_step = self.inputs.places == y.shape[1:]
        self.task = self.task or task_of_rows(self.origin, self._finite(trained), per_step)
        if self.task in ("multilabel", "regression") and all(arrays):
            return self._numbers(y)
        if not tasks.is_one_hot(y):
            needs = "one class for each sample, or else --task multilabel"
            raise self._refuse("rows of targets that are not one-hot", needs)
        if all(arrays):
            return self._classes(Labels.of(pa.array(y.argmax(1)), len(trained), "."))
        own = iter(tables)
        columns = (
            [pa.array(next(own).argmax(1))] if table.y else table.cells[0].chunks
            for table in self.samples.tables
        )
        return self._labels(pa.chunked_array([as_text(c) for chunks in columns for c in chunks]))

    def _next_tokens(self, parts: Sequence[Rows], shift: bool) -> Targets:
        """Ids keep their numbers. `shift` is for targets that repeat the ids."""
        places = self.inputs.places
        if self.inputs.kind != "tokens" or any(y.shape[1:] != places for y in parts):
            raise self._refuse(f"targets of {describe(parts[0].shape[1:])}", "an id for each token")
        y = Rows.joined(parts)
        if shift:
            self.reading.note("The targets repeat the ids, so each step gets that of the next.")
            y = y.mapped(lambda c: np.c_[c[:, 1:].astype(np.int64), np.full(len(c), IGNORED)])
        largest, ignores = max(chunk.max() for chunk in self.inputs.x.chunks()), False
        for chunk in y.chunks():
            if (chunk % 1).any() or (chunk[chunk < 0] != IGNORED).any():
                raise self._refuse("targets that are no ids", f"ids from 0 up, or {IGNORED}")
            largest, ignores = max(largest, chunk.max()), ignores or bool((chunk < 0).any())
        outputs = max(2, int(largest) + 1, self.inputs.vocabulary)
        return Targets(Task("next_token", outputs, places, ignores=ignores), (), y, self.everything)

    def _finite(self, y: np.ndarray) -> np.ndarray:
        if not (finite := np.isfinite(y).all(1)).any():
            raise BadInput(f"{self.origin} has no sample with all its targets. Fill them in.")
        return np.asarray(y[finite])

    def _numbers(self, y: np.ndarray) -> Targets:
        self._finite(y[: self.samples.trained])
        if missing := int(np.sum(~(usable := np.isfinite(y).all(1)))):
            self.reading.note(f"Skipped, for having no label: {counted(missing, 'row')}.")
        return self._outputs(Rows.of(y), usable)

    def _outputs(self, y: Rows, usable: np.ndarray) -> Targets:
        """Multilabel and regression, which have a target for each of the model's outputs."""
        *places, outputs = y.shape[1:]
        names = self.names if len(self.names) == outputs else tuple(map(str, range(outputs)))
        names, rows = ("target",) if names == ("0",) else names, np.flatnonzero(usable)
        if self.task != "regression":
            if any(((chunk < 0) | (chunk > 1)).any() for chunk in y.chunks(rows)):
                raise self._refuse("targets below 0 or above 1", "them from 0 to 1")
            return Targets(Task("multilabel", outputs, tuple(places)), names, y, usable)
        seen = measure(y.chunks(rows[rows < self.samples.trained]), self.origin)
        if self.samples.test and len(test := rows[rows >= self.samples.trained]):
            measure(y.chunks(test), self.origin)  # It refuses values that are not finite.
        std = tuple(each or 1.0 for each in seen.std)
        return Targets(Task("regression", outputs, tuple(places), seen.mean, std), names, y, usable)

    def _aligned(self, y: Rows) -> Rows:
        # A forecast may have another number of steps than its input.
        steps = self.inputs.kind != "images" and len(y.shape) == 3
        forecast = steps and self.task != "segmentation"
        return pixels.aligned(self.origin, y, y.shape[1:2] if forecast else self.inputs.places)

    def _masks(self, y: Rows) -> Targets:
        """A target for each pixel or step, with channels last."""
        images = self.inputs.kind == "images"
        if self.task in ("classification", "binary"):
            needs = "one class, or else --task segmentation or multilabel"
            raise self._refuse(f"targets of {describe(y.shape[1:])} for each sample", needs)
        y = pixels.resized_masks(y, self.inputs.x.shape[1:3]) if images else y
        if not self.task and y.dtype.kind == "f" and any((c % 1).any() for c in y.chunks()):
            self.task = "regression"
        if self.task in ("regression", "multilabel"):
            return self._outputs(y, self.everything)
        y = self._one_value_each(y)
        # A class that covers few pixels may be in the test split alone.
        values = tasks.distinct_values(y, 1 << 17)
        if not self.reading.flags.task and not self.names:
            tasks.check_mask_values(self.origin, values)
        if values is None:
            raise self._refuse("masks with fractions or over 131,072 values", "whole numbers")
        void = tasks.void_value(values) if images and len(self.names) < 256 else []
        ignored = np.intersect1d(values, [IGNORED, *void])
        classes = np.setdiff1d(values, ignored)
        if len(classes) < 2:
            raise BadInput(f"{self.origin} has masks of a single value. Check the masks.")
        names = tuple(f"{value:.0f}" for value in classes)
        if classes[0] >= 0 and classes[-1] < len(self.names):
            classes, names = np.arange(len(self.names)), self.names
        for value in ignored:
            self.reading.note(f"Targets of {value:.0f} count in neither the loss nor the score.")
        y = y.mapped(lambda c: np.where(np.isin(c, ignored), IGNORED, np.searchsorted(classes, c)))
        task = Task("segmentation", len(names), y.shape[1:], ignores=bool(len(ignored)))
        return Targets(task, names, y, self.everything)

    def _one_value_each(self, y: Rows) -> Rows:
        """From one-hot channels or colours to one number for each pixel or step."""
        if y.shape[-1] == 1:
            return y.mapped(lambda chunk: chunk[..., 0])
        if all(map(tasks.is_one_hot, y.chunks())):
            return y.mapped(lambda chunk: chunk.argmax(-1))
        if y.shape[-1] == 3 and y.dtype.kind == "u" and not all(map(tasks.is_ticks, y.chunks())):
            return y.mapped(pixels.packed)
        found = f"masks of {y.shape[-1]} channels that are neither one-hot nor colours"
        raise tasks.question(self.origin, found, ["multilabel", "regression"])
