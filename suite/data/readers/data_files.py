"""Chooses the tables or arrays in a folder that make up one dataset."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from suite.data.raw import entries, is_clutter
from suite.data.readers import archives
from suite.data.readers.array_names import role_named, subject
from suite.data.readers.folders.tree import subfolders
from suite.data.readers.names import HELD_OUT, left_out, listed, split_named, split_of_path
from suite.errors import BadInput

_TABLES = tuple(
    f".{kind}{packed}" for kind in ("csv", "tsv", "tab", "parquet", "pq") for packed in ("", ".gz")
)
#: The first kind that a folder has is read.
_KINDS = ((*_TABLES, ".npz"), (".npy",), (".h5", ".hdf5"), (".mat",), (".data",), archives.SUFFIXES)
_SUFFIXES = tuple(suffix for kind in _KINDS for suffix in kind)
_SHARD = re.compile(r"(.*?)(?:\d+-of-(\d+).*|(?<![a-z])(?:part|shard|chunk)[-_.]?\d+.*)")
_NUMBERED_PARQUET = re.compile(r"(|.*(?:train|test|val|valid|validation|data)[-_.])\d+\.parquet")


@dataclass
class Chosen:
    #: The shards of a table's training split, the files of arrays, or one file of any kind.
    files: list[Path]
    #: The shards of a table's test split.
    test: list[Path] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(_TABLES)


def data_files(folder: Path) -> list[Path]:
    """Its own, or else those in the folders of its splits."""

    def inside(parent: Path) -> list[Path]:
        paths = (path for path in parent.iterdir() if path.name.lower().endswith(_SUFFIXES))
        return sorted(path for path in paths if not is_clutter(path) and path.is_file())

    if own := inside(folder):
        return own
    splits = [path for path in subfolders(folder) if split_named(path.name)]
    nested = len(splits) > 1 and "train" in {split_named(path.name) for path in splits}
    return [path for split in splits * nested for path in inside(split)]


def are_incidental(paths: list[Path]) -> bool:
    """Beside a folder, archives have been unpacked into it, and one .npy file is no dataset."""
    own = [path for path in paths if not path.name.lower().endswith(archives.SUFFIXES)]
    return [path.suffix.lower() for path in own] in ([], [".npy"])


def choose(folder: Path, paths: list[Path]) -> Chosen:
    real = [path for path in paths if "submission" not in path.name.lower()] or paths
    kinds = ([path for path in real if path.name.lower().endswith(kind)] for kind in _KINDS)
    own = next(filter(None, kinds))
    tables = list(filter(is_table, own))
    chosen = Chosen(own) if len(own) == 1 else _tables(folder, tables) or _arrays(folder, own)
    if chosen is None:
        names = listed((path.relative_to(folder) for path in own), 6)
        packed = own[0].name.lower().endswith(archives.SUFFIXES)
        remedy = ", or unpack them if they belong together" * packed
        raise BadInput(
            f"{folder} holds several data files ({names}). Give --data one of them{remedy}."
        )
    used = {*chosen.files, *chosen.test}
    chosen.notices += left_out([path.relative_to(folder) for path in paths if path not in used])
    return chosen


def _split(folder: Path, path: Path) -> str | None:
    return split_of_path(path.relative_to(folder).parts)


def _tables(folder: Path, paths: list[Path]) -> Chosen | None:
    tables: dict[tuple[str | None, Path, str], list[Path]] = {}
    for path in sorted(paths, key=lambda path: (len(path.name), path.name)):
        name = path.name.lower()
        shard = _SHARD.fullmatch(name) or _NUMBERED_PARQUET.fullmatch(name)
        whole = shard[1] + path.suffix if shard else name
        tables.setdefault((_split(folder, path), path.parent, whole), []).append(path)

    def of(split: str | None) -> list[list[Path]]:
        return [shards for key, shards in tables.items() if key[0] == split]

    train = of("train") or of(None)
    if len(train) != 1 or (not of("train") and len(train[0]) == 1) or len(of("test")) > 1:
        return None
    held_out = [min(of(split), key=_plainness) for split in HELD_OUT if of(split)]
    test = held_out[0] if held_out else []
    return Chosen(train[0], test, _about_shards(train[0]) + _about_shards(test))


def _plainness(shards: list[Path]) -> tuple[bool, Path]:
    return "val" not in shards[0].name.lower().replace("eval", ""), shards[0]


def _about_shards(shards: list[Path]) -> list[str]:
    match = _SHARD.fullmatch(shards[0].name.lower()) if shards else None
    if not match or not match[2]:
        return [f"{listed(path.name for path in shards)} are read as one table."] * (
            len(shards) > 1
        )
    there = f"{len(shards):,} of the {int(match[2]):,} shards like {shards[0].name}"
    return [f"Only {there} are there."] * (len(shards) < int(match[2]))


def _arrays(folder: Path, paths: list[Path]) -> Chosen | None:
    if paths[0].suffix.lower() == ".npy":
        return Chosen(paths)
    if any(map(is_table, paths)) or paths[0].suffix.lower() not in (".npz", ".h5", ".hdf5", ".mat"):
        return None
    parts = [p for p in paths if _split(folder, p) or role_named(p.stem)[0]]
    parts = [path for path in parts if _split(folder, path) != "other"]
    return Chosen(parts) if len({subject(path.stem) for path in parts}) == 1 < len(parts) else None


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
