"""CSV, TSV and space-separated files, however a spreadsheet or a script saved them.

Arrow splits the file into cells of text. Only rows that may be no samples come to Python.
"""

import contextlib
import csv
import io
import mmap
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from suite.data.cells import among, matches
from suite.data.raw import Reading
from suite.data.readers.layout import Hints, Layout, find_layout, find_separator
from suite.data.table import Table, spool
from suite.errors import BadInput
from suite.text import abridged, format_bytes

LONGEST_LINE, MOST_COLUMNS = 16 * 10**6, 200_000
_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,eE+-]*\s*")
#: What can be wrong with a row.
_PROBLEMS = {
    "quote": "a quotation mark is left open, and takes in the rows below. Close or remove it",
    "short": "cells are missing, or the file is cut off. Give every row {:,}, with NA for a gap",
    "long": "there are too many cells. Give every row {:,}, and put quotation marks around a cell "
    "that holds the separator",
    "header": "the header is repeated in another order. Give all rows one order of columns",
}


def refuse_too_wide(origin: object, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise BadInput(
            f"{origin} has {columns:,} columns; the limit is {MOST_COLUMNS:,}. Save the samples as "
            "an array, with numpy.savez."
        )


def read_line(path: Path, file: TextIO) -> str:
    if len(line := file.readline(LONGEST_LINE)) == LONGEST_LINE:
        raise _too_long(path)
    return line


def _too_long(path: Path) -> BadInput:
    return BadInput(
        f"{path} has a row of over {format_bytes(LONGEST_LINE)}, which is the limit, or a "
        "quotation mark that is left open. Check the file, or save it as Parquet."
    )


def as_utf8(
    path: Path, file: TextIO, reading: Reading, tidy: Callable[[str], str] = str
) -> tuple[str, int]:
    """A scratch copy of the rest of the file, and its number of lines."""
    count = 0
    with reading.file() as copy:
        while block := file.read(1 << 20) + read_line(path, file):
            block = tidy(block if block.endswith("\n") else block + "\n")
            count += block.count("\n")
            copy.write(block.encode())
    return copy.name, count


def read_delimited(path: Path, file: TextIO, hints: Hints, reading: Reading) -> Table:
    lines, size = list[str](), 0
    while len(lines) < (300 if size < 1 << 20 else 30) and (line := read_line(path, file)):
        if not lines and '"' not in line:
            refuse_too_wide(path, max(map(line.count, "\t;,|")) + 1)
        lines.append(line)
        size += len(line)
    separator = find_separator("".join(lines)) or ","

    def tidy(text: str) -> str:
        if separator == " ":
            return "\n".join(" ".join(line.split()) for line in text.split("\n"))
        # Arrow knows a quotation mark only at the very start of a cell.
        padded = '"' in text and ' "' in text  # The first is much quicker to rule out.
        return re.sub(rf'(?m)(^|[{separator}]) +"', r'\1"', text) if padded else text

    top = _records(path, tidy("".join(lines)), separator)
    if sum(len(cells) > 1 for cells in top.values()) < 2:
        raise BadInput(
            f"{path} has no rows of several columns. Give a table with a label and features, "
            "separated by commas, semicolons, tabs or spaces."
        )
    layout, numbers = find_layout(list(top.values()), hints), [*top, len(lines) + 1]
    refuse_too_wide(path, layout.length)
    if above := [line for n, line in enumerate(numbers[: layout.start]) if n != layout.header]:
        reading.note(f"Skipped, as a title or units: {_lines(above)} of {path.name}.")
    first, odd = numbers[layout.start], dict[int, list[str]]()
    if not (table := _parsed_at_once(path, file, first, separator, layout.length)):
        file.seek(0)
        for _ in range(first - 1):
            file.readline()
        copy, count = as_utf8(path, file, reading, tidy)
        span = range(first, first + count)
        table, odd = _parsed(path, copy, span, separator, layout.length, reading)
    header = [] if layout.header is None else top[numbers[layout.header]]
    table = _samples(table, odd, header, layout, reading)
    width = len(layout.names) or table.cells.num_columns
    while not layout.names and width > 1 and not matches(table.cells[width - 1], r"\S").any():
        width -= 1  # A spreadsheet's margin.
    names = layout.names or [str(number) for number in range(1, width + 1)]
    cells = pa.table(table.cells.columns[:width], names) if len(table) else pa.table({})
    return replace(table, cells=cells, headed=bool(layout.names))


def _records(path: Path, text: str, separator: str) -> dict[int, list[str]]:
    """The rows that are not blank, by the line on which each starts."""
    reader, records, end = csv.reader(io.StringIO(text), delimiter=separator), {}, 0
    limit = csv.field_size_limit(LONGEST_LINE)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                records[end + 1] = cells
            end = reader.line_num
    except csv.Error:
        raise _too_long(path) from None
    finally:
        csv.field_size_limit(limit)
    return records


def _options(separator: str, length: int, odd: Any = None, **reading: Any) -> tuple[Any, ...]:
    """Arrow's, for rows of `length` cells of text. `odd` is called for a row of another length."""
    types = dict.fromkeys(map(str, range(length)), pa.string())
    parsing = pa.csv.ParseOptions(
        delimiter=separator,
        ignore_empty_lines=False,
        newlines_in_values=bool(odd),
        invalid_row_handler=odd,
    )
    as_text = pa.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    return pa.csv.ReadOptions(column_names=list(types), **reading), parsing, as_text


def _parsed_at_once(
    path: Path, file: TextIO, first: int, separator: str, length: int
) -> Table | None:
    """On all cores and in memory, which suits a regular UTF-8 file without quotation marks."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        plain = len(content) < 1 << 28 and content.find(b'"') < 0
    if plain and file.encoding.startswith("utf-8") and separator != " ":
        size = min(LONGEST_LINE, max(1 << 20, 4000 * length))
        with contextlib.suppress(pa.ArrowInvalid, UnicodeError):  # Arrow takes paths as UTF-8.
            options = _options(separator, length, skip_rows=first - 1, block_size=size)
            with pa.OSFile(file.name) as source:
                cells = pa.csv.read_csv(source, *options)
            return Table(str(path), cells, separator=separator, lines=first + np.arange(len(cells)))
    return None


def _parsed(
    path: Path, copy: str, span: range, separator: str, length: int, reading: Reading
) -> tuple[Table, dict[int, list[str]]]:
    """The rows of the usual length, and the others by their lines. `span` is the copy's lines."""
    ragged: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    options = _options(separator, length, set_aside, use_threads=False, block_size=LONGEST_LINE)
    try:
        cells = spool(str(path), pa.csv.open_csv(copy, *options) if span else (), reading)
    except pa.ArrowInvalid:
        raise _too_long(path) from None
    cells = cells or pa.schema([(str(n), pa.string()) for n in range(length)]).empty_table()
    regular, spans = np.ones(len(cells) + len(ragged), bool), np.ones(len(cells) + len(ragged), int)
    regular[list(ragged)] = False
    if len(spans) < len(span):
        reading.note(f"Quoted cells in {path.name} run over several lines, which stay one row.")
        spans[~regular] += np.array([text.count("\n") for text in ragged.values()], int)
        for column in cells.columns:
            spans[regular] += np.asarray(pc.count_substring(column, "\n").fill_null(0))
    lines = np.cumsum(spans) - spans + span.start
    odd = {
        int(lines[row]): cells
        for row, text in ragged.items()
        for cells in _records(path, text, separator).values()
    }
    return Table(str(path), cells, separator=separator, lines=lines[regular]), odd


def _samples(
    table: Table, odd: dict[int, list[str]], header: list[str], layout: Layout, reading: Reading
) -> Table:
    """Without blank rows and notes, and with the `odd` rows that only differ in their margin."""
    assert table.lines is not None and table.separator
    found, padded = defaultdict[str, list[int]](list), {}
    suspects = _suspects(table, header, layout)
    texts = [column.fill_null("").to_pylist() for column in _taken(table.cells, suspects).columns]
    rows = ([cell.strip() for cell in row] for row in zip(*texts, strict=True))
    regular = dict(zip(table.lines[suspects].tolist(), rows, strict=True))
    for line, cells in sorted((odd | regular).items()):
        found[kind := _kind_of_row(cells, header, layout, table.separator)].append(line)
        if kind == "sample" and line in odd:
            padded[line] = (cells + [""] * layout.length)[: layout.length]
    if found["note"]:
        reading.note(
            f"Skipped, as a note or a repeated header: {_lines(found['note'])} of "
            f"{Path(table.origin).name}."
        )
    for kind, text in _PROBLEMS.items():
        if found[kind]:
            reading.problems.append(
                f"{table.origin}, {_lines(found[kind])}: {text.format(layout.needed)}."
            )
    if padded:
        more = pa.table(list(map(list, zip(*padded.values(), strict=True))), table.names)
        order = np.argsort(lines := np.r_[table.lines, list(padded)])
        joined = pa.concat_tables([table.cells, more])
        table = replace(table, cells=joined.take(order), lines=lines[order])
    skipped = [line for kind, lines in found.items() if kind != "sample" for line in lines]
    return table.only(~np.isin(np.asarray(table.lines), skipped), reading)


def _taken(cells: pa.Table, rows: np.ndarray) -> pa.Table:
    """Arrow's own `take` would first join the blocks in memory."""
    return cells.filter(np.isin(np.arange(len(cells)), rows))


def _suspects(table: Table, header: list[str], layout: Layout) -> np.ndarray:
    """The rows that `_kind_of_row` may take for something other than a sample."""
    columns, rows = table.cells.columns, np.arange(len(table))
    names = ["", *(name.lower() for name in header)]
    for column in reversed(columns[1:]):
        if len(rows):
            cells = _taken(column, rows) if len(rows) < len(column) else column
            rows = rows[among(pc.utf8_lower(pc.utf8_trim_whitespace(cells.fill_null(""))), names)]
    suspects = np.asarray(pc.starts_with(columns[0], "#").fill_null(False)).copy()
    suspects[rows] = True
    for column in columns[len(layout.names) or layout.length :]:
        suspects |= matches(column, r"\S")
    assert table.lines is not None
    suspects[:-1] |= np.diff(table.lines) > 1  # They may hold line breaks, as may the last.
    suspects[-1:] = True
    return np.flatnonzero(suspects)


def _kind_of_row(cells: list[str], header: list[str], layout: Layout, separator: str) -> str:
    if not any(cells):
        return "blank"
    text, width = separator.join(cells), len(layout.names) or layout.length
    if "\n" in text and (len(cells) < layout.needed or _swallows_rows(text, separator, width)):
        return "quote"
    numbers = any(map(_NUMBER.fullmatch, cells))
    own, names = ([cell.lower() for cell in row if cell] for row in (cells, header))
    if sorted(own) == sorted(names) and not all(map(_NUMBER.fullmatch, own)):
        return "note" if own == names else "header"
    if cells[0].startswith("#") and (len(cells) != width or (cells[0][:2] in "# " and not numbers)):
        return "note"
    if len(cells) == 1:
        parts = re.split(r"[;,|\t]", text)  # It may be a row with another separator.
        numbers = numbers or (len(parts) == width and any(map(_NUMBER.fullmatch, parts)))
        return "short" if numbers else "note"
    if not any(cells[1:]) and re.search(r":|\S \S+ \S", cells[0]):
        return "note"  # A spreadsheet has filled it up with empty cells.
    return "short" if len(cells) < layout.needed else "long" if any(cells[width:]) else "sample"


def _swallows_rows(text: str, separator: str, width: int) -> bool:
    """Whether the lines inside a quoted cell are rows of the table, and not prose."""

    def traits(line: str) -> tuple[bool, bool, bool]:
        cells = line.split(separator)
        numbers = any(_NUMBER.fullmatch(cell.strip('"')) for cell in cells)
        return len(cells) == width, numbers, not numbers and f"{separator} " in line

    usual, *others = map(traits, filter(str.strip, text.split("\n")))
    # Prose has commas too, but seldom as many as a row, and with no space after them.
    if usual == (True, False, True):
        return others.count(usual) == len(others) > 3
    return usual[0] and 2 * others.count(usual) > len(others)


def _lines(numbers: Iterable[int]) -> str:
    text = abridged(numbers, 5)
    return f"line{'s' if ',' in text else ''} {text}"
