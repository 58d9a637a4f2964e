"""Decodes images and masks with Pillow, whether they are files or lie inside a table."""

import contextlib
import io
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from suite.contract.layers import describe
from suite.data.pixels import ALPHA_NOTICE, check_channels, fit, nearest, packed
from suite.data.raw import Reading, Rows, refuse_oversized
from suite.data.table import Samples
from suite.errors import BadInput, WrongPart

# Named because Pillow would hand some other formats, EPS among them, to an outside program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|RIFF....WEBP|P[1-6]\s+[#\d]",
    re.DOTALL,
)
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_WHITE = {"uint8": 255, "uint16": 65535, "float32": 1}
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@dataclass(frozen=True, slots=True)
class Embedded:
    """An image in a table's cell. It opens as a path does."""

    samples: Samples
    column: int
    row: int
    content: pa.Scalar

    def __str__(self) -> str:
        return self.samples.at(self.row, self.column)

    def open(self, mode: str) -> IO[bytes]:
        if not self.content.is_valid:
            raise WrongPart(
                f"{self}: the image is missing, or is only a path. Export the table with its "
                "images embedded, or give --data the folder of images."
            )
        return io.BytesIO(self.content.as_py())


Picture = Path | Embedded


@dataclass(frozen=True, slots=True)
class Header:
    #: After any EXIF rotation.
    size: tuple[int, int]
    grey: bool
    palette: bool
    alpha: bool
    dtype: str
    #: An upright 8-bit grey or RGB PNG or JPEG, which every framework decodes alike.
    plain: bool
    #: It is an animation or has several pages, of which only the first is decoded.
    frames: bool


def holds_files(rows: Rows | None) -> bool:
    return bool(rows and rows.dtype.hasobject and isinstance(rows.take(np.arange(1))[0], Path))


def holds_images(column: pa.ChunkedArray) -> bool:
    """Readers store them as Hugging Face does, in a structure with the field `bytes`."""
    return bool(pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0)


def pictures_in(samples: Samples, column: int, files: Sequence[Rows | None]) -> list[Picture]:
    if any(files):
        return [path for own in files if own for path in own.whole()]
    cells = (cell for chunk in samples.chunks(column) for cell in pc.struct_field(chunk, "bytes"))
    return [Embedded(samples, column, row, cell) for row, cell in enumerate(cells)]


def read_images(pictures: Sequence[Picture], reading: Reading) -> Rows:
    """As (N, H, W, C), with one size, number type and number of channels."""
    headers, examples = _headers(pictures, reading)
    side, sizes = reading.flags.image_size, {own.size: path for own, path in examples.items()}
    if len(sizes) > 1 and not side:
        found = [f"{path} is {describe(size)}" for size, path in list(sizes.items())[:2]]
        raise BadInput(f"The images differ in size: {', and '.join(found)}. Add --image-size N.")
    channels = 1 if all(own.grey for own in examples) else 3
    check_channels(channels, reading.flags.channels)
    channels = reading.flags.channels or channels
    dtype = np.result_type(*{own.dtype for own in examples})
    if any(own.alpha for own in examples):
        reading.note(ALPHA_NOTICE)
    for path in [path for own, path in examples.items() if own.frames][:1]:
        reading.note(
            f"Only the first frame or page is read of images such as {Path(str(path)).name}."
        )

    def load(row: int) -> np.ndarray:
        image = fit(decode(pictures[row], headers[row]), channels, side)
        # Among images of several depths, white stays white.
        ratio = _WHITE[dtype.name] / _WHITE[image.dtype.name]
        return image if image.dtype == dtype else (image * ratio).astype(dtype)

    size = (side, side) if side else next(iter(sizes))
    return _rows((len(pictures), *size, channels), dtype, load)


