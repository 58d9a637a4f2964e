"""Decides which column is the label, and which rows have one."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from suite.contract.task import IGNORED
from suite.data import cells
from suite.data.cells import Numbers, among, distinct, is_text, read_numbers
from suite.data.images import holds_images
from suite.data.raw import Reading
from suite.data.splits import words
from suite.data.table import Samples, Table
from suite.errors import BadInput
from suite.text import abridged, quoted

#: A column with one of these names is the label, with no notice.
LABEL_NAMES = ("label", "class", "target")
_LABEL_WORDS = {*LABEL_NAMES, "labels", "classes", "category", "tags"}
_FURTHER_NAMES = ("labels", "mask", "annotation")
#: More distinct numbers than this may well be a quantity.
MANY = 20
_INDEX = re.compile(r"|#|unnamed: \d+|__index_level_\d+__|index|idx|row")
_COUNTER = re.compile(r".*(id|index|no\.?|nr\.?|number)")
_TICKS = {"0", "0.0", "false", "1", "1.0", "true"}


def with_label(table: Table, reading: Reading) -> Table:
    if table.label is not None:
        return table
    images = [column for column, own in enumerate(table.cells.columns) if holds_images(own)]
    if not (label := find_label(table, reading.flags.label, images[0] if images else None)):
        raise label_question(table, reading.flags.label)
    if len(label) > 1 and any(pa.types.is_nested(table.cells[column].type) for column in label):
        raise BadInput(f"{table.origin}: several label columns must hold numbers. Give only one.")
    if not reading.flags.label and table.keys[label[0]] not in LABEL_NAMES:
        reading.note(f"The column {table.named(label)} is taken as the label.")
    return replace(table, label=label, labelled_by=table.named(label))


def says_label(name: str) -> bool:
    return bool(_LABEL_WORDS & {*words(name)})


def find_label(
    table: Table, wanted: str | None, images: int | None, known: Collection[str] = ()
) -> list[int]:
    """Empty if nothing settles it.

    `images` is the column of the samples, if they are images. Any other column can then only be
    the label. `known` are the training split's classes.
    """
    if wanted:
        return columns_called(table, wanted)
    if not table.headed and len(table.names) == 785:
        # MNIST as text. A corner pixel is nearly always 0, and a label is not.
        return [min((0, 784), key=lambda c: np.sum(read_numbers(table.cells[c], ".").values == 0))]
    keys, others = table.keys, [column for column in range(len(table.keys)) if column != images]
    columns = [column for column in others if not is_index(table, column)]

    def values(column: int) -> set[str]:
        own = table.cells[column]
        return {"?"} if pa.types.is_nested(own.type) else {*distinct(own)[0].to_pylist()} - {""}

    rules: list[Callable[[int], bool]] = [
        lambda c: keys[c] in LABEL_NAMES,
        lambda c: keys[c] == "y" and ("x" not in keys or len(columns) == 2),  # No coordinate.
        lambda c: keys[c] in _FURTHER_NAMES or table.names[c] in table.class_names,
    ]
    if images is not None:
        # Beside an image's name, breed_id is its label.
        ids = [c for c in others if _is_id(table.names[c]) and keys[c] != "id"]
        label_ids = [c for c in ids if says_label(table.names[c])]
        columns = sorted({*filter(values, columns), *label_ids}) or ids
        if len(found := [c for c in columns if known and values(c) <= {*known}]) == 1:
            return found
        rules.append(lambda c: len(columns) == 1 or says_label(table.names[c]))
    found = next(filter(None, (list(filter(rule, columns)) for rule in rules)), [])
    if len(found) == 1:
        return found
    ticks = images is not None and all({*map(str.lower, values(c))} <= _TICKS for c in columns)
    return columns if ticks else []


def label_question(table: Table, wanted: str | None) -> BadInput:
    if wanted:
        return BadInput(no_such_column(table, wanted, "--label"))
    return BadInput(
        f"{table.origin}: which column is the label? Add --label COLUMN, with one of: "
        f"{_choices(table)}"
    )


def no_such_column(table: Table, given: str, flag: str) -> str:
    unknown = [name for name in given.split(",") if not columns_called(table, name)]
    return f"{table.origin} has no column {quoted(*unknown)}. Give {flag} one of: {_choices(table)}"


def _choices(table: Table) -> str:
    names = [name[:40] for name in table.names]
    return abridged(names, 12) + (f", of which the last is {names[-1]}" if len(names) > 12 else "")


def columns_called(table: Table, given: str) -> list[int]:
    """Empty unless the table has them all. A column's own name may have a comma in it."""
    backwards = range(len(table.keys) - 1, -1, -1)
    places = {table.keys[c]: c for c in backwards} | {table.names[c]: c for c in backwards}
    for names in ([given.strip()], [name.strip() for name in given.strip(", ").split(",")]):
        found = [places.get(name, places.get(name.casefold(), -1)) for name in names]
        if -1 not in found:
            return list(dict.fromkeys(found))
    return []


