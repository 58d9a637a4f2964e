"""CSV, TSV and space-separated files, however a spreadsheet or a script saved them.

Arrow splits the file into cells of text. Only rows that may be no samples come to Python.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from suite.data.cells import among, matches
from suite.data.raw import Reading
from suite.data.readers.layout import Hints, Layout, find_layout, find_separator, refuse_conll
from suite.data.readers.quoting import Row, Splitter
from suite.data.table import Table, spool
from suite.errors import BadInput
from suite.text import format_bytes, line_numbers

LONGEST_LINE, MOST_COLUMNS = 16 * 10**6, 200_000
_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,eE+-]*\s*")
_WORD = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')
#: What can be wrong with a row.
_PROBLEMS = {
    "short": "cells are missing, a quotation mark is left open, or the file is cut off. Give every "
    "row {:,}, with NA for a gap",
    "long": "there are too many cells. Give every row {:,}, and put quotation marks around a cell "
    "that holds the separator",
    "header": "the header is repeated in another order. Give all rows one order of columns",
}


class _Kinds:
    """Tells samples from blank rows, notes and the `_PROBLEMS`, and remembers that by line."""

    def __init__(self, header: list[str], layout: Layout, top: Iterable[list[str]]) -> None:
        self.header, self.layout, self.found = header, layout, dict[int, str]()
        self.values = {cell for row in top if row[0][:1] != "#" for cell in row[1:] if cell}

    def add(self, line: int, cells: list[str], quoted: bool = False) -> str:
        return self.found.setdefault(line, self._kind([*map(str.strip, cells)], quoted))

    def lines(self, *kinds: str) -> list[int]:
        return sorted(line for line, kind in self.found.items() if kind in kinds)

    def _kind(self, cells: list[str], quoted: bool) -> str:
        if not any(cells):
            return "blank"
        first, width = cells[0], len(self.layout.names) or self.layout.length
        own, names = ([cell.lower() for cell in row if cell] for row in (cells, self.header))
        if sorted(own) == sorted(names) and not all(map(_NUMBER.fullmatch, own)):
            return "note" if own == names else "header"
        if first.startswith("#") and not quoted:
            # A text may start like a comment, but its other cells are then those of a sample.
            usual = any(cell in self.values or _NUMBER.fullmatch(cell) for cell in cells[1:])
            if len(cells) != width or (first[:2] in "# " and not usual):
                return "note"
        if len(cells) == 1:
            # It may be a row with another separator, or one that a quotation mark has broken.
            parts = re.split(r"[;,|\t]", first)
            has_numbers = len(parts) in (1, width) and any(map(_NUMBER.fullmatch, parts))
            return "short" if has_numbers or re.search(r'^"|\n', first) else "note"
        if not any(cells[1:]) and re.search(r":|\S \S+ \S", first):
            return "note"  # A spreadsheet has filled it up with empty cells.
        if len(cells) < self.layout.needed:
            return "short"
        return "long" if any(cells[width:]) else "sample"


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
        f"{path} has a row of over {format_bytes(LONGEST_LINE)}, which is the limit. Check the "
        "file, or save it as Parquet."
    )


def as_utf8(path: Path, file: TextIO, reading: Reading, tidy: Callable[[str], str] = str) -> Path:
    """A scratch copy of the file."""
    file.seek(0)
    with reading.file() as copy:
        while block := file.read(1 << 20) + read_line(path, file):
            copy.write(tidy(block if block.endswith("\n") else block + "\n").encode())
    return Path(copy.name)


def _single_spaces(text: str) -> str:
    lines = text.split("\n")
    return "\n".join(" ".join(_WORD.findall(own) if '"' in own else own.split()) for own in lines)


def _top(path: Path, file: TextIO) -> list[str]:
    lines, size = list[str](), 0
    while len(lines) < (300 if size < 1 << 20 else 30) and (line := read_line(path, file)):
        if not lines and '"' not in line:
            refuse_too_wide(path, max(map(line.count, "\t;,|")) + 1)
        lines.append(line)
        size += len(line)
    return lines


def _mapped(name: str | Path) -> mmap:
    with Path(name).open("rb") as file:
        return mmap(file.fileno(), 0, access=ACCESS_READ)


def read_delimited(path: Path, file: TextIO, hints: Hints, reading: Reading) -> Table:
    refuse_conll(path, lines := _top(path, file))
    separator = find_separator("".join(lines), reading.flags.quotes != "text") or ","
    tidy = _single_spaces if separator == " " else str
    is_plain = separator != " " and file.encoding == "utf-8-sig"
    is_plain = not lines or (is_plain and _mapped(file.name).find(b'"') < 0)
    content: bytes | mmap = ("".join(lines) + "\n").encode()
    content = content if is_plain else _mapped(as_utf8(path, file, reading, tidy))
    splitter = Splitter(content, list(map(tidy, lines)), separator, reading.flags.quotes)
    rows = itertools.islice(splitter.rows(content), len(lines))
    top = {line: own for line, _, cells in rows if any(own := [*map(str.strip, cells or ())])}
    if sum(len(cells) > 1 for cells in top.values()) < 2:
        raise BadInput(
            f"{path} has no rows of several columns. Give a table with a label and features, "
            "separated by commas, semicolons, tabs or spaces."
        )
    layout, numbers = find_layout(list(top.values()), hints), [*top, len(lines) + 1]
    refuse_too_wide(path, layout.length)
    if above := [line for n, line in enumerate(numbers[: layout.start]) if n != layout.header]:
        reading.note(f"Skipped, as a title or units: {line_numbers(above)} of {path.name}.")
    first, header = (
        numbers[layout.start],
        [] if layout.header is None else top[numbers[layout.header]],
    )
    kinds = _Kinds(header, layout, top.values())
    if not (table := is_plain and _parsed_at_once(path, file, first, separator, layout.length)):
        content = _mapped(as_utf8(path, file, reading)) if is_plain else content
        table = _parsed(
            path, splitter.rows(content, first, layout.length), kinds, separator, reading
        )
    splitter.report(path, reading)
    table = _samples(table, kinds, reading)
    width = len(layout.names) or table.cells.num_columns
    while not layout.names and width > 1 and not matches(table.cells[width - 1], r"\S").any():
        width -= 1  # A spreadsheet's margin.
    names = layout.names or [str(number) for number in range(1, width + 1)]
    cells = pa.table(table.cells.columns[:width], names) if len(table) else pa.table({})
    return replace(table, cells=cells, headed=bool(layout.names))


def _options(separator: str, length: int, longest: int, **reading: Any) -> tuple[Any, ...]:
    """Arrow's, for rows of `length` cells. Those with quotes need the size of the `longest`."""
    types = dict.fromkeys(map(str, range(length)), pa.string())
    parsing = pa.csv.ParseOptions(
        delimiter=separator, ignore_empty_lines=False, newlines_in_values=longest > 0
    )
    as_text = pa.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    size = min(LONGEST_LINE, max(1 << 20, 4000 * length, 2 * longest))
    return pa.csv.ReadOptions(column_names=[*types], block_size=size, **reading), parsing, as_text