def read_masks(pictures: Sequence[Picture], size: tuple[int, ...], reading: Reading) -> Rows:
    """As (N, *size, C). They hold a palette's indices, levels of grey, or colours."""
    headers, examples = _headers(pictures, reading)
    for own, path in examples.items():
        if len(size) != 2 or (own.size != size and not reading.flags.image_size):
            raise BadInput(
                f"{path} is {describe(own.size)} and its image is {describe(size)}. Add "
                "--image-size N to stretch both to one size."
            )
    grey = all(own.grey for own in examples)
    by_index, coloured = (False, False) if grey else _survey_masks(pictures, headers)
    dtype = np.result_type(*{own.dtype for own in examples})

    def load(row: int) -> np.ndarray:
        values = nearest(decode(pictures[row], headers[row], by_index)[None], size)[0]
        return (fit(values, 3, None) if coloured else values[..., :1]).astype(dtype)

    return _rows((len(pictures), *size, 3 if coloured else 1), dtype, load)


def _survey_masks(pictures: Sequence[Picture], headers: Sequence[Header]) -> tuple[bool, bool]:
    """Whether palettes count by their indices, and whether any mask then has colours.

    They count by their colours if the files agree better that way, as when an optimiser has given
    each its own palette, or has saved some as grey.
    """
    grey, entries, others = 0x010101, set[tuple[int, int]](), set[int]()
    for path, header in zip(pictures, headers, strict=True):
        colours = packed(fit(decode(path, header), 3, None).astype(np.uint8)).ravel()
        if header.palette:
            indices, places = np.unique(decode(path, header, True), return_index=True)
            entries |= {
                *zip((grey * indices.astype(int)).tolist(), colours[places].tolist(), strict=True)
            }
        elif len(others) < 1 << 17:
            others |= {*np.unique(colours).tolist()}
    numbers, shades = {index for index, _ in entries}, {colour for _, colour in entries}
    better = len(shades | others) < len(entries) + len(others - numbers)
    by_index = not (better and len(shades) >= len(numbers))
    return by_index, any(value % grey for value in (others if by_index else others | shades))


def _headers(
    pictures: Sequence[Picture], reading: Reading
) -> tuple[list[Header], dict[Header, Picture]]:
    """Each picture's, and the first picture for each distinct one."""
    headers, examples = [], dict[Header, tuple[Header, Picture]]()
    for path in pictures:
        try:
            header = read_header(path)
            # Equal headers share one object, which keeps a million pictures small in memory.
            headers.append(examples.setdefault(header, (header, path))[0])
        except BadInput as error:
            reading.problems.append(str(error))
    reading.refuse_if_needed()
    return headers, dict(examples.values())


def _rows(shape: tuple[int, ...], dtype: np.dtype, load: Callable[[int], np.ndarray]) -> Rows:
    return Rows(shape, dtype, lambda rows: np.stack([load(row) for row in rows]))


@contextlib.contextmanager
def _opened(path: Picture) -> Iterator[ImageFile.ImageFile]:
    try:
        # Pillow's own size warning starts below our limit. And given a path, it maps an
        # uncompressed TIFF, and then rotates it wrongly.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            image = Image.open(file, formats=_FORMATS)
            refuse_oversized(path, image.width * image.height)
            yield image
    except BadInput:
        raise
    except Image.DecompressionBombError:
        raise BadInput(f"{path} has over 100 megapixels. Make it smaller or remove it.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = "it is not an image" if isinstance(error, UnidentifiedImageError) else error
        raise BadInput(f"{path} is damaged or cut off ({cause}). Replace or remove it.") from None


def _content(path: Picture, last: int = sys.maxsize) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - last))
        return file.read()


