"""Opens files by content: a name says little about whether a file is still compressed."""

import bz2
import contextlib
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from suite.errors import BadInput

GZIP = b"\x1f\x8b"
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    GZIP: gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    rb"BZh\d1AY&SY": bz2.open,
}


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        EOFError,
        OSError,
        zlib.error,
        lzma.LZMAError,
        tarfile.TarError,
        zipfile.BadZipFile,
        NotImplementedError,
    ) as error:
        if getattr(error, "errno", None):
            raise  # The system's own, such as a full disk. Those of gzip and bz2 have no number.
        raise BadInput(
            f"{path} is damaged or cut off ({error}). Download or copy it again."
        ) from None


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    with reading(path), contextlib.ExitStack() as stack:
        try:
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}. Check the file.") from None
        for _ in range(2):  # Some servers compress a .gz file once more.
            start = stream.read(10)
            stream.seek(0)
            for magic, decompress in _DECOMPRESSORS.items():
                if re.match(magic, start):
                    stream = stack.enter_context(decompress(stream))
        yield stream


def head(path: Path, size: int = 512) -> bytes:
    with unpacked(path) as stream:
        return stream.read(size)


def refuse_web_page(path: Path, start: bytes) -> None:
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)", start, re.IGNORECASE):
        raise BadInput(
            f"{path} is a web page, probably a server's error message. Download it again."
        )
