"""Whether the data are the images or a table beside them, decided without listing every file."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from suite.data.raw import is_clutter
from suite.data.readers.folders.label_files import TEXT_SUFFIXES
from suite.data.readers.folders.mask_pairs import IMAGE_WORDS
from suite.data.readers.folders.mentions import Index, has_suffix, named_in, rough_rows
from suite.data.readers.folders.tree import subfolders
from suite.data.readers.names import split_named, words

#: Fewer images than this in one folder are figures.
_FEW, _LINES = 10, 200


def _loose(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if has_suffix(path.name) and not is_clutter(path)]


def _nearby(folder: Path) -> Iterator[Path]:
    """Those in its folders. Only the folders of splits and images are searched to any depth."""
    for child in subfolders(folder):
        deep = split_named(child.name) or IMAGE_WORDS.intersection(words(child.name))
        for pattern in ("**/*",) if deep else ("*", "*/*"):
            yield from (p for p in child.glob(pattern) if has_suffix(p.name) and not is_clutter(p))


def pictures_around(folder: Path) -> list[Path]:
    return sorted([*_loose(folder), *_nearby(folder)], key=str)


def pictures_are_the_data(folder: Path, data_files: list[Path]) -> bool:
    nearby = list(itertools.islice(_nearby(folder), _FEW))
    if len(nearby) == _FEW or len({path.parent for path in nearby}) > 1:
        return True
    return are_listed(nearby + _loose(folder), data_files)


def are_listed(pictures: list[Path], tables: list[Path]) -> bool:
    if not pictures or not tables:
        return False
    index = Index(pictures)
    return any(_lists(path, index) for path in tables)


def _first_rows(path: Path) -> list[list[str]]:
    return list(rough_rows(path, _LINES)) if path.suffix.lower() in TEXT_SUFFIXES else []


def _lists(table: Path, index: Index) -> bool:
    """Whether half of its first rows name images. A number counts once, as it may be a value."""
    rows = _first_rows(table)
    names = list(named_in(rows, index))
    count = len(set(filter(str.isdigit, names))) + sum(not name.isdigit() for name in names)
    return 2 * count >= len(rows) > 0


def labels_pictures(table: Path) -> bool:
    """Whether its rows hold the names, with their suffixes, of image files around it."""
    rows = _first_rows(table)
    named = 2 * sum(any(map(has_suffix, row)) for row in rows) > len(rows)
    return named and are_listed(pictures_around(table.parent), [table])
