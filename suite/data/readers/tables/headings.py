"""Tells a text file's title, header and units from its first sample."""

import itertools
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from suite.data.readers.tables.numbers import Kind, classify

#: The header is among this many rows, not counting blank ones.
_TOP_ROWS = 60
#: So many columns tell a header from a sample as well as all would.
_COLUMNS_EXAMINED = 500


@dataclass(frozen=True)
class Heading:
    #: The header's position among the rows, and that of the first sample.
    header: int | None
    start: int
    #: None if there is no header.
    names: list[str] | None
    width: int
    #: How many cells every row must have. Any further columns may be a spreadsheet's margin.
    needed: int
    #: Whether the header has numbers wherever a sample does.
    guessed: bool = False


@dataclass(frozen=True)
class Hints:
    #: Names, in lower case, that mark a row as the header.
    names: Collection[str]
    #: The header of the dataset's first file, if this is a later one. Empty if it has none.
    header: list[str] | None = None


def find_heading(rows: list[list[str]], hints: Hints) -> Heading:
    """`rows` are the file's first that are not blank, with their cells stripped."""
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    length = max(lengths, key=lambda length: (lengths[length], length))
    body = [row for row in rows if len(row) == length]
    body = body[min(_TOP_ROWS, max(1, len(body) // 3)) :] or body
    filled = max(map(_filled_width, body))
    sample = _Sample([_aligned(row, length, body) for row in rows[:_TOP_ROWS]], body)
    header, guessed = sample.header(hints.names)
    if hints.header and hints.header in sample.rows:
        header, guessed = sample.rows.index(hints.header), False
    if header is None or (guessed and hints.header == []):
        return Heading(None, sample.first_without_header(), None, length, filled)
    names = [name.removeprefix("# ") for name in sample.rows[header]]
    usual = Counter(map(_filled_width, body)).most_common(1)[0][0]
    width = max(_filled_width(names), usual)
    start = next(n for n in itertools.count(header + 1) if not sample.is_units(n))
    return Heading(header, start, (names + [""] * width)[:width], width, width, guessed)


def _filled_width(row: list[str]) -> int:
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


class _Sample:
    """The top rows, each held against what the columns are like further down."""

    def __init__(self, rows: list[list[str]], body: list[list[str]]) -> None:
        self.rows, self.length = rows, len(body[0])
        half = _COLUMNS_EXAMINED // 2
        columns = [c for c in range(self.length) if c < half or c >= self.length - half]
        self.grid = np.array(
            [[row[c] if c < len(row) else "" for c in columns] for row in rows + body], object
        )
        cells = classify(self.grid.ravel().tolist())
        self.kinds = cells.kinds.reshape(self.grid.shape)
        self.values = cells.point.reshape(self.grid.shape)
        self.below = slice(len(rows), None)
        numbers, words = self.kinds > Kind.WORD, self.kinds == Kind.WORD
        self.numeric = numbers[self.below].sum(0) > words[self.below].sum(0)
        self.numbers = (numbers & self.numeric)[: len(rows)].sum(1)
        self.words = (words & self.numeric)[: len(rows)].sum(1)
        # A header that is repeated further down does not make its names into values.
        others = np.array(list(dict.fromkeys(map(tuple, self.grid))), object)
        self.seen = {c: Counter(others[:, c]) for c in np.flatnonzero(~self.numeric).tolist()}

    def header(self, known_names: Collection[str]) -> tuple[int | None, bool]:
        """The header's position, and whether it is a guess."""
        fitting = [n for n in range(len(self.rows)) if self._fits(n)]
        samples = [n for n in fitting if self._is_sample(n)]
        for n in fitting:
            if sum(earlier < n for earlier in samples) < 2 and self._has_name(n, known_names):
                return n, bool(self.numbers[n] and not self.words[n])
        first = samples[0] if samples else len(self.rows)
        above = [n for n in fitting if n < first]
        if self.numeric.any():
            above = [n for n in above if self.words[n]]
            if samples and not above and self._is_scale(first):
                return first, True
            above.reverse()  # A title can be as wide as the table.
        fullest = max(above, key=lambda n: np.count_nonzero(self.kinds[n]), default=None)
        return fullest, False

    def first_without_header(self) -> int:
        def is_row(n: int) -> bool:
            if not self._fits(n):
                return self._is_sample(n) and len(self.rows[n]) >= self.length
            return self._is_sample(n) or not self.words[n]

        return next(filter(is_row, range(len(self.rows))), 0)

    def is_units(self, n: int) -> bool:
        if n >= len(self.rows) - 1 or not self.numeric.any() or self._is_sample(n):
            return False
        return bool(self.words[n] or (self.kinds[n] < Kind.WORD).all())

    def _fits(self, n: int) -> bool:
        filled = sum(map(bool, self.rows[n]))
        return filled > 1 and (len(self.rows[n]) >= self.length or 2 * filled > self.length)

    def _is_sample(self, n: int) -> bool:
        if self.words[n]:
            return bool(self.numbers[n] and self._recurs(n))
        if self.numeric.any():
            return bool(self.numbers[n] or self._recurs(n))
        shapes = self._shapes()
        if shapes:
            return all(_shape(self.grid[n, c]) == shape for c, shape in shapes.items())
        return self._recurs(n)

    def _recurs(self, n: int) -> bool:
        """Whether one of the row's words is also a value of its column in another row."""
        words = (c for c in self.seen if self.kinds[n, c] == Kind.WORD)
        return any(self.seen[c][self.grid[n, c]] > 1 for c in words)

    def _shapes(self) -> dict[int, tuple[bool, bool]]:
        """The columns of text whose cells all have a digit or a suffix, as files' names do."""
        shapes = {c: set(map(_shape, self.grid[self.below, c][-20:])) for c in self.seen}
        return {c: max(found) for c, found in shapes.items() if len(found) == 1 and any(max(found))}

    def _has_name(self, n: int, known_names: Collection[str]) -> bool:
        for c in np.flatnonzero(self.kinds[n] == Kind.WORD).tolist():
            name = self.grid[n, c]
            also_a_value = c in self.seen and self.seen[c][name] > 1 and not self.words[n]
            if name.casefold() in known_names and not also_a_value:
                # One letter beside numbers is as likely a class.
                return len(name) > 1 or bool(self.numeric[c]) or not self._is_sample(n)
        return False

    def _is_scale(self, n: int) -> bool:
        """Whether a row's numbers name the columns, as years, wavelengths or 0, 1, 2... do."""
        present = self.numeric & (self.kinds[n] > Kind.TRUTH)
        top, below = self.values[n, present], self.values[self.below][:, present]
        odd_word = bool((self.kinds[n] == Kind.WORD).any())
        if len(top) < 3 - odd_word or not np.isfinite(top).all():
            return False
        steps = np.diff(top)
        if not ((steps > 0).all() or (steps < 0).all()):
            return False
        if top[0] == 0 and (steps[: _COLUMNS_EXAMINED // 2 - 2] == 1).all() and len(top) > 4:
            return True
        if self._recurs(n):
            return False
        below = np.where(np.isfinite(below), below, np.nan)
        low, high = np.fmin.reduce(below), np.fmax.reduce(below)
        with np.errstate(over="ignore"):
            far = (top < low - (high - low)) | (top > high + (high - low))
        fractions = (top % 1 == 0) & ((below % 1 > 0).mean(0) > 0.8)
        unlike = 2 * (far | fractions).sum() > len(top)
        return bool(unlike and len(below) > 4) or (top.tolist() == list(range(len(top))))


def _shape(cell: str) -> tuple[bool, bool]:
    return bool(re.search(r"\d", cell)), bool(re.search(r"\.[A-Za-z]\w{1,3}$", cell))
