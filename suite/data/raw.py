"""Data as a reader found it. Samples stay on disk and are fetched a chunk at a time."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal

import numpy as np

from suite.errors import BadInput

CHUNK_VALUES = 1 << 21
MAX_PIXELS = 100_000_000


@dataclass(frozen=True)
class Flags:
    """Everything that changes what is prepared from a source."""

    samples: int | None = None
    seed: int = 0
    normalize: str = "half"
    image_size: int | None = None
    channels: int | None = None
    label: str | None = None
    #: A table's columns to leave out, separated by commas.
    drop: str | None = None
    task: str | None = None
    inputs: str | None = None
    #: Repeat the training samples until there are `samples` of them.
    repeat: bool = False


@dataclass(frozen=True)
class Rows:
    shape: tuple[int, ...]
    dtype: np.dtype
    take: Callable[[np.ndarray], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    @staticmethod
    def of(array: np.ndarray) -> Rows:
        return Rows(array.shape, array.dtype, array.__getitem__)

    @staticmethod
    def in_file(
        path: Path, dtype: np.dtype, shape: tuple[int, ...], order: Literal["C", "F"] = "C"
    ) -> Rows:
        # Mapped anew for each chunk, so that resident memory does not grow with the file.
        return Rows(shape, dtype, lambda rows: np.memmap(path, dtype, "r", 0, shape, order)[rows])

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> Rows:
        def take(rows: np.ndarray) -> np.ndarray:
            return np.concatenate([change(chunk) for chunk in self.chunks(rows)])

        first = take(np.arange(1))
        return Rows((len(self), *first.shape[1:]), first.dtype, take)

    def chunks(self, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        rows = np.arange(len(self)) if rows is None else rows
        step = max(1, CHUNK_VALUES // math.prod(self.shape[1:]))
        for first in range(0, len(rows), step):
            yield np.asarray(self.take(rows[first : first + step]))


@dataclass
class Split:
    #: The file or array to name in a message.
    origin: str
    x: Rows
    #: A label or a number for each sample, or a row of numbers for each. Masks stay on disk.
    y: np.ndarray | Rows
    #: Each sample's own file, and whether that is an upright grey or RGB PNG or JPEG.
    files: Sequence[tuple[Path, bool]] | None = None


@dataclass
class Raw:
    train: Split
    test: Split | None = None
    notices: list[str] = field(default_factory=list)
    #: Names for the labels 0, 1, 2..., or for the columns of the targets.
    class_names: Sequence[str] = ()
    #: Whether the reader has already given images their final size, channels and layout.
    fitted: bool = False
    #: Where the layout itself says so, as class folders do. The flags of the same names win.
    task: str | None = None
    inputs: str | None = None
    #: Whether it was a table, to which --drop applies.
    had_columns: bool = False


def scratch_file(scratch: Path) -> IO[bytes]:
    return tempfile.NamedTemporaryFile(dir=scratch, delete=False)


def spool(
    stream: IO[bytes],
    origin: str,
    dtype: np.dtype,
    shape: tuple[int, ...],
    scratch: Path,
    order: Literal["C", "F"] = "C",
) -> Rows:
    """Copy an array out of a stream, trusting its header only as far as the bytes go."""
    if not shape or min(shape) < 1:
        raise BadInput(f"{origin} holds no samples (its shape is {shape}). Export it again.")
    refuse_oversized(origin, math.prod(sorted(shape[1:])[-2:]))
    promised = missing = math.prod(shape) * dtype.itemsize
    with scratch_file(scratch) as file:
        while missing and (block := stream.read(min(missing, 1 << 22))):
            missing -= file.write(block)
    if missing:
        raise BadInput(
            f"{origin} is cut off: its header promises {promised:,} bytes and it holds "
            f"{promised - missing:,}. Download or copy it again."
        )
    stream.read(1)  # A compressed stream checks its checksum when it reaches the end.
    return Rows.in_file(Path(file.name), dtype, shape, order)


def refuse_oversized(origin: object, pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise BadInput(
            f"{origin} declares an image of {pixels / 1e6:,.0f} megapixels; the limit is 100. "
            "It is damaged, or must be made smaller."
        )


def is_clutter(path: Path) -> bool:
    """What notebooks, file managers and archivers leave among the data."""
    return path.name.startswith(".") or path.name.lower() in (
        "__macosx",
        "thumbs.db",
        "desktop.ini",
    )


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_clutter(path))
