"""CIFAR-10 and CIFAR-100 as torchvision stores them.

The batches are pickles. They are scanned opcode by opcode for their bytes and integers, and never
loaded, so a file that is not what it claims to be cannot run code.
"""

import pickletools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from suite.data.raw import Raw, Rows, Split
from suite.data.readers.streams import head
from suite.errors import BadInput

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
PICKLE = (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")


def batch_files(folder: Path) -> list[Path]:
    if ten := sorted(folder.glob("data_batch_[0-9]")) + list(folder.glob("test_batch")):
        return ten
    hundred = [folder / name for name in ("train", "test", "meta") if (folder / name).is_file()]
    return hundred if folder / "train" in hundred and head(hundred[0], 2) in PICKLE else []


def read_cifar(paths: list[Path], label: str | None) -> Raw:
    """`label` chooses between CIFAR-100's fine and coarse classes."""
    folder, key, names = paths[0].parent, "labels", list(CLASSES)
    if paths[0].name == "train":
        kind = (label or "fine").lower().removesuffix("s").removesuffix("_label")
        if kind not in ("fine", "coarse"):
            raise BadInput(f"CIFAR-100 has no labels called {label}. Give --label fine or coarse.")
        key, meta = f"{kind}_labels", folder / "meta"
        names = _names(meta, kind) if meta in paths else []

    def split(*prefixes: str) -> Split | None:
        batches = [_batch(path, key) for path in paths if path.name.startswith(prefixes)]
        if not batches:
            return None
        x, y = map(np.concatenate, zip(*batches, strict=True))
        return Split(str(folder), Rows.of(x), y)

    train = split("data_batch", "train")
    if train is None:
        raise BadInput(f"{folder} has no data_batch files. Download CIFAR-10 again.")
    return Raw(train, split("test"), class_names=names, task="classification", inputs="images")


def _values(path: Path) -> Iterator[bytes | int]:
    with path.open("rb") as file:
        for opcode, value, _ in pickletools.genops(file):
            if isinstance(value, str) and opcode.name != "GLOBAL":
                # Python 2's byte strings arrive decoded as Latin-1.
                value = value.encode("latin-1")
            if isinstance(value, bytes | bytearray) and value != b"latin1":
                yield bytes(value)
            elif isinstance(value, int) and opcode.name.startswith("BININT"):
                yield value


def _damaged(path: Path) -> BadInput:
    return BadInput(f"{path} is cut off or is no file of CIFAR. Download it again.")


def _batch(path: Path, key: str) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels, in_labels = b"", [], False
    try:
        for value in _values(path):
            if isinstance(value, bytes):
                in_labels, pixels = value == key.encode(), max(pixels, value, key=len)
            elif in_labels:
                labels.append(value)
        images = np.frombuffer(pixels, np.uint8).reshape(len(labels), 3, 32, 32)
    except (ValueError, MemoryError, OverflowError):
        raise _damaged(path) from None
    return images.transpose(0, 2, 3, 1), np.array(labels, np.int64)


def _names(meta: Path, kind: str) -> list[str]:
    lists: dict[str, list[str]] = {}
    current: list[str] = []
    try:
        for text in (value.decode() for value in _values(meta) if isinstance(value, bytes)):
            if text.endswith("_label_names"):
                current = lists.setdefault(text, [])
            else:
                current.append(text)
    except (ValueError, MemoryError, OverflowError):
        raise _damaged(meta) from None
    return lists.get(f"{kind}_label_names", [])
