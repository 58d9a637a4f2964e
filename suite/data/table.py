"""What every source is read into: tables with a row for each sample."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from suite.data.cells import Numbers, as_text, is_number, plain_column, read_numbers, usual_mark
from suite.data.raw import Reading, Rows, refuse_too_large
from suite.errors import BadInput
from suite.text import quoted


@dataclass(frozen=True)
class Table:
    #: The file or array to name in a message.
    origin: str
    cells: pa.Table
    #: The samples, if no cell holds them: an array, or the paths of image files.
    x: Rows | None = None
    #: The targets, if no cell holds them: rows of numbers, masks, or the paths of masks.
    y: Rows | None = None
    #: The label's columns, once they are known, and the words for where the labels come from.
    label: Sequence[int] | None = None
    labelled_by: str = ""
    #: For a text file. Other tables store the types of their columns.
    separator: str | None = None
    headed: bool = True
    #: Each row's line in a text file, or its number before any row was removed.
    lines: np.ndarray | None = None
    #: The columns that the file itself calls an index.
    index: frozenset[str] = frozenset()
    #: By a column's name, the names that the source gives to its values 0, 1, 2...
    class_names: dict[str, Sequence[str]] = field(default_factory=dict)
    #: Where the layout itself says so, as class folders do. The flags of the same names win.
    task: str | None = None
    inputs: str | None = None
    #: Its images are stored with rows and columns swapped.
    transposed: bool = False
    #: The training split's columns that this table lacks.
    absent: frozenset[int] = frozenset()
    #: The arrays that `--extra-inputs` names.
    extra: dict[str, Rows] = field(default_factory=dict)
    #: For token ids, the size of their tokenizer's vocabulary if that is known.
    vocabulary: int = 0

    @staticmethod
    def of(origin: str, x: Rows, y: Rows, name: str, classes: Sequence[str] = ()) -> Table:
        """For samples with an array of targets, which is called `name`."""
        if len(y.shape) == 2 and len(y) == 1 < len(x) == y.shape[1]:
            y = Rows.of(y.whole()[0])
        if x.shape[:1] != y.shape[:1] or not y.shape or 0 in (*x.shape, *y.shape):
            raise BadInput(
                f"{origin} has {(*x.shape, 1)[0]:,} samples and {(*y.shape, 1)[0]:,} labels. Give "
                "samples with one label each."
            )
        cells, targets = pa.table({name: pa.nulls(len(x))}), None
        if max(y.shape[1:], default=1) == 1:
            cells = pa.table({name: plain_column(y)})
        else:
            targets = y
        return Table(origin, cells, x, targets, [0], quoted(name), class_names={name: classes})

    def __len__(self) -> int:
        return int(self.cells.num_rows)

    @cached_property
    def names(self) -> list[str]:
        return list(self.cells.schema.names)

    @cached_property
    def keys(self) -> list[str]:
        return [name.strip().casefold() for name in self.names]

    def named(self, columns: Iterable[int]) -> str:
        return quoted(*(self.names[column] for column in columns))

    def place(self, row: int) -> str:
        number = row + 1 if self.lines is None else self.lines[row]
        return f"{'line' if self.separator else 'row'} {number}"

    def usual_mark(self, reading: Reading) -> str | None:
        return usual_mark(self.cells, self.separator, reading.flags.decimal)

    def only(self, kept: np.ndarray, reading: Reading) -> Table:
        """The rows for which `kept` is true."""
        if kept.all():
            return self
        rows = np.flatnonzero(kept)
        if len(edges := np.flatnonzero(np.diff(np.r_[False, kept, False]))) < 20:
            runs = (self.cells[start:end] for start, end in edges.reshape(-1, 2))
            cells = pa.concat_tables([*runs] or [self.cells[:0]])  # Nothing is copied.
        else:
            batches = self.cells.to_batches()
            masks = np.split(kept, np.cumsum([len(batch) for batch in batches]))
            cells = spool(self.origin, map(pa.RecordBatch.filter, batches, masks), reading)
        return replace(
            self,
            cells=cells,
            x=self.x and self.x.only(rows),
            y=self.y and self.y.only(rows),
            extra={name: values.only(rows) for name, values in self.extra.items()},
            lines=rows + 1 if self.lines is None else self.lines[rows],
        )


@dataclass(frozen=True)
class Part:
    """One file, folder or pair of arrays. Only those that are used are read."""

    split: str
    name: str
    #: Gives None if the part has no labels.
    read: Callable[[], Table | None]


@dataclass(frozen=True)
class Samples:
    """The tables that are used, with the same columns, and with their rows numbered through."""

    train: Sequence[Table]
    test: Sequence[Table]
    #: As `usual_mark` gives it.
    decimal_mark: str | None = ""

    @property
    def first(self) -> Table:
        return self.train[0]

    @property
    def tables(self) -> list[Table]:
        return [*self.train, *self.test]

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    @cached_property
    def trained(self) -> int:
        """The number of training rows, which come first."""
        return sum(map(len, self.train))

    @property
    def label(self) -> Sequence[int]:
        return self.first.label or ()

    @property
    def class_names(self) -> Sequence[str]:
        if len(self.label) > 1:
            return [self.first.names[column] for column in self.label]
        return self.first.class_names.get(self.first.names[self.label[0]], ())

    def chunks(self, column: int) -> list[pa.Array]:
        return [chunk for table in self.tables for chunk in table.cells[column].chunks]

    def column(self, column: int) -> pa.ChunkedArray:
        """For one value in each row. Where the tables store different types, that is text."""
        chunks = self.chunks(column)
        types = {table.cells[column].type for table in self.tables}
        if len(types) > 1 or not is_number(types.pop()):
            chunks = list(map(as_text, chunks))
        return pa.chunked_array(chunks)

    def numbers(self, column: int) -> Numbers:
        return read_numbers(self.column(column), self.decimal_mark)

    def check_mark(self, row: int | None, column: int, reading: Reading) -> None:
        """Asks about the `doubt` of a column that is used as numbers."""
        if row is not None:
            reading.problems.append(
                f"{self.at(row, column)}: the mark in {self.cell(row, column)} could stand for "
                "decimals or thousands. Add --decimal point or --decimal comma."
            )

    def cell(self, row: int, column: int) -> str:
        table, row = self._find(row)
        return quoted(str(cell).strip() if (cell := table.cells[column][row]).is_valid else "")

    def _find(self, row: int) -> tuple[Table, int]:
        for table in self.tables:
            if row < len(table):
                break
            row -= len(table)
        return table, row

    def at(self, row: int, column: int) -> str:
        table, row = self._find(row)
        return f"{table.origin}, {table.place(row)}, column {table.named([column])}"

    def place(self, row: int) -> str:
        table, row = self._find(row)
        return f"{table.place(row)} of {Path(table.origin).name}"

    def only(self, kept: np.ndarray, reading: Reading) -> Samples:
        masks = iter(np.split(kept, np.cumsum([len(table) for table in self.tables])))
        train, test = (
            [own for table in tables if len(own := table.only(next(masks), reading))]
            for tables in (self.train, self.test)
        )
        return replace(self, train=train, test=test)


def spool(origin: object, batches: Iterable[pa.RecordBatch], reading: Reading) -> pa.Table:
    """A table that is mapped from a scratch file, so that it need not fit in memory."""
    room, writer = reading.room(), None
    with reading.file() as file:
        for batch in batches:
            writer = writer or pa.ipc.new_stream(file, batch.schema)
            writer.write(batch)
            refuse_too_large(origin, file.tell(), room)
    if writer is None:
        return pa.table({})
    return pa.ipc.open_stream(pa.memory_map(file.name)).read_all()
