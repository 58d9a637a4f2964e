"""The formats of public datasets: IDX files as MNIST has them, and CIFAR's batches.

CIFAR's Python version is pickled. It is scanned opcode by opcode for its bytes and integers, and
never loaded, so a file that is not what it claims to be cannot run code.
"""

import contextlib
import pickletools
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from suite.data.images import SUFFIXES
from suite.data.raw import Reading, Rows
from suite.data.readers.archives import copy_array, head, refuse_web_page, unpacked
from suite.data.splits import split_named
from suite.data.table import Part, Table
from suite.errors import BadInput, WrongPart
from suite.text import abridged

PICKLE = (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")
_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_CIFAR_10 = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)


def is_emnist(name: str) -> bool:
    return bool(re.match(r"(?i)emnist[-_](balanced|byclass|bymerge|digits|letters|mnist)", name))


def is_idx(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _TYPES and 1 <= start[3] <= 4


def named_like_idx(path: Path) -> bool:
    return "ubyte" in path.name.lower() or ".idx" in path.name.lower()


def idx_files(paths: list[Path]) -> list[Path]:
    def holds_idx(path: Path) -> bool:
        with contextlib.suppress(BadInput):  # An unreadable file with another name is no data.
            return named_like_idx(path) or is_idx(head(path, 4))
        return False

    others = {".part", ".crdownload", ".md5", ".sha256", *SUFFIXES}
    return sorted(
        p for p in paths if p.suffix.lower() not in others and p.is_file() and holds_idx(p)
    )


def one_set(paths: list[Path], chosen: Path | None) -> tuple[list[Path], list[str]]:
    """Of the sets that share a folder, that of the `chosen` file or the usual one, with notices."""

    def prefix(path: Path) -> str:
        return re.split("train|test|t10k|(?<=xnist)", path.name)[0]

    if chosen:
        start = prefix(chosen) if prefix(chosen) != chosen.name else ""
        return [path for path in paths if path.name.startswith(start)], []
    sets = {prefix(path).strip("-_") for path in paths}
    for usual in ("emnist-balanced", "qmnist"):
        if usual in sets and len(sets) > 1 and all("nist" in each for each in sets):
            return [path for path in paths if path.name.startswith(usual)], [
                f"{usual} is read, and not {abridged(sorted(sets - {usual}), 5)}. For another set, "
                "give --data the file of its training images."
            ]
    return paths, []


def read_idx(paths: list[Path], reading: Reading) -> list[Part]:
    shapes, splits = {}, defaultdict[str, list[Path]](list)
    for path in paths:
        refuse_web_page(path, head(path))
        with unpacked(path) as stream:
            shapes[path] = _header(stream, path)[1]
    # Files that lost their names are paired by length, and the longest pair is for training.
    longest = max(shape[0] for shape in shapes.values())
    for path, shape in shapes.items():
        splits[split_named(path.name) or ("train" if shape[0] == longest else "test")].append(path)
    if "train" not in splits:
        raise BadInput(f"{paths[0].parent} has no training files. Add the train-* IDX files.")

    def load(files: list[Path], what: str, other: list[Path]) -> Rows:
        if not files:
            raise BadInput(f"{other[0]} has no IDX {what} file beside it. Add that file.")
        # An archive and its unpacked copy start alike; two datasets do not.
        if len({head(path, 4096) for path in files}) > 1:
            raise WrongPart(
                f"{files[0].parent} holds {what} files of several datasets "
                f"({abridged((path.name for path in files), 6)}). Give --data the training images' "
                "file of one of them."
            )
        with unpacked(path := max(files, key=lambda path: path.stat().st_size)) as stream:
            return copy_array(stream, str(path), *_header(stream, path), reading)

    def read(split: str) -> Table | None:
        # QMNIST follows each class with seven numbers about the writer and the source.
        labels = [
            p for p in splits[split] if shapes[p][1:] in ((), (1,)) or "labels-idx2" in p.name
        ]
        if not labels and split != "train":
            return None
        images = [path for path in splits[split] if path not in labels]
        x, y = load(images, "image", labels), load(labels, "label", images).whole()
        table = Table.of(str(images[0]), x, Rows.of(y.reshape(len(y), -1)[:, 0]), labels[0].name)
        # Files that are not named as MNIST's are can hold anything.
        known = re.search("images.idx3.ubyte", images[0].name) and "labels" in labels[0].name
        return replace(table, task="classification", inputs="images") if known else table

    return [Part(split, own[0].name, partial(read, split)) for split, own in splits.items()]


def _header(stream: IO[bytes], path: Path) -> tuple[np.dtype, tuple[int, ...]]:
    magic = stream.read(4)
    sizes = stream.read(4 * magic[3]) if is_idx(magic) else b""
    if not sizes or len(sizes) < 4 * magic[3]:
        raise BadInput(f"{path} is cut off or is not an IDX file. Download or copy it again.")
    return np.dtype(_TYPES[magic[2]]), struct.unpack(f">{magic[3]}I", sizes)


def cifar_files(folder: Path) -> list[Path]:
    for suffix in ("", ".bin"):
        if ten := sorted(folder.glob(f"data_batch_[0-9]{suffix}")):
            return [*ten, *folder.glob(f"test_batch{suffix}")]
    if (folder / "train.bin").is_file() and (folder / "fine_label_names.txt").is_file():
        return [folder / "train.bin", *folder.glob("test.bin"), *folder.glob("*_label_names.txt")]
    hundred = [folder / name for name in ("train", "test", "meta") if (folder / name).is_file()]
    return hundred if folder / "train" in hundred and head(hundred[0], 2) in PICKLE else []


def read_cifar(paths: list[Path], reading: Reading) -> list[Part]:
    """`--label` chooses between CIFAR-100's fine and coarse classes."""
    folder, key, names = paths[0].parent, "labels", list(_CIFAR_10)
    if paths[0].stem == "train":
        kind = (
            (label := reading.flags.label or "fine")
            .lower()
            .removesuffix("s")
            .removesuffix("_label")
        )
        if kind not in ("fine", "coarse"):
            raise BadInput(f"CIFAR-100 has no labels called {label}. Give --label fine or coarse.")
        key, listing = f"{kind}_labels", folder / f"{kind}_label_names.txt"
        encoding = reading.flags.encoding or "utf-8-sig"
        names = listing.read_text(encoding, "replace").split() if listing in paths else []
        if (meta := folder / "meta") in paths:
            with _cifar_damage(meta):
                texts = " ".join(v.decode() for v in _pickled(meta) if isinstance(v, bytes))
            names = re.split(r"\w+_label_names", texts.partition(listing.stem)[2])[0].split()

    def read(batches: list[Path]) -> Table:
        x, y = map(np.concatenate, zip(*(_batch(path, key) for path in batches), strict=True))
        table = Table.of(str(folder), Rows.of(x), Rows.of(y), key, names)
        return replace(table, task="classification", inputs="images")

    starts = {"train": ("data_batch", "train"), "test": ("test",)}
    splits = {split: [p for p in paths if p.name.startswith(own)] for split, own in starts.items()}
    return [Part(split, own[0].name, partial(read, own)) for split, own in splits.items() if own]


def _pickled(path: Path) -> Iterator[bytes | int]:
    with path.open("rb") as file:
        for opcode, value, _ in pickletools.genops(file):
            if isinstance(value, str) and opcode.name != "GLOBAL":
                # Python 2's byte strings arrive decoded as Latin-1.
                value = value.encode("latin-1")
            if isinstance(value, bytes | bytearray) and value != b"latin1":
                yield bytes(value)
            elif isinstance(value, int) and opcode.name.startswith("BININT"):
                yield value


@contextlib.contextmanager
def _cifar_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, MemoryError, OverflowError):
        raise BadInput(f"{path} is cut off or is no file of CIFAR. Download it again.") from None


def _batch(path: Path, key: str) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels, in_labels = b"", [], False
    with _cifar_damage(path):
        if path.suffix == ".bin":  # Each record is its label, or both labels, and the pixels.
            records = np.fromfile(path, np.uint8).reshape(-1, 3073 if key == "labels" else 3074)
            pixels, labels = (
                records[:, -3072:].tobytes(),
                records[:, int(key == "fine_labels")].tolist(),
            )
        for value in () if path.suffix else _pickled(path):
            if isinstance(value, bytes):
                in_labels, pixels = value == key.encode(), max(pixels, value, key=len)
            elif in_labels:
                labels.append(value)
        images = np.frombuffer(pixels, np.uint8).reshape(len(labels), 3, 32, 32)
    return images.transpose(0, 2, 3, 1), np.array(labels, np.int64)
