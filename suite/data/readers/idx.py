"""IDX files, the format of MNIST and its relatives."""

import re
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from suite.data.raw import Raw, Rows, Split, spool
from suite.data.readers.emnist import USUAL_SET
from suite.data.readers.names import left_out, listed, split_named
from suite.data.readers.pictures import SUFFIXES
from suite.data.readers.streams import head, refuse_web_page, unpacked
from suite.errors import BadInput

_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_idx(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _TYPES and 1 <= start[3] <= 4


def named_like_idx(path: Path) -> bool:
    return "ubyte" in path.name.lower() or ".idx" in path.name.lower()


@dataclass(frozen=True)
class _File:
    path: Path
    shape: tuple[int, ...]

    @property
    def holds_labels(self) -> bool:
        # QMNIST follows each class with seven numbers about the writer and the source.
        return self.shape[1:] in ((), (1,)) or (self.shape[1:] == (8,) and _is_qmnist(self.path))


def _is_qmnist(path: Path) -> bool:
    return "labels-idx2-int" in path.name.lower()


def idx_files(paths: list[Path]) -> list[Path]:
    def holds_idx(path: Path) -> bool:
        try:
            return is_idx(head(path, 4))
        except BadInput:
            return False  # An unreadable file with another name is not part of the data.

    unfinished = (".part", ".crdownload", ".md5", ".sha256")
    files = [
        path
        for path in paths
        if path.suffix.lower() not in SUFFIXES and path.suffix not in unfinished and path.is_file()
    ]
    return sorted(path for path in files if named_like_idx(path) or holds_idx(path))


def one_set(paths: list[Path], chosen: Path | None) -> tuple[list[Path], list[str]]:
    """Of the sets that share a folder, that of the `chosen` file or the usual one, with notices."""

    def prefix(path: Path) -> str:
        return re.split("train|test|t10k|(?<=xnist)", path.name)[0]

    if chosen:
        start = prefix(chosen) if prefix(chosen) != chosen.name else ""
        return [path for path in paths if path.name.startswith(start)], []
    sets = {prefix(path).strip("-_") for path in paths}
    for usual in (USUAL_SET, "qmnist"):
        if usual in sets and len(sets) > 1 and all("nist" in each for each in sets):
            return [path for path in paths if path.name.startswith(usual)], [
                f"{usual} is read, and not {listed(sorted(sets - {usual}), 5)}. For another set, "
                "give --data the file of its training images."
            ]
    return paths, []


def read_idx(paths: list[Path], scratch: Path) -> Raw:
    files = []
    for path in paths:
        refuse_web_page(path, head(path))
        with unpacked(path) as stream:
            files.append(_File(path, _header(stream, path)[1]))
    # Files that lost their names are paired by length, and the longest pair is for training.
    longest = max(file.shape[0] for file in files)
    splits: dict[str, list[_File]] = {}
    for file in files:
        guess = "train" if file.shape[0] == longest else "test"
        splits.setdefault(split_named(file.path.name) or guess, []).append(file)
    if "train" not in splits:
        raise BadInput(f"{paths[0].parent} has no training files. Add the train-* IDX files.")
    raw = Raw(_split(splits["train"], scratch))
    raw = replace(raw, task="classification", inputs="images") if _is_known(paths) else raw
    if held_out := splits.get("test") or splits.get("val"):
        if any(file.holds_labels for file in held_out):
            raw.test = _split(held_out, scratch)
        else:
            raw.notices.append(f"{held_out[0].path.name} has no labels, so it is not used.")
    used = splits["train"] + (held_out or [])
    raw.notices += left_out([file.path.name for file in files if file not in used])
    return raw


def _is_known(paths: list[Path]) -> bool:
    """Whether they are named as MNIST's files are. Other IDX files can hold anything."""
    return any(re.search("images.idx3.ubyte", path.name) for path in paths) and any(
        re.search("labels.idx(1.ubyte|2.int)", path.name) for path in paths
    )


def _split(files: list[_File], scratch: Path) -> Split:
    x, y = (_only(files, labels) for labels in (False, True))
    labels = np.concatenate(list(_rows(y, scratch).chunks()))
    return Split(str(x), _rows(x, scratch), labels[:, 0] if labels.ndim > 1 else labels)


def _only(files: list[_File], labels: bool) -> Path:
    what = "label" if labels else "image"
    found = [file for file in files if file.holds_labels == labels]
    if not found:
        raise BadInput(f"{files[0].path} has no IDX {what} file beside it. Add that file.")
    # An archive and its unpacked copy start alike; two datasets do not.
    if len({head(file.path, 4096) for file in found}) > 1:
        names = ", ".join(file.path.name for file in found)
        raise BadInput(
            f"{found[0].path.parent} holds {what} files of several datasets ({names}). "
            "Give --data the training images' file of one of them."
        )
    return max((file.path for file in found), key=lambda path: path.stat().st_size)


def _header(stream: IO[bytes], path: Path) -> tuple[np.dtype, tuple[int, ...]]:
    magic = stream.read(4)
    sizes = stream.read(4 * magic[3]) if is_idx(magic) else b""
    if not sizes or len(sizes) < 4 * magic[3]:
        raise BadInput(f"{path} is cut off or is not an IDX file. Download or copy it again.")
    return np.dtype(_TYPES[magic[2]]), struct.unpack(f">{magic[3]}I", sizes)


def _rows(path: Path, scratch: Path) -> Rows:
    with unpacked(path) as stream:
        return spool(stream, str(path), *_header(stream, path), scratch)
