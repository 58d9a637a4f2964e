"""Turns a table's columns into a label and features, whatever file it came from."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from suite.data.pixels import as_square
from suite.data.raw import CHUNK_VALUES, Flags, Raw, Rows, Split, scratch_file
from suite.data.readers.numbers import parse_number, readings
from suite.data.readers.spellings import unify_spellings
from suite.errors import BadInput

LABEL_NAMES = ("label", "class", "target", "y")
_INDEX = re.compile(r"|#|unnamed: \d+|__index_level_\d+__|index|idx|id|row")
_COUNTER = re.compile(r".*(id|index|no\.?|nr\.?|number)")
_PIXEL = re.compile(r"(?:pixel|pix|px)[ _.-]?\d+(?:_\d+)?|\d+x\d+")


@dataclass
class Table:
    origin: str
    names: list[str]
    #: Rows under column positions, indexed by the place to name in a message. It is told which
    #: columns to leave as text.
    chunks: Callable[[list[int]], Iterator[pd.DataFrame]]
    place: str = "row"
    decimal: str | None = "."
    headed: bool = True
    ignored: set[int] = field(default_factory=set)

    @property
    def keys(self) -> list[str]:
        return [name.strip().casefold() for name in self.names]


def open_frame(frame: pd.DataFrame) -> Table:
    step = max(1, CHUNK_VALUES // max(1, frame.shape[1]))
    pieces = [frame.iloc[first : first + step] for first in range(0, len(frame), step)]
    return Table("the DataFrame", list(map(str, frame.columns)), lambda _: _numbered(iter(pieces)))


def open_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def damaged(error: Exception) -> BadInput:
        return BadInput(f"{path} is damaged or cut off ({error}). Copy or export it again.")

    def pieces() -> Iterator[pd.DataFrame]:
        try:
            for batch in file.iter_batches(max(1, CHUNK_VALUES // len(names))):
                yield batch.to_pandas(ignore_metadata=True)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damaged(error) from None

    try:
        file = pq.ParquetFile(path, pre_buffer=False)
        names = file.schema_arrow.names
    except (pa.ArrowException, OSError, ValueError) as error:
        raise damaged(error) from None
    return Table(str(path), names, lambda _: _numbered(pieces()))


def _numbered(pieces: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    first = 1
    for piece in pieces:
        piece = piece.set_axis(range(piece.shape[1]), axis=1)
        yield piece.set_axis(range(first, first + len(piece))).dropna(how="all")
        first += len(piece)


def read_tables(train: Table, test: Table | None, flags: Flags, scratch: Path) -> Raw:
    start = next((chunk for chunk in train.chunks([]) if len(chunk)), None)
    if start is None:
        raise BadInput(f"{train.origin} has no rows. Export the table again.")
    notices: list[str] = []
    target = _label_column(train, flags.label, start, notices)
    features = []
    for column, name in enumerate(train.names):
        if column == target or column in train.ignored:
            continue
        if _is_index(train, column, start):
            notices.append(f"The index column {name!r} is dropped.")
        else:
            features.append(column)
    if not features:
        raise BadInput(f"{train.origin} has a label and no features. Add numeric columns.")
    keys = train.keys
    pixels = math.isqrt(len(features)) ** 2 == len(features) > 1 and all(
        _PIXEL.fullmatch(keys[column]) for column in features
    )
    if pixels:
        features.sort(key=lambda column: list(map(int, re.findall(r"\d+", keys[column]))))
    raw = Raw(_split(train, target, features, pixels, scratch), notices=notices)
    if test and (columns := _same_columns(train, test, [target, *features])):
        raw.test = _split(test, columns[0], columns[1:], pixels, scratch)
    elif test:
        notices.append(f"{Path(test.origin).name} has no labels, so it is not used.")
    unify_spellings([split for split in (raw.train, raw.test) if split], notices)
    return raw


def _same_columns(train: Table, test: Table, wanted: list[int]) -> list[int] | None:
    """Where the test table has the label and the features. None if it has no labels."""
    ours, theirs = train.keys, test.keys
    if ours != theirs:
        if ours[wanted[0]] not in theirs or not test.headed:
            return None
        if missing := [train.names[column] for column in wanted if ours[column] not in theirs]:
            raise BadInput(f"{test.origin} lacks the column {missing[0]!r}. Add it.")
        wanted = [theirs.index(ours[column]) for column in wanted]
    unlabelled = all(chunk[wanted[0]].isna().all() for chunk in test.chunks(wanted[:1]))
    return None if unlabelled else wanted


def _label_column(table: Table, label: str | None, start: pd.DataFrame, notices: list[str]) -> int:
    keys = table.keys
    listed = ", ".join(table.names[:12]) + ", ..." * (len(keys) > 12)
    if label is not None:
        if label in table.names:
            return table.names.index(label)
        if label.strip().casefold() not in keys:
            raise BadInput(f"{table.origin} has no column {label!r}. Give --label one of: {listed}")
        return keys.index(label.strip().casefold())
    named = [column for column, key in enumerate(keys) if key in LABEL_NAMES]
    # Beside a column called "label", "y" is a coordinate.
    named = [column for column in named if keys[column] != "y"] or named
    if len(named) == 1:
        return named[0]
    if not table.headed and len(keys) == 785:
        # A corner pixel is nearly always 0, and a label is not.
        column = max((0, 784), key=lambda column: (start[column] != 0).sum())
        notices.append(f"There is no header: column {column + 1} is taken as the label.")
        return column
    raise BadInput(
        f"{table.origin}: which column is the label? Add --label COLUMN, with one of: {listed}"
    )


def _is_index(table: Table, column: int, start: pd.DataFrame) -> bool:
    key = table.keys[column]
    if table.headed and _INDEX.fullmatch(key):
        return True
    if column > 0 or (table.headed and not _COUNTER.fullmatch(key)):
        return False
    return len(start) > 2 and bool((pd.to_numeric(start[0], errors="coerce").diff()[1:] == 1).all())


def _split(table: Table, target: int, features: list[int], pixels: bool, scratch: Path) -> Split:
    labels = []
    with scratch_file(scratch) as file:
        for chunk in table.chunks([target]):
            chunk = _without_blank_rows(chunk)
            labels.append(_labels(table, chunk[target], target))
            file.write(_features(table, chunk[features]).tobytes())
    y = np.concatenate(labels)
    x = Rows.in_file(Path(file.name), np.dtype(np.float64), (len(y), len(features)))
    origin = f"{table.origin} (label column {table.names[target]!r})"
    return Split(origin, as_square(x) if pixels else x, y)


def _without_blank_rows(chunk: pd.DataFrame) -> pd.DataFrame:
    """Rows of nothing but white space."""
    sparse = chunk[chunk.notna().sum(axis=1) <= 1]
    blank = [i for i, row in sparse.iterrows() if not "".join(map(str, row.dropna())).strip()]
    return chunk.drop(index=blank) if blank else chunk


def _refuse(table: Table, row: object, column: int, problem: object) -> BadInput:
    place = f"{table.place} {row}, column {table.names[column]!r}"
    return BadInput(f"{table.origin}, {place}: the value {problem}.")


def _labels(table: Table, column: pd.Series, position: int) -> np.ndarray:
    text = column.astype(str).str.strip()
    missing = column.isna() | text.isin(["", "NaN", "nan", "#N/A"])
    if missing.any():
        raise _refuse(table, missing.idxmax(), position, "is missing. Label or remove the row")
    if table.decimal == ",":
        numbers = {cell for cell in text.unique() if "," in cell and "," in readings(cell)}
        text = text.map(lambda cell: cell.replace(",", ".") if cell in numbers else cell)
    return text.to_numpy(str)


def _features(table: Table, chunk: pd.DataFrame) -> np.ndarray:
    parsed = {}
    for column, dtype in chunk.dtypes.items():
        if pd.api.types.is_numeric_dtype(dtype):
            continue
        numbers = []
        for row, cell in chunk[column].items():
            try:
                missing = pd.api.types.is_scalar(cell) and pd.isna(cell)
                numbers.append(parse_number("" if missing else str(cell), table.decimal))
            except ValueError as error:
                raise _refuse(table, row, column, error) from None
        parsed[column] = numbers
    if parsed:
        chunk = chunk.copy()
        for column, numbers in parsed.items():
            chunk[column] = numbers
    values: np.ndarray = chunk.to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        problem = "is missing or not finite. Fill it in or remove the row"
        raise _refuse(table, chunk.index[row], chunk.columns[column], problem)
    return values
