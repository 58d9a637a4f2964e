"""Whether the data are the images or a table beside them, decided without listing every file."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from suite.data.raw import entries, is_clutter
from suite.data.readers.folders.label_files import TEXT_SUFFIXES
from suite.data.readers.folders.mask_pairs import IMAGE_WORDS
from suite.data.readers.folders.mentions import Index, has_suffix, named_in, rough_rows
from suite.data.readers.names import split_named, words

#: Fewer images than this in one folder are figures.
_FEW, _LINES = 10, 200


def loose_pictures(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if has_suffix(path.name)]


def nearby_pictures(folder: Path) -> Iterator[Path]:
    """Those in its folders. Only the folders of splits and images are searched to any depth."""
    for child in filter(Path.is_dir, entries(folder)):
        deep = split_named(child.name) or IMAGE_WORDS.intersection(words(child.name))
        for pattern in ("**/*",) if deep else ("*", "*/*"):
            yield from (p for p in child.glob(pattern) if has_suffix(p.name) and not is_clutter(p))


def pictures_are_the_data(folder: Path, data_files: list[Path]) -> bool:
    nearby = list(itertools.islice(nearby_pictures(folder), _FEW))
    if len(nearby) == _FEW or len({path.parent for path in nearby}) > 1:
        return True
    pictures = nearby + loose_pictures(folder)
    return bool(pictures) and any(lists(path, Index(pictures)) for path in data_files)


def _first_rows(path: Path) -> list[list[str]]:
    return list(rough_rows(path, _LINES)) if path.suffix.lower() in TEXT_SUFFIXES else []


def lists(table: Path, index: Index) -> bool:
    """Whether half of its first rows name images. A number counts once, as it may be a value."""
    rows = _first_rows(table)
    names = list(named_in(rows, index))
    count = len(set(filter(str.isdigit, names))) + sum(not name.isdigit() for name in names)
    return 2 * count >= len(rows) > 0


def names_image_files(table: Path) -> bool:
    rows = _first_rows(table)
    return 2 * sum(any(map(has_suffix, row)) for row in rows) > len(rows)
