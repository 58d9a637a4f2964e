"""Chooses the tables or arrays in a folder that make up one dataset."""

import os
import re
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

from suite.data.raw import Reading
from suite.data.readers import archives
from suite.data.readers.arrays import role_named, subject
from suite.data.readers.label_files import is_submission
from suite.data.readers.layout import Hints
from suite.data.readers.tables import header_names, read_table
from suite.data.readers.tree import Folder, entries
from suite.data.splits import HELD_OUT, split_named, split_of_path
from suite.data.table import Part, Table
from suite.errors import WrongPart
from suite.text import abridged

_TABLES = tuple(
    f".{kind}{packed}"
    for kind in ("csv", "tsv", "tab", "parquet", "pq", "jsonl", "ndjson")
    for packed in ("", ".gz")
)
#: The first kind that a folder has is read.
_KINDS = ((*_TABLES, ".npz"), (".npy",), (".h5", ".hdf5"), (".mat",), (".data",), archives.SUFFIXES)
_SHARD = re.compile(r"(.*?)(?:\d+-of-(\d+).*|(?<![a-z])(?:part|shard|chunk)[-_.]?\d+.*)")
_NUMBERED_PARQUET = re.compile(r"(|.*(?:train|test|val|valid|validation|data)[-_.])\d+\.parquet")


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(_TABLES)


def data_files(folder: Folder) -> list[Path]:
    """Its own, or else those in the folders of its splits."""
    splits = [child for child in folder.folders if split_named(child.name)]
    nested = len(splits) > 1 and "train" in {split_named(child.name) for child in splits}
    for parents in ([folder], splits if nested else []):
        paths = (path for parent in parents for path in parent.others)
        if own := [p for p in paths if p.name.lower().endswith(sum(_KINDS, ())) and p.is_file()]:
            return own
    return []


def are_incidental(paths: list[Path]) -> bool:
    """Beside a folder, archives have been unpacked into it, and one .npy file is no dataset."""
    own = [path for path in paths if not path.name.lower().endswith(archives.SUFFIXES)]
    return [path.suffix.lower() for path in own] in ([], [".npy"])


def choose(folder: Path, paths: list[Path]) -> dict[Path, str]:
    """The files to read. Tables come with their splits, and arrays have theirs in their names."""
    real = [path for path in paths if not is_submission(path)] or paths
    kinds = ([path for path in real if path.name.lower().endswith(kind)] for kind in _KINDS)
    own = next(filter(None, kinds))
    splits = {path: split_of_path(path.relative_to(folder).parts) for path in own}
    if len(own) == 1 or own[0].suffix.lower() == ".npy":
        return dict.fromkeys(own, "train")
    if tables := _tables({path: split for path, split in splits.items() if is_table(path)}):
        return tables
    if own[0].suffix.lower() in (".npz", ".h5", ".hdf5", ".mat") and not any(map(is_table, own)):
        parts = [
            p
            for p, split in splits.items()
            if split != "other" and (split or role_named(p.stem)[0])
        ]
        if len({subject(path.stem) for path in parts}) == 1 < len(parts):
            return dict.fromkeys(parts, "train")
    packed = own[0].name.lower().endswith(archives.SUFFIXES)
    raise WrongPart(
        f"{folder} holds several data files ({abridged((p.relative_to(folder) for p in own), 6)}). "
        f"Give --data one of them{', or unpack them if they belong together' if packed else ''}."
    )


def _tables(splits: dict[Path, str | None]) -> dict[Path, str]:
    """The shards of one table for each split, in order. Empty if there are rival tables."""
    tables = defaultdict[str | None, dict[tuple[Path, str], list[Path]]](dict)
    for path in sorted(splits, key=lambda path: (len(path.name), path.name)):
        name = path.name.lower()
        shard = _SHARD.fullmatch(name) or _NUMBERED_PARQUET.fullmatch(name)
        whole = shard[1] + path.suffix if shard else name
        tables[splits[path]].setdefault((path.parent, whole), []).append(path)
    train = list((tables["train"] or tables[None]).values())
    if len(train) != 1 or (not tables["train"] and len(train[0]) == 1) or len(tables["test"]) > 1:
        return {}
    chosen = dict.fromkeys(train[0], "train")
    for split in (split for split in HELD_OUT if tables[split]):
        shards = min(
            tables[split].values(),
            key=lambda own: (not re.search("(?i)(?<!e)val", own[0].name), own),
        )
        chosen |= dict.fromkeys(shards, split)
    return chosen


def read_tables(splits: dict[Path, str], reading: Reading) -> list[Part]:
    paths, names = list(splits), header_names(reading.flags)

    @cache
    def read(path: Path) -> Table:
        if path == paths[0]:
            return read_table(path, Hints(names), reading)
        first = read(paths[0])
        return read_table(path, Hints(names, first.names if first.headed else []), reading)

    for split in ("train", "test"):
        shards = [path.name for path in paths if splits[path] == split]
        match = _SHARD.fullmatch(shards[0].lower()) if shards else None
        if match and match[2] and len(shards) < int(match[2]):
            reading.note(
                f"Only {len(shards):,} of the {int(match[2]):,} shards like {shards[0]} are there."
            )
        elif len(shards) > 1:
            reading.note(f"{abridged(shards)} are read as one table.")
    root = os.path.commonpath([path.parent for path in paths])
    return [Part(splits[path], str(path.relative_to(root)), partial(read, path)) for path in paths]


def companions(path: Path) -> list[Path]:
    """A file of arrays with those that complete it, as y_train.npy completes x_train.npy."""
    alike = [
        other
        for other in entries(path.parent)
        if other.suffix == path.suffix and subject(other.stem) == subject(path.stem)
    ]
    roles = {role_named(other.stem)[0] for other in alike}
    lone = path.suffix.lower() == ".npy"
    whole = lone or (role_named(path.stem)[0] and {"x", "y"} <= roles)
    return [other for other in alike if other.is_file()] if whole and path in alike else [path]
