"""Finds what separates the columns of a text file, and splits its lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from suite.data.readers.tables.numbers import Kind, classify

#: Where nothing else decides, the earlier one wins: it is less likely to be part of a cell.
_SEPARATORS = "\t;,| "
_ROWS_EXAMINED, _CELLS_EXAMINED = 20, 50


@dataclass(frozen=True)
class _Trial:
    separator: str
    #: The rows of the commonest length.
    rows: list[list[str]]


def split_lines(lines: Iterable[str], separator: str) -> Any:
    """A `csv.reader`. A space stands for any run of spaces and tabs."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_separator(lines: list[str]) -> str | None:
    trials = [_try(lines, separator) for separator in _SEPARATORS]
    most = max(len(trial.rows) for trial in trials)
    regular = {t.separator: t for t in trials if t.rows and len(t.rows) >= 0.6 * most}
    left = {separator: _left_in_cells(trial, regular) for separator, trial in regular.items()}
    spaces = regular.pop(" ", None)
    if not regular:
        return " " if spaces else None
    best = min(regular.values(), key=lambda t: (left[t.separator], -len(t.rows)))
    if spaces and best.separator == "\t":
        # Tabs that only help to align the columns: some are doubled, or most gaps are spaces.
        same_width = len(spaces.rows[0]) == len(best.rows[0])
        doubled = same_width and len(spaces.rows) > len(best.rows) and _has(lines, r"\S\t\t+\S")
        aligned = left["\t"] > left[" "] and _has(best.rows[-1], r"\d {2,}[-\d]")
        return " " if doubled or aligned else "\t"
    return " " if spaces and left[" "] < left[best.separator] else best.separator


def _try(lines: list[str], separator: str) -> _Trial:
    def usual(rows: Iterable[list[str]]) -> list[list[str]]:
        rows = [row for row in rows if len(row) > 1]
        lengths = Counter(map(len, rows))
        length = max(lengths, key=lambda length: (lengths[length], length), default=0)
        return [row for row in rows if len(row) == length]

    # Line by line as well, so that a stray quotation mark cannot hide the rows below it.
    singly = (row for line in lines for row in split_lines([line], separator))
    return _Trial(separator, max(usual(split_lines(lines, separator)), usual(singly), key=len))


def _left_in_cells(trial: _Trial, rivals: Iterable[str]) -> int:
    """How many rival separators most rows still hold, other than inside a number."""
    rows = [row[:_CELLS_EXAMINED] for row in trial.rows[-_ROWS_EXAMINED:]]
    kinds = iter(classify([cell for row in rows for cell in row]).kinds)
    words = ["".join(cell.strip() for cell in row if next(kinds) == Kind.WORD) for row in rows]
    return sum(2 * sum(rival in text for text in words) > len(words) for rival in rivals)


def _has(texts: list[str], pattern: str) -> bool:
    return any(re.search(pattern, text) for text in texts)
