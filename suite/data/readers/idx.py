"""IDX files, the format of MNIST and its relatives."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from suite.data.raw import Raw, Rows, Split, spool
from suite.data.readers.streams import head, refuse_web_page, split_named, unpacked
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
        return self.shape[1:] in ((), (1,))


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
    if held_out := splits.get("test") or splits.get("val"):
        if any(file.holds_labels for file in held_out):
            raw.test = _split(held_out, scratch)
        else:
            raw.notices.append(f"{held_out[0].path.name} has no labels, so it is not used.")
    return raw


def _split(files: list[_File], scratch: Path) -> Split:
    x, y = (_only(files, labels) for labels in (False, True))
    labels = _rows(y, scratch)
    return Split(str(x), _rows(x, scratch), np.concatenate(list(labels.chunks())))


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
