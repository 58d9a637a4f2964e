"""Decodes one image file."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from suite.data.raw import refuse_oversized
from suite.errors import BadInput

# Named because Pillow would hand some other formats, EPS among them, to an outside program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")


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
            if image.mode.startswith("I") or _deep_colour(image):
                dtype = "uint16"
            alpha = image.has_transparency_data
            plain = image.format in ("PNG", "JPEG") and image.mode in ("L", "RGB") and turn == 1
            grey = image.mode in _GREY_MODES or (
                image.tile[:1] != [] and image.tile[0].args == "LA;16B"
            )
            return Header(height, width, grey, alpha, dtype, plain and dtype == "uint8")
    except UnidentifiedImageError:
        return None


def decode(path: Path, header: Header) -> np.ndarray:
    """(H, W, 1 or 3) values of the header's type, upright and without alpha."""
    with _opened(path) as image:
        deep = _deep_colour(image)
        pixels = _pixels(image, header)
    if deep:
        # Pillow keeps only the high byte of 16-bit colour. Told that the byte order is the other
        # one, it keeps the low byte.
        with _opened(path) as image:
            image.tile = [t._replace(args=str(t.args).replace("16B", "16L")) for t in image.tile]
            pixels = pixels * np.uint16(256) + _pixels(image, header)
    return pixels


def _deep_colour(image: ImageFile.ImageFile) -> bool:
    return image.format == "PNG" and any(t.args in ("RGB;16B", "RGBA;16B") for t in image.tile)


def _pixels(image: Image.Image, header: Header) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    if not image.mode.startswith(("I", "F")):
        image = image.convert("L" if header.grey else "RGB")
    pixels = np.atleast_3d(np.asarray(image))
    if image.mode == "I" and not 0 <= pixels.min() <= pixels.max() <= 65535:
        raise ValueError("its values do not fit 16 bits")
    return pixels.astype(header.dtype, copy=False)
