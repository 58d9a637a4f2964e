"""Images and masks that are stored inside a table. They are decoded as files in a folder are."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from suite.data import masks
from suite.data.pixels import ALPHA_NOTICE, fit, in_range_of
from suite.data.raw import Flags, Rows
from suite.data.readers.pictures import Header, decode, decode_mask, read_header
from suite.data.readers.tables.findings import Findings
from suite.data.readers.tables.table import Place, Table
from suite.data.readers.tables.typed import image_bytes
from suite.errors import BadInput


@dataclass(frozen=True, slots=True)
class _Picture:
    table: Table
    column: int
    place: Place
    folder: Path
    number: int
    header: Header

    @property
    def where(self) -> str:
        return self.table.at(self.place, self.column)

    @contextlib.contextmanager
    def file(self) -> Iterator[Path]:
        with _named(path := _path(self.folder, self.number), self.where):
            yield path


def read_images(
    tables: Sequence[Table], column: int, flags: Flags, notices: list[str], scratch: Path
) -> list[Rows]:
    splits, size = _unpack(tables, column, flags, scratch)
    headers = {picture.header for pictures in splits for picture in pictures}
    channels = flags.channels or (1 if all(header.grey for header in headers) else 3)
    dtype = np.result_type(*{header.dtype for header in headers})
    notices += [ALPHA_NOTICE] * any(header.alpha for header in headers)
    if animated := next((p for pictures in splits for p in pictures if p.header.frames), None):
        notices.append(f"Only the first frame is read of images such as {animated.place.brief}.")

    def load(picture: _Picture) -> np.ndarray:
        with picture.file() as path:
            image = fit(decode(path, picture.header), channels, flags.image_size)
        return in_range_of(dtype, image)

    return [_rows(pictures, load, (*size, channels), dtype) for pictures in splits]


def read_masks(tables: Sequence[Table], column: int, flags: Flags, scratch: Path) -> list[Rows]:
    """The values as stored: a palette's indices, levels of grey, or colours."""
    splits, size = _unpack(tables, column, flags, scratch)
    every = [picture for pictures in splits for picture in pictures]
    stored = (_stored_values(picture) for picture in every if not picture.header.grey)
    colours = any((values != values[..., :1]).any() for values in stored)
    dtype = np.result_type(*{picture.header.dtype for picture in every})

    def load(picture: _Picture) -> np.ndarray:
        if colours:
            with picture.file() as path:
                values = fit(decode(path, picture.header), 3, None)
        else:
            values = _stored_values(picture)[..., :1]
        mask = masks.resized(Rows.of(values[None].astype(dtype)), size)
        return np.asarray(next(mask.chunks())[0])

    return [_rows(pictures, load, (*size, 3 if colours else 1), dtype) for pictures in splits]


def _stored_values(picture: _Picture) -> np.ndarray:
    with picture.file() as path:
        return decode_mask(path, picture.header)


def _rows(
    pictures: list[_Picture],
    load: Callable[[_Picture], np.ndarray],
    shape: tuple[int, ...],
    dtype: np.dtype,
) -> Rows:
    def checked(picture: _Picture) -> np.ndarray:
        if (values := load(picture)).shape != shape:
            raise BadInput(
                f"{picture.where} differs in size once it is rotated. Add --image-size N."
            )
        return values

    return Rows(
        (len(pictures), *shape), dtype, lambda rows: np.stack([checked(pictures[r]) for r in rows])
    )


def _unpack(
    tables: Sequence[Table], column: int, flags: Flags, scratch: Path
) -> tuple[list[list[_Picture]], tuple[int, int]]:
    """Each split's pictures as scratch files, and the size that they are to have."""
    findings = Findings()
    # Equal headers share one object, which keeps a million pictures small in memory.
    distinct: dict[Header, _Picture] = {}
    splits = []
    for table in tables:
        folder, pictures = Path(tempfile.mkdtemp(dir=scratch)), list[_Picture]()
        for piece in table.pieces(column):
            for row, content in enumerate(image_bytes(piece.array).to_pylist()):
                place, number = piece.place(row), len(pictures)
                try:
                    header = _write(content, _path(folder, number), table.at(place, column))
                except BadInput as error:
                    findings.problems.append(str(error))
                    continue
                header = distinct[header].header if header in distinct else header
                pictures.append(_Picture(table, column, place, folder, number, header))
                distinct.setdefault(header, pictures[-1])
        splits.append(pictures)
    sizes = {(header.height, header.width): first for header, first in distinct.items()}
    if len(sizes) > 1 and not flags.image_size:
        examples = [f"{first.where} is {h}x{w}" for (h, w), first in list(sizes.items())[:2]]
        findings.problems.append(
            f"The images differ in size: {', and '.join(examples)}. Add --image-size N."
        )
    findings.refuse_if_needed()
    return splits, (flags.image_size, flags.image_size) if flags.image_size else next(iter(sizes))


def _write(content: bytes | None, path: Path, where: str) -> Header:
    if not content:
        raise BadInput(
            f"{where}: the image is missing, or is only a path. Export the table with its images "
            "embedded, or give --data the folder of images."
        )
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    with _named(path, where):
        header = read_header(path)
    if header is None:
        raise BadInput(f"{where} holds no image. Replace it, or remove the row.")
    return header


def _path(folder: Path, number: int) -> Path:
    return folder / f"{number // 1000}/{number}"


@contextlib.contextmanager
def _named(path: Path, where: str) -> Iterator[None]:
    """A message names the table's row, and not the scratch file."""
    try:
        yield
    except BadInput as error:
        raise BadInput(str(error).replace(str(path), where)) from None