def _parsed_at_once(
    path: Path, file: TextIO, first: int, separator: str, length: int
) -> Table | None:
    """On all cores and in memory, which suits a regular UTF-8 file without quotation marks."""
    if Path(file.name).stat().st_size < 1 << 28:
        # Arrow takes paths as UTF-8.
        with contextlib.suppress(pa.ArrowInvalid, UnicodeError), pa.OSFile(file.name) as source:
            cells = pa.csv.read_csv(source, *_options(separator, length, 0, skip_rows=first - 1))
            return Table(str(path), cells, separator=separator, lines=first + np.arange(len(cells)))
    return None


def _parsed(
    path: Path, rows: Iterable[Row], kinds: _Kinds, separator: str, reading: Reading
) -> Table:
    """By way of a strict CSV file, in which the odd rows that are samples are filled up."""
    lines, length, longest = [np.arange(0)], kinds.layout.length, 1
    with reading.file() as strict:
        for line, text, cells in rows:
            longest = max(longest, len(text))
            if cells is None:
                strict.write(text)
                lines.append(line + np.arange(text.count(b"\n")))
            elif kinds.add(line, cells, text.lstrip().startswith(b'"')) == "sample":
                escaped = (cell.replace('"', '""') for cell in (cells + [""] * length)[:length])
                strict.write((separator.join(f'"{cell}"' for cell in escaped) + "\n").encode())
                lines.append(np.array([line]))
    options = _options(separator, length, longest, use_threads=False)
    try:
        cells = spool(path, pa.csv.open_csv(strict.name, *options) if lines[1:] else (), reading)
    except pa.ArrowInvalid:
        raise _too_long(path) from None
    cells = cells or pa.schema([(str(n), pa.string()) for n in range(length)]).empty_table()
    return Table(str(path), cells, separator=separator, lines=np.concatenate(lines))


def _samples(table: Table, kinds: _Kinds, reading: Reading) -> Table:
    """Without blank rows and notes."""
    assert table.lines is not None
    suspects = _suspects(table, kinds.header, kinds.layout)
    texts = [column.fill_null("").to_pylist() for column in _taken(table.cells, suspects).columns]
    for line, *cells in zip(table.lines[suspects].tolist(), *texts, strict=True):
        kinds.add(line, cells)
    if notes := kinds.lines("note"):
        name = Path(table.origin).name
        reading.note(f"Skipped, as a note or a repeated header: {line_numbers(notes)} of {name}.")
    for kind, text in _PROBLEMS.items():
        if lines := kinds.lines(kind):
            text = text.format(kinds.layout.needed)
            reading.problems.append(f"{table.origin}, {line_numbers(lines)}: {text}.")
    return table.only(~np.isin(table.lines, kinds.lines("blank", "note", *_PROBLEMS)), reading)


def _taken(cells: pa.Table, rows: np.ndarray) -> pa.Table:
    """Arrow's own `take` would first join the blocks in memory."""
    return cells.filter(np.isin(np.arange(len(cells)), rows))


def _suspects(table: Table, header: list[str], layout: Layout) -> np.ndarray:
    """The rows that `_Kinds` may take for something other than a sample."""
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
    return np.flatnonzero(suspects)
