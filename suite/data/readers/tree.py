"""A folder and everything below it, listed once."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from suite.data.images import SIGNATURE, SUFFIXES
from suite.errors import BadInput

_DEEPEST = 50
#: What operating systems, file servers, editors and archivers leave among the data.
_CLUTTER = re.compile(
    r"(?i)\..*|~\$.+|__macosx|__pycache__|(eh)?thumbs\.db|desktop\.ini|lost\+found|recycler|"
    r"system volume information|found\.\d+|[$#@]recycle(\.bin)?|@eadir|@__thumb|[#@].*snapshot"
)


def is_clutter(path: Path) -> bool:
    return bool(_CLUTTER.fullmatch(path.name))


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_clutter(path))


@dataclass(frozen=True)
class Folder:
    path: Path
    name: str
    #: Its own files, without those of its folders.
    pictures: list[Path]
    others: list[Path]
    folders: list[Folder]

    @cached_property
    def count(self) -> int:
        """Of the pictures at any depth."""
        return len(self.pictures) + sum(folder.count for folder in self.folders)

    @property
    def filled(self) -> list[Folder]:
        """Its folders that have pictures."""
        return [folder for folder in self.folders if folder.count]

    def walk(self) -> Iterator[Folder]:
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def all_pictures(self) -> list[Path]:
        return [path for folder in self.walk() for path in folder.pictures]

    def unwrapped(self, classes: Container[str] = ()) -> Folder:
        """Below any folders that only wrap another, as `train/train/` does. A class wraps none."""
        inner = self.filled
        if len(inner) == 1 and inner[0].count > len(self.pictures) and inner[0].name not in classes:
            return inner[0].unwrapped(classes)
        return self

    def without(self, paths: Container[Path]) -> Folder:
        return replace(
            self,
            pictures=[path for path in self.pictures if path not in paths],
            folders=[folder.without(paths) for folder in self.folders],
        )


def scan(path: Path, above: tuple[Path, ...] = ()) -> Folder:
    """Links are followed, unless they lead back to a folder above."""
    if len(above) > _DEEPEST:
        raise BadInput(f"{path} is over {_DEEPEST} folders deep. Move the data further up.")
    above = (*above, path.resolve())
    folder = Folder(path, path.name, [], [], [])
    with os.scandir(path) as entries:
        found = sorted(entries, key=lambda entry: entry.name)
    for entry in found:
        if is_clutter(child := path / entry.name):
            continue
        kind = child if entry.is_symlink() else entry  # An entry raises for a link to itself.
        if kind.is_file() and _is_picture(child):
            folder.pictures.append(child)
        elif kind.is_dir() and not (kind is child and _leads_back(child, above)):
            folder.folders.append(scan(child, above))
        else:
            folder.others.append(child)
    return folder


def _is_picture(file: Path) -> bool:
    """Whether it is an image or claims to be one."""
    if file.suffix.lower() in SUFFIXES:
        return True
    with contextlib.suppress(OSError), file.open("rb") as content:
        return file.suffix.lower() not in (".txt", ".csv") and bool(
            SIGNATURE.match(content.read(16))
        )
    return False


def _leads_back(link: Path, above: tuple[Path, ...]) -> bool:
    return any(folder.is_relative_to(link.resolve()) for folder in above)


def unused(folder: Folder, used: Container[Path]) -> tuple[list[Folder], list[Path], bool]:
    """The folders of which nothing is used, the other unused files, and whether any is used."""
    own = folder.others + folder.pictures
    folders, files = [], [path for path in own if path not in used]
    some = len(files) < len(own)
    for child in folder.folders:
        its_folders, its_files, its_some = unused(child, used)
        folders += its_folders if its_some else [child]
        files += its_files if its_some else []
        some = some or its_some
    return folders, files, some