def is_index(table: Table, column: int) -> bool:
    """Whether it only identifies rows or things, as id, customer_id and a count of the rows do."""
    name, key, own = table.names[column], table.keys[column], table.cells[column]
    if name in table.index:
        return True
    if pa.types.is_nested(own.type):
        return False
    if table.headed and (_INDEX.fullmatch(key) or _is_id(name)):
        return True
    if len(table) < 3 or not (_COUNTER.fullmatch(key) if table.headed else column == 0):
        return False
    return bool((np.diff(read_numbers(own, ".").values) == 1).all())


def _is_id(name: str) -> bool:
    own = words(name) if "id" in name.lower() else []
    numbered = name[-1:].isdigit()  # As are id_1, id_2... for the tokens of a sentence.
    return not numbered and not {"id", "uuid", "guid"}.isdisjoint(own[:1] + own[-1:])


@dataclass(frozen=True)
class Labels:
    """One label in each row."""

    #: The distinct ones, and each row's place among them.
    texts: pa.Array
    codes: np.ndarray
    #: What each distinct one is as a number.
    numbers: Numbers
    trained: int

    @staticmethod
    def of(column: pa.Array, trained: int, mark: str | None) -> "Labels":
        texts, codes = distinct(column)
        numbers = read_numbers(texts, mark if is_text(column.type) else ".", booleans=False)
        return Labels(texts, codes, numbers, trained)

    @cached_property
    def counts(self) -> np.ndarray:
        """Of each distinct label in training."""
        return np.bincount(self.codes[: self.trained], minlength=len(self.texts))

    @property
    def numeric(self) -> bool:
        return bool(np.isfinite(self.numbers.values[self.counts > 0]).all())


def has_labels(table: Table) -> bool:
    label: Sequence[int] = table.label or ()
    if table.y is not None or table.absent.intersection(label):
        return table.y is not None
    column = table.cells[label[0]]
    if pa.types.is_nested(column.type):
        return bool(column.null_count < len(column))
    hidden = ["-1"] if table.class_names.get(table.names[label[0]]) else []
    return not among(distinct(column)[0], [*cells.GAPS, *hidden]).all()


def unlabelled(samples: Samples, reading: Reading) -> np.ndarray:
    """True for each row without a label."""
    first, (column, *others) = samples.first, samples.label
    if any(table.y for table in samples.tables):
        return np.zeros(len(samples), bool)
    tags = reading.flags.task == "multilabel" and not others and not first.separator
    if tags or pa.types.is_nested(first.cells[column].type):  # An empty list of tags is a label.
        return np.concatenate([chunk.is_null() for chunk in samples.chunks(column)])
    if others:
        parsed = map(samples.numbers, samples.label)
        return np.any([np.isnan(own.values) & ~own.words for own in parsed], axis=0)
    labels = Labels.of(samples.column(column), samples.trained, samples.decimal_mark)
    values, strays = labels.numbers.values, labels.numbers.words
    gaps = among(labels.texts, cells.GAPS if first.separator else cells.CONVERTED_GAPS)
    task, found = reading.flags.task or first.task, values[np.isfinite(values)]
    if task == "regression" and len(found) > strays.sum():
        gaps = ~np.isfinite(values)
    elif Numbers(values[labels.codes], strays[labels.codes]).are_most(slice(labels.trained)):
        quantity = not task and (len(found) > MANY or (found % 1).any())
        # Among a few whole numbers, a word such as "other" is one more class.
        if quantity or (not first.task and not strays[labels.counts > 0].any()):
            gaps = ~np.isfinite(values)
        hidden = (values == IGNORED) | ((values == -1) & bool(samples.class_names))
        if task != "regression" and not (found % 1).any() and not (values[~hidden] < 0).any():
            gaps |= hidden  # Hugging Face writes -1 in a column of named classes.
    return np.asarray(gaps[labels.codes])
