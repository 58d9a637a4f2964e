"""CSV and TSV files, however a spreadsheet saved them."""

import csv
import io
import itertools
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from suite.data.raw import CHUNK_VALUES, scratch_file
from suite.data.readers.numbers import decimal_mark, readings
from suite.data.readers.streams import GZIP, unpacked
from suite.data.readers.tables import LABEL_NAMES, Table
from suite.errors import BadInput
from suite.text import encoding_of

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 300, 1 << 23


def open_delimited(path: Path, scratch: Path) -> Table:
    plain = _decompressed(path, scratch)
    encoding = encoding_of(plain)
    with plain.open(encoding=encoding, errors="replace", newline="") as file:
        start = io.StringIO(file.read(_SAMPLE_CHARACTERS), newline="")
        lines = list(itertools.islice(start, _SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise BadInput(
            f"{path} is not a kind of data that epochbench reads. Give IDX files, an .npz, "
            "a folder of images, or a CSV, TSV or Parquet table."
        )
    delimiter, rows, width = max((_parse(lines, mark) for mark in "\t;,|"), key=_regularity)
    full = [number for number, row in enumerate(rows) if _filled(row) >= max(2, width - 1)]
    if width < 2 or len(full) < 2:
        raise BadInput(
            f"{path} has no rows of several columns. Give a table with a label and features, "
            "separated by commas, semicolons or tabs."
        )
    header, last = _heading(rows, full)
    top, below = rows[header], rows[full[full.index(last) + 1]]
    width = max(width, _width(top))
    headed = _is_header(top, below)
    first = last + headed
    names = [str(number) for number in range(1, width + 1)]
    if headed:
        # R leaves out the header of its row names.
        cells = [""] * (len(top) == width - 1 == _width(below) - 1) + top
        names = [cell.strip() for cell in [*cells, *[""] * width][:width]]
    decimal = decimal_mark(itertools.chain.from_iterable(rows[first:]), delimiter)
    columns = max(width, *map(len, rows[first:]))

    def chunks(text_columns: list[int]) -> Iterator[pd.DataFrame]:
        with plain.open(encoding=encoding, errors="replace") as file:
            skipped = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            list(itertools.islice(skipped, first))
            try:
                for chunk in pd.read_csv(
                    file,
                    sep=delimiter,
                    header=None,
                    names=range(columns),
                    index_col=False,
                    decimal=decimal or ".",
                    dtype=dict.fromkeys(text_columns, str),
                    keep_default_na=False,
                    na_values=[""],
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    low_memory=False,
                    chunksize=max(1, CHUNK_VALUES // columns),
                ):
                    chunk.index += skipped.line_num + 1
                    chunk = chunk.dropna(how="all")
                    stray = chunk.iloc[:, width:].dropna(how="all")
                    if len(stray):
                        raise pd.errors.ParserError(f"line {stray.index[0]} has too many cells")
                    yield chunk
            except pd.errors.ParserError as error:
                raise BadInput(
                    f"{path} is not a regular table ({str(error).strip()}). Give every row "
                    f"{width} cells, and close every quotation mark."
                ) from None

    sample = [row for row in rows[first:] if _filled(row)]
    # A spreadsheet's empty margin columns are not data.
    empty = {c for c in range(width) if not any(c < len(row) and row[c].strip() for row in sample)}
    ignored = {column for column in empty if not headed or not names[column]}
    return Table(str(path), names, chunks, "line", decimal, headed, ignored)


def _decompressed(path: Path, scratch: Path) -> Path:
    with path.open("rb") as file:
        if file.read(2) != GZIP:
            return path
    with unpacked(path) as stream, scratch_file(scratch) as copy:
        shutil.copyfileobj(stream, copy)
    return Path(copy.name)


def _parse(lines: list[str], delimiter: str) -> tuple[str, list[list[str]], int]:
    """The rows under one delimiter, and their usual width."""
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        rows = []
    widths = Counter(_width(row) for row in rows if _filled(row))
    return delimiter, rows, max(widths, key=lambda width: (widths[width], width), default=0)


def _regularity(parsed: tuple[str, list[list[str]], int]) -> tuple[bool, int, int]:
    _, rows, width = parsed
    cells = [cell for row in rows[-20:] for cell in row[:50]]
    numbers = sum(bool(readings(cell)) for cell in cells)
    return width > 1, numbers * 10 // max(1, len(cells)), sum(_width(row) == width for row in rows)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _width(row: list[str]) -> int:
    return next((n for n in range(len(row), 0, -1) if row[n - 1].strip()), 0)


def _words(row: list[str]) -> bool:
    return not any(map(readings, row))


def _only_names(row: list[str]) -> bool:
    """Words, and at most the 0, 1, 2... that pandas gives to columns without a name."""
    numbers = [cell.strip() for cell in row if readings(cell)]
    return not numbers or (len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))))


def _heading(rows: list[list[str]], full: list[int]) -> tuple[int, int]:
    """The likely header, and the last row above the data, among rows as wide as the table.

    A title can be as wide as a narrow table, and units may follow the header.
    """
    names = [
        n for n in full[:-1][:10] if _words(rows[n]) or (len(rows[n]) > 20 and _only_names(rows[n]))
    ]
    if not names or all(_words(rows[number]) for number in full):
        return full[0], full[0]
    block = list(itertools.takewhile(names.__contains__, full[full.index(names[0]) :]))
    labelled = [n for n in block if {cell.strip().lower() for cell in rows[n]} & set(LABEL_NAMES)]
    if not labelled and full.index(block[0]) > 1:
        return full[0], full[0]  # Words among the data are an error, not a header.
    return (labelled or block[::-1])[0], block[-1]


def _is_header(row: list[str], below: list[str]) -> bool:
    pairs = zip(row, below, strict=False)
    return _only_names(row) or any(a.strip() and not readings(a) and readings(b) for a, b in pairs)
