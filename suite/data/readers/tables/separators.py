"""Finds what separates the columns of a text file."""

import re
from collections import Counter
from collections.abc import Iterable

from suite.data.readers.tables.numbers import Kind, classify

#: Where nothing else decides, the earlier one wins: it is less likely to be part of a cell.
_SEPARATORS = "\t;,| "
_QUOTED_CELL = re.compile(r'(?<![^\s;,|])"[^"]*+(?:""[^"]*+)*+"(?![^\s;,|])')
_ROWS_EXAMINED, _CELLS_EXAMINED = 20, 50


def find_separator(text: str) -> str | None:
    """Of those that split most lines alike, the one that leaves the fewest others in its cells.

    A space stands for any run of spaces and tabs.
    """
    text = _QUOTED_CELL.sub("q", text)
    lines = text.split("\n")
    rows = {separator: _usual_rows(lines, separator) for separator in _SEPARATORS}
    most = max(map(len, rows.values()))
    regular = [s for s in _SEPARATORS if rows[s] and len(rows[s]) >= 0.6 * most]
    left = {separator: _left_in_cells(rows[separator], regular) for separator in regular}
    marks = [separator for separator in regular if separator != " "]
    if not marks:
        return " " if regular else None
    best = min(marks, key=lambda separator: (left[separator], -len(rows[separator])))
    if " " not in regular:
        return best
    if best != "\t":
        return " " if left[" "] < left[best] else best
    # Tabs that only help to align the columns: some are doubled, or most gaps are spaces.
    spaces, tabs = rows[" "], rows["\t"]
    doubled = len(spaces[0]) == len(tabs[0]) and len(spaces) > len(tabs)
    if doubled and re.search(r"\S\t\t+\S", text):
        return " "
    return (
        " " if left[" "] < left["\t"] and re.search(r"\d {2,}[-\d]", "\t".join(tabs[-1])) else best
    )


def _usual_rows(lines: list[str], separator: str) -> list[list[str]]:
    """Those of the commonest length."""
    rows = [row for line in lines if len(row := line.split(separator.strip(" ") or None)) > 1]
    lengths = Counter(map(len, rows))
    length = max(lengths, key=lambda length: (lengths[length], length), default=0)
    return [row for row in rows if len(row) == length]


def _left_in_cells(rows: list[list[str]], rivals: Iterable[str]) -> int:
    """How many rival separators most rows still hold, other than inside a number."""
    rows = [row[:_CELLS_EXAMINED] for row in rows[-_ROWS_EXAMINED:]]
    kinds = iter(classify([cell for row in rows for cell in row]).kinds)
    words = ["".join(cell.strip() for cell in row if next(kinds) == Kind.WORD) for row in rows]
    return sum(2 * sum(rival in text for text in words) > len(words) for rival in rivals)
