"""Columns in which each row holds a list: vectors, series, token ids and tags."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suite.data.raw import Rows, scratch_file
from suite.data.readers.tables.findings import Findings
from suite.data.readers.tables.table import Place, Table
from suite.data.readers.tables.typed import as_texts, innermost, is_list, is_number


@dataclass(frozen=True)
class Lists:
    """What the lists of one column are like, over all splits."""

    column: int
    #: None if they hold text.
    dtype: np.dtype | None
    #: The greatest length on each axis.
    shape: tuple[int, ...]
    #: The first row whose lengths differ from those above it.
    uneven: Place | None
    #: The first row that is missing, or has a value that is missing or not finite.
    gap: Place | None
    #: The range of the numbers, widened to hold 0.
    low: float
    high: float

    @property
    def may_be_ids(self) -> bool:
        """Of tokens or of classes."""
        whole = self.dtype is not None and self.dtype.kind in "iu"
        return whole and len(self.shape) == 1 and self.low == 0


def measure_lists(tables: Sequence[Table], column: int) -> Lists:
    dtypes, longest, first = set(), dict[int, int](), dict[int, int]()
    uneven = gap = None
    text, low, high = False, 0.0, 0.0
    for piece in (piece for table in tables for piece in table.pieces(column)):
        values, rows = piece.array, np.arange(len(piece.array))
        for axis in range(innermost(values.type)[1]):
            lengths = pc.list_value_length(values).fill_null(-1).to_numpy()
            if (absent := lengths < 0).any():
                gap = gap or piece.place(rows[absent.argmax()])
            if not absent.all():
                usual = first.setdefault(axis, int(lengths[absent.argmin()]))
                longest[axis] = max(longest.get(axis, 0), int(lengths.max()))
                if (odd := (lengths != usual) & ~absent).any():
                    uneven = uneven or piece.place(rows[odd.argmax()])
            values, rows = values.flatten(), rows.repeat(lengths.clip(0))
        if is_number(values.type):
            dtypes.add(np.dtype(values.type.to_pandas_dtype()))
            numbers = values.to_numpy(zero_copy_only=False)
            numbers = numbers.astype(np.float64) if values.null_count else numbers
            if not (finite := np.isfinite(numbers)).all():
                gap = gap or piece.place(rows[finite.argmin()])
            low, high = min(low, numbers.min(initial=0)), max(high, numbers.max(initial=0))
        else:
            text = text or len(values) > 0
    dtype = None if text or not dtypes else np.result_type(*dtypes)
    return Lists(column, dtype, tuple(longest.values()), uneven, gap, low, high)


def check_lists(table: Table, lists: Lists, findings: Findings, otherwise: str) -> None:
    """Whether they make an array. `otherwise` is how to do without the column."""
    if lists.uneven:
        findings.problems.append(
            f"{table.at(lists.uneven, lists.column)}: the list's length differs from that of the "
            f"first. Only token ids are padded: give all lists one length, or {otherwise}."
        )
    if lists.gap:
        findings.problems.append(
            f"{table.at(lists.gap, lists.column)}: the list is missing, or has a value that is "
            f"missing or not finite. Fill it in, remove the row, or {otherwise}."
        )


def list_rows(table: Table, lists: Lists, scratch: Path) -> Rows:
    """The lists as one array. Padding is added only when rows are fetched."""
    assert lists.dtype is not None
    dtype, lengths = lists.dtype, []
    with scratch_file(scratch) as file:
        for piece in table.pieces(lists.column):
            values = piece.array
            lengths.append(pc.list_value_length(values).to_numpy())
            while is_list(values.type):
                values = values.flatten()
            file.write(values.to_numpy(zero_copy_only=False).astype(dtype).data)
        file.write(bytes(dtype.itemsize))  # An empty file cannot be mapped.
    path, length = Path(file.name), np.concatenate(lengths).astype(np.int64)
    shape = (len(length), *lists.shape)
    if not lists.uneven:
        return Rows.in_file(path, dtype, shape)
    starts, steps = np.cumsum(length) - length, np.arange(shape[1])

    def take(rows: np.ndarray) -> np.ndarray:
        present = steps < length[rows, None]
        padded = np.zeros(present.shape, dtype)
        padded[present] = np.memmap(path, dtype, "r")[(starts[rows, None] + steps)[present]]
        return padded

    return Rows(shape, dtype, take)


def joined_tags(table: Table, column: int) -> Iterator[str]:
    for piece in table.pieces(column):
        ends = np.cumsum(np.r_[0, pc.list_value_length(piece.array).to_numpy()])
        tags = pa.LargeListArray.from_arrays(ends, as_texts(piece.array.flatten()))
        yield from ("|".join(filter(None, row)) for row in tags.to_pylist())
