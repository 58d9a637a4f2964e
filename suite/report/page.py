"""A report as plain text and tables, which the terminal, Markdown and HTML each render."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    #: The columns that hold words, which are aligned left and may wrap.
    words: tuple[int, ...] = (0,)


@dataclass(frozen=True)
class Section:
    title: str
    table: Table | None = None
    notes: list[str] = field(default_factory=list)
    #: Left out of the terminal, which stays short.
    detail: bool = False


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


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def seconds(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{figure(value * 1e3)} ms" if value < 0.1 else f"{figure(value)} s"


def interval(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return "none"
    return "too wide" if high / low > 1e3 and low < 1 < high else f"{ratio(low)}-{ratio(high)}"


def ratio(value: float) -> str:
    if not 1e-3 <= value < 1e4:
        return f"{value:.0e}"
    if f"{value:.2f}" == "1.00":  # A verdict turns on which side of 1 it lies.
        return f"{value:.3f}"
    return f"{value:.2f}" if 0.1 <= value < 10 else figure(value)


def percent(share: float) -> str:
    """With a decimal where a whole number would say 0% or 100% of something that is neither."""
    near_an_end = abs(share) < 0.01 or 0.99 < abs(share) < 1.01
    return f"{share:.{int(near_an_end)}%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