def read_header(path: Picture) -> Header:
    with _opened(path) as image:
        deep = image.mode.startswith("I") or _deep_colour(path, image)
        dtype = "uint16" if deep else "float32" if image.mode == "F" else "uint8"
        grey = image.mode in _GREY_MODES or _stored_as(image) == "LA;16B"
        alpha = image.has_transparency_data
        # A camera's JPEG holds its previews as further frames.
        frames = image.format != "MPO" and getattr(image, "is_animated", False)
        # PNG's own getexif decodes the whole image, to find a chunk that follows the pixels.
        late = image.format == "PNG" and b"eXIf" in _content(path, 1 << 17)
        exif = image.getexif() if late else Image.Image.getexif(image)
        turn = exif.get(ExifTags.Base.Orientation, 1)
        sideways = turn in (5, 6, 7, 8) and image.format != "TIFF"  # TIFF's size is upright.
        size = image.size if sideways else (image.height, image.width)
        plain = image.format in ("PNG", "JPEG") and image.mode in ("L", "RGB") and turn == 1
        plain = plain and not deep and not alpha
        return Header(size, grey, image.mode == "P", alpha, dtype, plain, frames)


def decode(path: Picture, header: Header, indices: bool = False) -> np.ndarray:
    """(H, W, 1 or 3) values, upright and without alpha. A palette can give its `indices`."""
    with _opened(path) as image:
        if not _deep_colour(path, image):
            return _pixels(image, header, indices)
        if image.format == "PPM":
            return _deep_ppm(path, image)
        stored = _stored_as(image)
        high = _pixels(image, header)
    # Pillow keeps only the high byte of 16-bit colour. Told that the byte order is the other one,
    # it keeps the low byte. Grey with alpha has its low byte where RGBA has green.
    with _opened(path) as image:
        other = "RGBA" if header.grey else stored[:-1] + _OTHER_ORDER[stored[-1]]
        image.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile
        ]
        low = _pixels(image, replace(header, grey=False))
    return high * np.uint16(256) + (low[..., 1:2] if header.grey else low)


def _pixels(image: Image.Image, header: Header, indices: bool = False) -> np.ndarray:
    # Pillow inverts a TIFF in which zero is white only if it has at most 8 bits.
    white_is_zero = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    ImageOps.exif_transpose(image, in_place=True)
    if not image.mode.startswith(("I", "F")) and not (indices and header.palette):
        image = image.convert("L" if header.grey else "RGB")
    pixels = np.atleast_3d(np.asarray(image))
    if image.mode == "I" and not 0 <= pixels.min() <= pixels.max() <= 65535:
        raise ValueError("its values do not fit 16 bits")
    pixels = pixels.astype(header.dtype, copy=False)
    return ~pixels if white_is_zero and header.dtype == "uint16" else pixels


def _stored_as(image: ImageFile.ImageFile) -> str:
    """Pillow's name for the layout of the file's bytes."""
    arguments = image.tile[0].args if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _largest_value(ppm: ImageFile.ImageFile) -> int:
    arguments = ppm.tile[0].args
    return int(arguments[-1]) if isinstance(arguments, tuple) else 255


def _deep_colour(path: Picture, image: ImageFile.ImageFile) -> bool:
    """Whether it has several channels of 16 bits."""
    if image.format == "PPM":
        return image.mode == "RGB" and _largest_value(image) > 255
    deep = bool(_DEEP_COLOUR.fullmatch(_stored_as(image))) or _stored_as(image) == "LA;16B"
    tags = getattr(image, "tag_v2", {})
    promised = 16 in tags.get(ExifTags.Base.BitsPerSample, ()) and image.mode not in _GREY_MODES
    if promised and (not deep or tags.get(ExifTags.Base.PlanarConfiguration) == 2):
        raise BadInput(
            f"{path} has 16-bit colour as separate planes, CMYK or premultiplied alpha, which "
            "cannot be read in full. Save it as PNG, or as a TIFF of interleaved RGB."
        )
    return deep


def _deep_ppm(path: Picture, image: ImageFile.ImageFile) -> np.ndarray:
    """Pillow keeps all 16 bits of a grey image, so it is given one of three times the width."""
    content = _content(path)
    kind = b"P5" if content.startswith(b"P6") else b"P2"
    start = b"%s %d %d %d\n" % (kind, 3 * image.width, image.height, _largest_value(image))
    with Image.open(io.BytesIO(start + content[image.tile[0].offset :]), formats=["PPM"]) as grey:
        return np.asarray(grey).astype(np.uint16).reshape(image.height, image.width, 3)
