"""Arrays that stay on disk and are fetched a chunk at a time, and the state of one preparation."""

from __future__ import annotations

import contextlib
import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal, TextIO

import numpy as np

from suite.errors import BadInput
from suite.text import abridged, encoding_of, format_bytes

CHUNK_VALUES = 1 << 18
#: Any file may unpack to `SMALL_BYTES`. Beyond that, it may grow `MOST_GROWTH` times at most.
MOST_BYTES, SMALL_BYTES, MOST_GROWTH = 100 * 10**9, 10**9, 500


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
    #: "point" or "comma", for numbers such as 1,200 that their table does not explain.
    decimal: str | None = None
    encoding: str | None = None
    #: "csv" if quotation marks enclose cells, and "text" if they are characters like any other.
    quotes: str | None = None
    task: str | None = None
    inputs: str | None = None
    #: The arrays or columns that a model gets beside the samples, separated by commas.
    extra_inputs: str | None = None
    #: A Hugging Face model's name or folder, and the most tokens in a sample of text.
    tokenizer: str | None = None
    max_length: int | None = None
    #: Repeat the training samples until there are `samples` of them.
    repeat: bool = False

    @property
    def extra_names(self) -> list[str]:
        names = (name.strip() for name in (self.extra_inputs or "").split(","))
        return list(dict.fromkeys(filter(None, names)))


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
        path: str, dtype: np.dtype, shape: tuple[int, ...], order: Literal["C", "F"] = "C"
    ) -> Rows:
        # Mapped anew for each chunk, so that resident memory does not grow with the file.
        return Rows(shape, dtype, lambda rows: np.memmap(path, dtype, "r", 0, shape, order)[rows])

    @staticmethod
    def joined(parts: Sequence[Rows]) -> Rows:
        """One after another. They must have samples of one shape."""
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *map(len, parts)])
        shape, dtype = parts[0].shape[1:], np.result_type(*(part.dtype for part in parts))

        def take(rows: np.ndarray) -> np.ndarray:
            values = np.empty((len(rows), *shape), dtype)
            owners = np.searchsorted(starts, rows, "right") - 1
            for owner in np.unique(owners):
                values[owners == owner] = parts[owner].take(rows[owners == owner] - starts[owner])
            return values

        return Rows((int(starts[-1]), *shape), dtype, take)

    def only(self, rows: np.ndarray) -> Rows:
        return Rows((len(rows), *self.shape[1:]), self.dtype, lambda own: self.take(rows[own]))

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> Rows:
        def take(rows: np.ndarray) -> np.ndarray:
            return np.concatenate([change(chunk) for chunk in self.chunks(rows)])

        first = take(np.arange(1))
        return Rows((len(self), *first.shape[1:]), first.dtype, take)

    def chunks(self, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        rows = np.arange(len(self)) if rows is None else rows
        step = max(1, CHUNK_VALUES // max(1, math.prod(self.shape[1:])))
        for first in range(0, len(rows), step):
            yield np.asarray(self.take(rows[first : first + step]))

    def whole(self) -> np.ndarray:
        return np.asarray(self.take(np.arange(len(self))))


@dataclass
class Reading:
    """What the user asked for, where temporary files go, and what there is to tell the user."""

    flags: Flags
    scratch: Path
    notices: list[str] = field(default_factory=list)
    #: Each is a place, a cause and a remedy. They are gathered, so that one refusal has them all.
    problems: list[str] = field(default_factory=list)
    #: The name to show for a scratch folder, such as that of the archive that was unpacked there.
    aliases: dict[str, str] = field(default_factory=dict)
    #: The names that `--extra-inputs` could give.
    possible_inputs: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notices.append(text)

    @contextlib.contextmanager
    def text(self, path: Path, origin: Path, encoding: str | None = None) -> Iterator[TextIO]:
        """Opens a text file. `encoding` is the one that its format prescribes."""
        if not (encoding := self.flags.encoding or encoding):
            with path.open("rb") as content:
                encoding = encoding_of(content.read(1 << 20))
            if not encoding.startswith("utf"):
                self.note(f"{origin.name} is read as {encoding}. If it is not, add --encoding.")
        try:
            with path.open(encoding=re.sub(r"(?i)^utf.?8$", "utf-8-sig", encoding)) as file:
                yield file
        except UnicodeError as error:
            raise BadInput(
                f"{origin} is cut off, or is not all in one encoding ({error}). Give its "
                "--encoding, such as cp1252, or save it again as UTF-8."
            ) from None

    def left_out(self, names: Sequence[object]) -> None:
        if names:
            self.note(f"Left out: {abridged(names, 6)}.")

    def shown(self, text: str) -> str:
        for folder, name in self.aliases.items():
            text = text.replace(folder, name)
        return text

    def refusal(self, *last: str) -> BadInput:
        problems = list(dict.fromkeys(map(self.shown, [*self.problems, *last])))
        if len(problems) > 1:
            problems = [f"The data has {len(problems):,} problems:", *problems[:10]]
        return BadInput("\n- ".join(problems))

    def refuse_if_needed(self) -> None:
        if self.problems:
            raise BadInput(self.problems.pop())  # `prepare` adds the others.

    def room(self) -> int:
        """For one unpacked file. The prepared arrays need the other half of the free space."""
        return shutil.disk_usage(self.scratch).free // 2

    def file(self) -> IO[bytes]:
        return tempfile.NamedTemporaryFile(dir=self.scratch, delete=False)

    def stack(self, chunks: Iterable[np.ndarray]) -> Rows:
        """Writes chunks of one type and width to a scratch file."""
        count = 0
        with self.file() as file:
            for chunk in chunks:
                count += len(chunk)
                file.write(np.ascontiguousarray(chunk).data)
        return Rows.in_file(file.name, np.dtype(chunk.dtype.str), (count, *chunk.shape[1:]))


def refuse_oversized(origin: object, pixels: int) -> None:
    if pixels > 100_000_000:
        raise BadInput(
            f"{origin} declares an image of {pixels / 1e6:,.0f} megapixels; the limit is 100. "
            "It is damaged, or must be made smaller."
        )


def refuse_too_large(origin: object, unpacked_bytes: int, room: int) -> None:
    packed = origin.stat().st_size if isinstance(origin, Path) else MOST_BYTES
    if unpacked_bytes > (limit := min(MOST_BYTES, max(SMALL_BYTES, MOST_GROWTH * packed))):
        raise BadInput(
            f"{origin} unpacks to over {format_bytes(limit)}, which is the limit for a file of its "
            "size. Unpack it yourself if you trust it, and give --data what it holds."
        )
    if unpacked_bytes > room:
        raise BadInput(
            f"{origin} unpacks to over {format_bytes(room)}, which is half of the cache's free "
            "space. Set EPOCHBENCH_CACHE to a larger disk."
        )
