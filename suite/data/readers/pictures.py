"""Decodes one image file."""

import contextlib
import io
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from suite.data.raw import refuse_oversized
from suite.errors import BadInput

# Named because Pillow would hand some other formats, EPS among them, to an outside program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@dataclass(frozen=True, slots=True)
class Header:
    #: After any EXIF rotation.
    height: int
    width: int
    grey: bool
    alpha: bool
    dtype: str
    #: An upright 8-bit grey or RGB PNG or JPEG, which every framework decodes alike.
    plain: bool
    #: It is an animation or has several pages, of which only the first is decoded.
    frames: bool = False


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's own size warning starts below our limit.
            # Given a path, Pillow maps an uncompressed TIFF, and then rotates it wrongly.
            with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
                refuse_oversized(path, image.width * image.height)
                yield image
    except BadInput:
        raise
    except Image.DecompressionBombError:
        raise BadInput(f"{path} has over 100 megapixels. Make it smaller or remove it.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        if isinstance(error, UnidentifiedImageError):
            if path.suffix.lower() not in SUFFIXES:
                raise
            error = ValueError("it is not an image")
        raise BadInput(f"{path} is damaged or cut off ({error}). Replace or remove it.") from None


def read_header(path: Path) -> Header | None:
    """None for a file that neither is an image nor claims to be one."""
    try:
        with _opened(path) as image:
            # PNG's own getexif decodes the whole image, and TIFF's size is upright already.
            turn = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
            sideways = turn in (5, 6, 7, 8) and image.format != "TIFF"
            width, height = image.size[::-1] if sideways else image.size
            dtype = "float32" if image.mode == "F" else "uint8"
            if image.mode.startswith("I") or _deep_colour(path, image):
                dtype = "uint16"
            alpha = image.has_transparency_data
            plain = image.format in ("PNG", "JPEG") and image.mode in ("L", "RGB") and turn == 1
            grey = image.mode in _GREY_MODES or _stored_as(image) == "LA;16B"
            # A camera's JPEG holds its previews as further frames.
            frames = image.format != "MPO" and getattr(image, "is_animated", False)
            plain = plain and dtype == "uint8" and not alpha
            return Header(height, width, grey, alpha, dtype, plain, frames)
    except UnidentifiedImageError:
        return None


def is_picture(file: Path) -> bool:
    """Whether it is an image or claims to be one."""
    try:
        return file.suffix.lower() in SUFFIXES or read_header(file) is not None
    except BadInput:
        return True  # Its fault is reported if it is used.


def decode(path: Path, header: Header) -> np.ndarray:
    """(H, W, 1 or 3) values of the header's type, upright and without alpha."""
    with _opened(path) as image:
        if not _deep_colour(path, image):
            return _pixels(image, header)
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


def decode_mask(path: Path, header: Header) -> np.ndarray:
    """As `decode`, but a palette gives its indices, which are the classes."""
    with _opened(path) as image:
        if image.mode == "P":
            ImageOps.exif_transpose(image, in_place=True)
            return np.atleast_3d(np.asarray(image))
    return decode(path, header)


def _stored_as(image: ImageFile.ImageFile) -> str:
    """Pillow's name for the layout of the file's bytes."""
    arguments = image.tile[0].args if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _largest_value(ppm: ImageFile.ImageFile) -> int:
    arguments = ppm.tile[0].args
    return int(arguments[-1]) if isinstance(arguments, tuple) else 255


def _deep_colour(path: Path, image: ImageFile.ImageFile) -> bool:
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


def _deep_ppm(path: Path, image: ImageFile.ImageFile) -> np.ndarray:
    """Pillow keeps all 16 bits of a grey image, so it is given one of three times the width."""
    content = path.read_bytes()
    kind = b"P5" if content.startswith(b"P6") else b"P2"
    start = b"%s %d %d %d\n" % (kind, 3 * image.width, image.height, _largest_value(image))
    with Image.open(io.BytesIO(start + content[image.tile[0].offset :]), formats=["PPM"]) as grey:
        return np.asarray(grey).astype(np.uint16).reshape(image.height, image.width, 3)


def _pixels(image: Image.Image, header: Header) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    if not image.mode.startswith(("I", "F")):
        image = image.convert("L" if header.grey else "RGB")
    pixels = np.atleast_3d(np.asarray(image))
    if image.mode == "I" and not 0 <= pixels.min() <= pixels.max() <= 65535:
        raise ValueError("its values do not fit 16 bits")
    return pixels.astype(header.dtype, copy=False)
