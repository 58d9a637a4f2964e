"""Finds the images that the cells of a label file name."""

import itertools
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from suite.data.readers.pictures import SUFFIXES
from suite.text import detect_encoding

_DEPTH, _LONGEST_LINE = 3, 1 << 16


def key(name: str) -> str:
    """The same for 7, 007 and 007.JPG."""
    name = unicodedata.normalize("NFC", name.strip().casefold())
    stem, dot, suffix = name.rpartition(".")
    name = stem if dot + suffix in SUFFIXES else name
    return name.lstrip("0") or "0" if name.isdigit() else name


def _keys(text: str) -> list[str]:
    """The name, then with its folder, and so on."""
    parts = [key(part) for part in re.split(r"[/\\]+", text)[-_DEPTH:]]
    return ["/".join(parts[-depth:]) for depth in range(1, len(parts) + 1)]


class Index:
    def __init__(self, pictures: Iterable[Path]) -> None:
        #: None where several pictures have the key.
        self._paths: dict[str, Path | None] = {}
        for path in pictures:
            for own in _keys(str(path)):
                self._paths[own] = None if own in self._paths else path

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def find(self, cell: str) -> tuple[int, Path | None]:
        """How many parts of the cell's path fit, and the one picture that they fit."""
        for depth, own in reversed(list(enumerate(_keys(cell), 1))):
            if own in self._paths:
                return depth, self._paths[own]
        return 0, None


def rough_rows(path: Path, most: int | None = None) -> Iterator[list[str]]:
    """The lines of several cells. It is enough to tell whether a text file is worth parsing."""
    with path.open(encoding=detect_encoding(path), errors="replace") as file:
        for line in itertools.islice(iter(lambda: file.readline(_LONGEST_LINE), ""), most):
            cells = [cell for part in re.split("[,;\t|]", line) if (cell := part.strip(" \n\"'"))]
            if len(cells) == 1 and not has_suffix(cells[0]):
                cells = [cell.strip("\"'") for cell in cells[0].split()]
            if len(cells) > 1:
                yield cells


def has_suffix(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in SUFFIXES


def named_in(rows: Iterable[list[str]], index: Container[str]) -> Iterator[str]:
    return (own for row in rows for cell in row if (own := _keys(cell)[0]) in index)
