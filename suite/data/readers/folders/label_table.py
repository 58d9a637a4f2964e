"""The columns of a file that labels images: the images' names, their splits and their labels."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from suite.data.readers.folders.mentions import has_suffix, key
from suite.data.readers.names import listed, split_named, words
from suite.errors import BadInput

LABEL_WORDS = {"label", "labels", "class", "classes", "target", "category", "tags"}
_NAME_WORDS = {"id", "image", "img", "file", "filename", "name", "path"}
TICKS = {"0": 0.0, "0.0": 0.0, "false": 0.0, "1": 1.0, "1.0": 1.0, "true": 1.0}


@dataclass(frozen=True)
class Column:
    name: str
    cells: list[str]

    @property
    def counts_rows(self) -> bool:
        """Whether it is the index that pandas and R write."""
        return not self.name or self.name.startswith("Unnamed: ")


@dataclass(frozen=True)
class LabelTable:
    path: Path
    names: list[str]
    #: Each row's split, if a column gives it.
    splits: list[str | None] | None
    others: list[Column]

    def label_columns(self, wanted: str | None, known: Collection[str]) -> list[Column]:
        """Empty if nothing says which they are. `known` are the training split's classes."""
        if wanted:
            by_name = {column.name.casefold(): column for column in self.others}
            whole = wanted.strip().casefold()
            names = [whole] if whole in by_name else [n.strip() for n in whole.split(",")]
            return [by_name[n] for n in names] if all(n in by_name for n in names) else []
        if len(self.others) == 1:
            return self.others
        tests: list[Callable[[Column], object]] = [
            lambda column: known and set(column.cells) <= {*known, ""},
            lambda column: column.name.casefold() in {*LABEL_WORDS, "y"},
            lambda column: LABEL_WORDS.intersection(words(column.name)),
        ]
        for test in tests:
            if len(found := list(filter(test, self.others))) == 1:
                return found
        ticks = all(cell.lower() in TICKS for each in self.others for cell in set(each.cells))
        return self.others if ticks else []

    def refusal(self, wanted: str | None) -> BadInput:
        names = listed((column.name for column in self.others), 12)
        cause = f"has no column {wanted}" if wanted else "does not say which column is the label"
        return BadInput(f"{self.path} {cause}. Give --label one of: {names}.")


def read_label_table(
    path: Path, is_named: Callable[[str], bool], scratch: Path
) -> LabelTable | None:
    """None if no column names images, or none is beside it."""
    # pandas takes longer to import than most sources take to read.
    from suite.data.readers.table_files import read_cells

    columns = [Column(*each) for each in read_cells(path, scratch)]
    counts = [len({cell for cell in set(column.cells) if is_named(cell)}) for column in columns]
    if not any(counts):
        return None
    # Row numbers and classes can fit images that are called 0, 1, 2 by chance.
    place = max(
        (place for place, count in enumerate(counts) if 2 * count >= max(counts)),
        key=lambda place: (*_likeness(columns[place]), counts[place]),
    )
    columns = _with_true_header(columns, place, is_named)
    names = columns.pop(place).cells
    splits = next(filter(None, map(_splits, columns)), None)
    others = [c for c in columns if not c.counts_rows and not _splits(c) and any(c.cells)]
    return LabelTable(path, names, splits, others) if others else None


def _likeness(column: Column) -> tuple[bool, bool, bool]:
    textual = 2 * sum(not cell.isdigit() for cell in column.cells) > len(column.cells)
    return textual, bool(_NAME_WORDS.intersection(words(column.name))), not column.counts_rows


def _with_true_header(
    columns: list[Column], place: int, is_named: Callable[[str], bool]
) -> list[Column]:
    """Where all cells are text, only the images tell whether the first row is a header."""
    name, first = columns[place].name, columns[place].cells[0]
    if all(column.name.isdigit() for column in columns):
        if not is_named(first) and not has_suffix(first) and not re.search(r"\d", first):
            return [Column(column.cells[0], column.cells[1:]) for column in columns]
    elif is_named(name) and (has_suffix(name) or key(name) not in _NAME_WORDS):
        return [Column(str(n), [c.name, *c.cells]) for n, c in enumerate(columns, 1)]
    return columns


def _splits(column: Column) -> list[str | None] | None:
    if len(values := set(column.cells) - {""}) > 6:
        return None
    splits = {value: split_named(value) for value in values}
    found = set(splits.values())
    named = "split" in words(column.name) or ("train" in found and len(found) > 1)
    return [splits.get(cell) for cell in column.cells] if named and None not in found else None
