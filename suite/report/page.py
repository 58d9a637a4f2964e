"""The text and tables of a report, before any rendering, and the way its numbers are written."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

from suite.results.schema import Comparison
from suite.results.study import Finding

#: Stands for the results folder, which a stored run does not know.
FOLDER = "RESULTS"


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    #: The columns that hold words, which are aligned left and may wrap.
    text_columns: tuple[int, ...] = (0,)

    def grouped(self) -> "Table":
        """Empty each first cell that repeats the one above it."""
        rest = [["", *row[1:]] if row[0] == above[0] else row for above, row in pairwise(self.rows)]
        return Table(self.headers, self.rows[:1] + rest, self.text_columns)

    def without(self, *unwanted: str) -> "Table":
        """Drop the columns with these headers. They must come after the text columns."""
        kept = [column for column, header in enumerate(self.headers) if header not in unwanted]
        headers, *rows = ([row[column] for column in kept] for row in [self.headers, *self.rows])
        return Table(headers, rows, self.text_columns)

    def without_empty(self, header: str) -> "Table":
        """Drop this column if no row has a value in it."""
        column = self.headers.index(header)
        return self.without(header) if all(row[column] == "-" for row in self.rows) else self


@dataclass(frozen=True)
class Section:
    title: str
    table: Table | None = None
    notes: list[str] = field(default_factory=list)
    #: Whether to leave it out of the terminal, and fold it in Markdown and HTML.
    detail: bool = False
    #: Whether even a brief report has it.
    main: bool = False


@dataclass
class Page:
    #: What a reader must know before believing the answer.
    alerts: list[str] = field(default_factory=list)
    answer: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    command: str = ""
    #: What the answer is about. It stands between the alerts and the answer.
    subject: str = ""
    #: The notes that most runs have. They follow the warnings, except in a brief report.
    remarks: list[str] = field(default_factory=list)


class Command(str):
    """A line for the reader's shell, which is never wrapped. It may name the `FOLDER`."""


def rounded(value: float) -> str:
    """Format with three significant digits, and without an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def seconds(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{rounded(value * 1e3)} ms" if value < 0.1 else f"{rounded(value)} s"


def interval(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return "none"
    return "too wide" if high / low > 1e3 and low < 1 < high else f"{ratio(low)}-{ratio(high)}"


def ratio(value: float) -> str:
    if not 1e-3 <= value < 1e4:
        return f"{value:.0e}"
    if f"{value:.2f}" == "1.00":  # A verdict turns on which side of 1 it lies.
        return f"{value:.3f}"
    return f"{value:.2f}" if 0.1 <= value < 10 else rounded(value)


def ratio_cells(pair: Comparison | Finding) -> tuple[str, str]:
    return ratio(pair.ratio), interval(pair.low, pair.high)


def percent(share: float) -> str:
    """Format a share, with a decimal where it could otherwise be rounded onto 0% or 100%."""
    return f"{share:.1%}" if abs(share) < 0.01 or 0.99 < abs(share) < 1.01 else f"{share:.0%}"


def listed(names: list[str]) -> str:
    """Join as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
