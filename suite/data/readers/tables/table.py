"""What every format of table is opened as. Rows are fetched a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from suite.data.readers.tables.findings import Findings, quote, quoted
from suite.data.readers.tables.numbers import Cells

BLOCK_CELLS = 1 << 18
#: What a column holds, if it is not one number or text in each row.
Form = Literal["images", "lists", "other"]


class Place(NamedTuple):
    origin: str
    #: "line" in a text file, and "row" elsewhere.
    unit: str
    number: int

    def __str__(self) -> str:
        return f"{self.origin}, {self.unit} {self.number}"

    @property
    def brief(self) -> str:
        return f"{self.unit} {self.number} of {Path(self.origin).name}"


@dataclass(frozen=True)
class Block:
    origin: str
    unit: str
    #: Each row's line or row number.
    numbers: np.ndarray
    #: For each row and column, a position in `cells`.
    codes: np.ndarray
    cells: Cells

    def place(self, row: int) -> Place:
        return Place(self.origin, self.unit, int(self.numbers[row]))

    def texts(self, columns: int | slice | np.ndarray) -> np.ndarray:
        """Equal cells share one string."""
        codes = self.codes[:, columns]
        used, places = np.unique(codes, return_inverse=True)
        written = used < len(self.cells.texts)
        texts = self.cells.texts.take(used[written]).to_pylist()
        texts += map(self.cells.text, used[~written])
        return np.array(texts, object)[places.reshape(codes.shape)]

    def values(self, comma: np.ndarray) -> np.ndarray:
        """The numbers, given which columns have a decimal comma."""
        values: np.ndarray = self.cells.point[self.codes]
        if comma.any():
            values[:, comma] = self.cells.comma[self.codes[:, comma]]
        return values


class Piece(NamedTuple):
    """Rows of one column that holds lists or images."""

    origin: str
    numbers: np.ndarray
    array: pa.Array

    def place(self, row: int) -> Place:
        return Place(self.origin, "row", int(self.numbers[row]))


@dataclass(frozen=True)
class Table:
    origin: str
    names: list[str]
    #: Takes the columns to fetch, and whether stored numbers are wanted as text.
    blocks: Callable[[Sequence[int], bool], Iterator[Block]]
    pieces: Callable[[int], Iterator[Piece]] = lambda column: iter(())
    forms: dict[int, Form] = field(default_factory=dict)
    #: None for a table that stores the types of its columns.
    delimiter: str | None = None
    headed: bool = True
    #: The names of the columns that the file itself calls an index.
    index: frozenset[str] = frozenset()
    #: By a column's name, the names that the file gives to its values 0, 1, 2...
    class_names: dict[str, list[str]] = field(default_factory=dict)
    #: What came to light when the file was opened.
    findings: Findings = field(default_factory=Findings)

    @cached_property
    def keys(self) -> list[str]:
        return [name.strip().casefold() for name in self.names]

    def is_empty(self) -> bool:
        rows = self.pieces(0) if 0 in self.forms else self.blocks([0], False)
        return not self.names or next(rows, None) is None

    def named(self, columns: Sequence[int] | np.ndarray) -> str:
        return quoted(self.names[column] for column in columns)

    def at(self, place: Place, column: int) -> str:
        return f"{place}, column {quote(self.names[column])}"

    def only(self, rows: np.ndarray) -> "Table":
        """The rows for which `rows` is true."""

        def blocks(columns: Sequence[int], as_text: bool) -> Iterator[Block]:
            end = 0
            for block in self.blocks(columns, as_text):
                kept = rows[end : (end := end + len(block.numbers))]
                if kept.any():
                    yield replace(block, numbers=block.numbers[kept], codes=block.codes[kept])

        def pieces(column: int) -> Iterator[Piece]:
            end = 0
            for origin, numbers, array in self.pieces(column):
                kept = rows[end : (end := end + len(numbers))]
                if kept.any():
                    yield Piece(origin, numbers[kept], array.filter(kept))

        return self if rows.all() else replace(self, blocks=blocks, pieces=pieces)
