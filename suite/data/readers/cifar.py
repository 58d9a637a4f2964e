"""CIFAR-10 as torchvision stores it.

The batches are pickles. They are scanned opcode by opcode for their bytes and integers, and never
loaded, so a file that is not what it claims to be cannot run code.
"""

import pickletools
from pathlib import Path

import numpy as np

from suite.data.raw import Raw, Rows, Split
from suite.errors import BadInput

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def batch_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("data_batch_[0-9]")) + list(folder.glob("test_batch"))


def read_cifar(paths: list[Path]) -> Raw:
    def split(prefix: str) -> Split | None:
        batches = [_batch(path) for path in paths if path.name.startswith(prefix)]
        if not batches:
            return None
        x, y = map(np.concatenate, zip(*batches, strict=True))
        return Split(str(paths[0].parent), Rows.of(x), y)

    train = split("data_batch")
    if train is None:
        raise BadInput(f"{paths[0].parent} has no data_batch files. Download CIFAR-10 again.")
    return Raw(train, split("test_batch"), class_names=CLASSES)


def _batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels, in_labels = b"", [], False
    try:
        for opcode, value, _ in pickletools.genops(path.read_bytes()):
            if isinstance(value, str | bytes | bytearray):
                # Python 2's byte strings arrive decoded as Latin-1.
                text = value.encode("latin-1") if isinstance(value, str) else bytes(value)
                if text != b"latin1":
                    in_labels = text == b"labels"
                pixels = max(pixels, text, key=len)
            elif in_labels and opcode.name.startswith("BININT"):
                labels.append(value)
        images = np.frombuffer(pixels, np.uint8).reshape(len(labels), 3, 32, 32)
    except ValueError:
        raise BadInput(f"{path} is cut off or is no CIFAR-10 batch. Download it again.") from None
    return images.transpose(0, 2, 3, 1), np.array(labels, np.int64)
