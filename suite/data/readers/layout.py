"""Finds the separator and the header in a text file's first lines.

No library does this. csv.Sniffer, CleverCSV 0.8.5 and DuckDB 2.0.1 each misread aligned columns and
a header of numbers, and raised no error. CleverCSV finds separators as well, but not title rows.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from suite.data.cells import read_numbers
from suite.errors import BadInput

#: Where nothing else decides, the earlier one wins: it is less likely to be part of a cell.
_SEPARATORS = "\t;,| "
_QUOTED_CELL = re.compile(r'(?<![^\s;,|])"[^"]*+(?:""[^"]*+)*+"(?![^\s;,|])')
#: A word, perhaps after its number, and then tags, which are no measurements.
_TAGGED = re.compile(r"(?!.* \d+ \d)(\d\d? )?([^\s\d,;|]+|[,;])( (?!\W*\d*[.,]\d)\S+)+")
#: The header is among this many rows. So many columns at each end tell it from a sample.
_TOP_ROWS, _COLUMNS = 60, 30


def refuse_conll(path: Path, lines: list[str]) -> None:
    """It looks like a table, but its samples are the groups of lines between the blank ones."""
    groups = re.split(r"\n\s*\n", "".join(line for line in lines if line[:2] != "# ").strip())
    rows = [" ".join(line.split()) for group in groups for line in group.split("\n")]
    width = Counter(row.count(" ") for row in rows).most_common(1)[0][0]
    words = [row.split()[0] for row in rows if row.count(" ") == width and _TAGGED.fullmatch(row)]
    are_words = len(words) > 0.8 * len(rows) and len({*words}) > 7
    are_sentences = sum("\n" in group for group in groups) > max(2, len(groups) / 2)
    if "conll" in path.suffix.lower() or (are_words and are_sentences):
        raise BadInput(
            f"{path} is in the CoNLL format, with a word on each line, which epochbench does not "
            "read. Save each sentence as a row of JSON Lines, with the lists input_ids and labels, "
            "and add --task segmentation. If a line is a sample, save a .tsv with no blank lines."
        )


def find_separator(text: str, quoting: bool) -> str | None:
    """Of those that split most lines alike, the one that leaves the fewest others in its cells.

    A space stands for any run of spaces and tabs.
    """
    text = _QUOTED_CELL.sub("q", text) if quoting else text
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
    rows = [row[:50] for row in rows[-20:]]
    is_word = iter(read_numbers(pa.array(itertools.chain(*rows), pa.string()), None).words)
    words = ["".join(cell.strip() for cell in row if next(is_word)) for row in rows]
    return sum(2 * sum(rival in text for text in words) > len(words) for rival in rivals)


@dataclass(frozen=True)
class Hints:
    #: Names, in lower case, that mark a row as the header.
    names: Collection[str]
    #: The header of the dataset's first file, if this is a later one. Empty if it has none.
    header: list[str] | None = None
    #: For a file that labels images.
    names_image: Callable[[str], bool] = lambda cell: False


@dataclass(frozen=True)
class Layout:
    #: The positions among the rows of the header, and of the first sample.
    header: int | None
    start: int
    #: Empty if there is no header.
    names: list[str]
    #: How many cells most rows have, and how many of those are more than an empty margin.
    length: int
    needed: int


def find_layout(rows: list[list[str]], hints: Hints) -> Layout:
    """`rows` are the file's first that are not blank, with their cells stripped."""
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    length = max(lengths, key=lambda length: (lengths[length], length))
    body = [row for row in rows if len(row) == length]
    body = body[min(_TOP_ROWS, max(1, len(body) // 3)) :] or body
    top = _Top([_aligned(row, length, body) for row in rows[:_TOP_ROWS]], body, hints)
    if (header := top.header()) is None:
        start = next(filter(top.may_be_first, range(len(top.rows))), 0)
        return Layout(None, start, [], length, max(map(_filled, body)))
    names = [name.removeprefix("# ") for name in top.rows[header]]
    width = max(_filled(names), Counter(map(_filled, body)).most_common(1)[0][0])
    start = next(n for n in itertools.count(header + 1) if not top.is_units(n))
    return Layout(header, start, (names + [""] * width)[:width], max(length, width), width)


def _filled(row: list[str]) -> int:
    return next((n for n in range(len(row), 0, -1) if row[n - 1]), 0)


def _aligned(row: list[str], length: int, body: list[list[str]]) -> list[str]:
    """A possible header, with each name above its column."""
    if len(row) == length + 1 and row[0] == "#":
        return row[1:]
    # R leaves out the header of its row names.
    if len(row) == length - 1 and any(other[-1] for other in body):
        named = len({other[0] for other in body}) == len(body)
        return [""] * (named and len(row) > 1) + row
    return row


class _Top:
    """The top rows, each held against what the columns are like further down."""

    def __init__(self, rows: list[list[str]], body: list[list[str]], hints: Hints) -> None:
        self.rows, self.length, self.hints = rows, len(body[0]), hints
        columns = [c for c in range(self.length) if c < _COLUMNS or c >= self.length - _COLUMNS]
        grid = [[row[c] if c < len(row) else "" for c in columns] for row in rows + body]
        self.grid, self.below = np.array(grid, object), slice(len(rows), None)
        parsed = [read_numbers(pa.array(cells, pa.string()), "") for cells in self.grid.T]
        self.values = np.column_stack([own.values for own in parsed])
        self.is_word = np.column_stack([own.words for own in parsed])
        is_number = ~np.isnan(self.values)
        self.numeric = is_number[self.below].sum(0) > self.is_word[self.below].sum(0)
        #: For each row, what it has in the columns of numbers.
        self.numbers, self.words = (
            (kind & self.numeric).sum(1) for kind in (is_number, self.is_word)
        )
        # A header that is repeated further down does not make its names into values.
        others = np.array(list(dict.fromkeys(map(tuple, grid))), object)
        self.seen = {c: Counter(others[:, c]) for c in np.flatnonzero(~self.numeric).tolist()}

    def header(self) -> int | None:
        if self.hints.header and self.hints.header in self.rows:
            return self.rows.index(self.hints.header)
        fitting = [n for n in range(len(self.rows)) if self._fits(n)]
        samples = [n for n in fitting if self._is_sample(n)]
        for n in fitting:
            if sum(earlier < n for earlier in samples) < 2 and self._has_name(n):
                return None if self.hints.header == [] and n in samples else n
        above = [n for n in fitting if not samples or n < samples[0]]
        if self.numeric.any():
            above = [n for n in reversed(above) if self.words[n]]  # A title can be as wide.
            if samples and not above and self.hints.header != [] and self._is_scale(samples[0]):
                return samples[0]
        return max(above, key=lambda n: sum(map(bool, self.rows[n])), default=None)

    def may_be_first(self, n: int) -> bool:
        if not self._fits(n):
            return self._is_sample(n) and len(self.rows[n]) >= self.length
        return self._is_sample(n) or not self.words[n]

    def is_units(self, n: int) -> bool:
        if n >= len(self.rows) - 1 or not self.numeric.any() or self._is_sample(n):
            return False
        return bool(self.words[n] or not self.is_word[n].any())

    def _fits(self, n: int) -> bool:
        filled = sum(map(bool, self.rows[n]))
        return filled > 1 and (len(self.rows[n]) >= self.length or 2 * filled > self.length)

    def _is_sample(self, n: int) -> bool:
        if any(map(self.hints.names_image, self.grid[n])):
            return True
        return bool((all if self.words[n] else any)([self.numbers[n], self._recurs(n)]))

    def _recurs(self, n: int) -> bool:
        """Whether one of the row's words is also a value of its column in another row."""
        return any(self.seen[c][self.grid[n, c]] > 1 for c in self.seen if self.is_word[n, c])

    def _has_name(self, n: int) -> bool:
        for c, name in enumerate(self.grid[n]):
            also_a_value = c in self.seen and self.seen[c][name] > 1 and not self.words[n]
            # A small number is a column's position, and one letter is as likely a class.
            position = name.isdecimal() and (len(name) > 9 or int(name) <= self.length)
            if name.casefold() in self.hints.names and not also_a_value and not position:
                return len(name) > 1 or bool(self.numeric[c]) or not self._is_sample(n)
        return False

    def _is_scale(self, n: int) -> bool:
        """Whether a row's numbers name the columns, as years, wavelengths or 0, 1, 2... do."""
        present = self.numeric & np.isfinite(self.values[n])
        top, below = self.values[n, present], self.values[self.below][:, present]
        if len(top) < 3 - self.is_word[n].any() or abs(np.sign(np.diff(top)).sum()) < len(top) - 1:
            return False
        if (top[:_COLUMNS] == np.arange(len(top))[:_COLUMNS]).all():
            return len(top) > 4 or not self._recurs(n)
        with np.errstate(all="ignore"):
            low, high = np.fmin.reduce(below), np.fmax.reduce(below)
            far = (top < low - (high - low)) | (top > high + (high - low))
            unlike = far | ((top % 1 == 0) & ((below % 1 > 0).mean(0) > 0.8))
        return bool(unlike.mean() > 0.5 and len(below) > 4 and not self._recurs(n))
