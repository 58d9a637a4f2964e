"""Splits a text table into rows and cells, by one rule for quotation marks.

A mark encloses a cell if it starts the cell, and the next one that is not doubled ends it. Any
other is text. Lines that are whole rows by themselves are never joined unasked.
"""

import re
from collections import Counter
from collections.abc import Iterator
from mmap import mmap
from pathlib import Path

from suite.data.raw import Reading
from suite.errors import BadInput
from suite.text import line_numbers

Content = bytes | mmap
#: Its line, its text and its cells.
Row = tuple[int, bytes, list[str] | None]
_NEVER = "(?!)"


def _enclosed(without: str = "") -> str:
    return f'"[^"{without}]*+(?:""[^"{without}]*+)*"'


class Splitter:
    """For UTF-8 `content` in which every line ends in a line feed. `top` are its first lines."""

    def __init__(
        self, content: Content, top: list[str], separator: str, quotes: str | None
    ) -> None:
        self.separator, self.quotes = separator, quotes
        rows = [line.encode() for line in top if separator in line]
        shapes = Counter(map(self._shape, [row for row in rows if b'"' not in row] or rows))
        self.whole = max(shapes, key=shapes.__getitem__, default=None)
        # TSV has no quoting of its own, so one stray mark among whole rows makes all of them text.
        stray = r'(?m)(?:^|\t) *+(?!{} *(?:\t|$))"'.format(_enclosed(r"\t\n")).encode()
        if not quotes and separator == "\t" and re.search(stray, content):
            lines = re.finditer(rb'(?m)^[^"\n]*+".*', content)
            self.quotes = "text" if all(self._shape(m[0]) == self.whole for m in lines) else None
        spaces = "" if separator == " " else " *+"
        allowed = _NEVER if self.quotes == "text" else ""
        bare, one_line = rf"[^{separator}\n]*+", _enclosed(r"\n")
        self.cell = rf"(?>{allowed}{spaces}({_enclosed()}){spaces}(?=[{separator}\n])|({bare}))"
        #: A cell that Arrow reads as it stands.
        self.strict = rf'(?>(?! *"){bare}|{allowed}(?!"#){one_line})'
        #: The lines with a stray mark. Those that take in others, with the rows these could be.
        self.strays, self.joined = set[int](), dict[int, int]()

    def _shape(self, line: bytes) -> tuple[int, int]:
        """Prose has commas too, but with a space after them."""
        mark = self.separator.encode()
        return line.count(mark), 0 if mark == b"\t" else line.count(mark + b" ")

    def rows(self, content: Content, line: int = 1, length: int = 0) -> Iterator[Row]:
        """From a line on. Those of `length` strict cells come many at a time, and unsplit."""
        mark, cell, strict = f"[{self.separator}]", self.cell, self.strict
        many = rf"(?:{strict}(?:{mark}{strict}){{{length - 1}}}\n){{1,1000}}" if length else _NEVER
        pattern = re.compile(rf'({many})|[^"\n]*+\n|{cell}(?:{mark}{cell})*\n'.encode())
        start = 0
        for _ in range(line - 1):
            start = content.find(b"\n", start) + 1
        for text, regular in (found.group(0, 1) for found in pattern.finditer(content, start)):
            yield line, text, None if regular else self._cells(line, text)
            line += text.count(b"\n")

    def _cells(self, line: int, text: bytes) -> list[str]:
        if b'"' not in text:
            return text.decode()[:-1].split(self.separator)
        cells = re.findall(f"[{self.separator}]{self.cell}", self.separator + text.decode())
        if any(bare.lstrip().startswith('"') for _, bare in cells):
            self.strays.add(line)
        if len(lines := text.splitlines()) > 1:
            shapes = [self._shape(own) for own in lines if own.strip()]
            self.joined[line] = len(shapes) if {*shapes} == {self.whole} else 0
        return [bare or enclosed[1:-1].replace('""', '"') for enclosed, bare in cells]

    def report(self, path: Path, reading: Reading) -> None:
        joined, strays = (line_numbers(sorted(own)) for own in (self.joined, self.strays))
        # Among other texts of several lines, two lines look like rows by chance.
        fewest = 2 if all(self.joined.values()) else 3
        if not self.quotes and (doubts := [n for n, rows in self.joined.items() if rows >= fewest]):
            raise BadInput(
                f"{path}, {line_numbers(doubts)}: a quotation mark takes in the lines below, which "
                "could also be rows. Add --quotes text if they are, or else --quotes csv."
            )
        if self.joined:
            reading.note(f"Quoted cells run over several lines: {joined} of {path.name}.")
        if self.strays:
            reading.note(f"Quotation marks are read as text: {strays} of {path.name}.")
