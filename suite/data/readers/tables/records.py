"""Splits a whole text file into rows, and accounts for every line that is not a sample."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from suite.data.readers.tables.findings import Findings, lines_named
from suite.data.readers.tables.headings import Heading
from suite.errors import BadInput

_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,eE+-]*\s*")


class Record(NamedTuple):
    #: The line on which it starts, and how many it spans.
    line: int
    lines: int
    cells: list[str]
    size: int


def split_records(path: Path, lines: Iterable[str], separator: str) -> Iterator[Record]:
    """The rows that are not blank."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, end = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            text = "".join(cells)
            if text and not text.isspace():
                yield Record(end + 1, reader.line_num - end, cells, len(text))
            end = reader.line_num
    except csv.Error:
        raise BadInput(_stray_quote(path, [end + 1])) from None


def regular_rows(
    path: Path, records: Iterator[Record], heading: Heading, separator: str, findings: Findings
) -> Iterator[Record]:
    """The samples, each with as many cells as the table is wide."""
    top = list(itertools.islice(records, heading.start))
    header = None if heading.header is None else top[heading.header].cells
    width = heading.width
    quotes = [record.line for record in top if _swallows_rows(record, separator, width)]
    notes, short, long, tall = [], [], [], []
    for record in records:
        cells = record.cells
        if record.lines > 1:
            if len(cells) < heading.needed or _swallows_rows(record, separator, width):
                quotes.append(record.line)
                continue
            tall.append(record.line)
        if _is_note(cells, header, width):
            notes.append(record.line)
        elif len(cells) == width:
            yield record
        elif len(cells) < heading.needed:
            short.append(record.line)
        elif "".join(cells[width:]).strip():
            long.append(record.line)
        else:
            yield record._replace(cells=(cells + [""] * width)[:width])
    if notes:
        findings.notices.append(
            f"Skipped, as a note or a repeated header: {lines_named(notes)} of {path.name}."
        )
    if tall:
        findings.notices.append(
            f"A quoted cell runs over several lines, which are read as one row: from "
            f"{lines_named(tall)} of {path.name}."
        )
    if quotes:
        findings.problems.append(_stray_quote(path, quotes))
    if short:
        findings.problems.append(
            f"{path}, {lines_named(short)}: cells are missing, or the file is cut off. Give every "
            f"row {heading.needed:,} cells, with NA for a gap."
        )
    if long:
        findings.problems.append(
            f"{path}, {lines_named(long)}: there are too many cells. Give every row {width:,}, "
            "and put quotation marks around a cell that holds the separator."
        )


def _is_note(cells: list[str], header: list[str] | None, width: int) -> bool:
    if cells[0].startswith("#") and len(cells) != width:
        return True
    if len(cells) == 1 and len(parts := re.split(r"[;,|\t]", cells[0])) == width:
        return not any(map(_NUMBER.fullmatch, parts))  # It may be a row with another separator.
    if len(cells) == 1 or cells[0].partition(" ")[0] == "#":
        return not any(map(_NUMBER.fullmatch, cells))
    return cells == header and not all(map(_NUMBER.fullmatch, cells))


def _swallows_rows(record: Record, separator: str, width: int) -> bool:
    """Whether the lines inside a quoted cell are rows of the table, and not prose."""

    def traits(line: str) -> tuple[bool, bool, bool]:
        cells = line.split(None if separator == " " else separator)
        numbers = any(_NUMBER.fullmatch(cell.strip('"')) for cell in cells)
        return len(cells) == width, numbers, not numbers and f"{separator} " in line

    first, *others = filter(str.strip, separator.join(record.cells).split("\n"))
    if not others:
        return False
    usual = traits(first)
    alike = sum(traits(line) == usual for line in others)
    # Prose has commas too, but seldom as many as a row, and with no space after them.
    if usual == (True, False, True):
        return alike == len(others) > 3
    return usual[0] and 2 * alike > len(others)


def _stray_quote(path: Path, lines: list[int]) -> str:
    return (
        f"{path}, {lines_named(lines)}: a quotation mark is left open, and takes in the rows "
        "below. Close or remove it."
    )
