"""Opens files by content: a name says little about whether a file is still compressed."""

import contextlib
import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from suite.data.raw import TEST_NAMES, VALIDATION_NAMES
from suite.errors import BadInput

GZIP = b"\x1f\x8b"


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        EOFError,
        zlib.error,
        gzip.BadGzipFile,
        zipfile.BadZipFile,
        NotImplementedError,
    ) as error:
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
            magic = stream.read(2)
            stream.seek(0)
            if magic == GZIP:
                stream = cast(
                    IO[bytes], stack.enter_context(gzip.GzipFile(mode="rb", fileobj=stream))
                )
        yield stream


def head(path: Path, size: int = 512) -> bytes:
    with unpacked(path) as stream:
        return stream.read(size)


def refuse_web_page(path: Path, start: bytes) -> None:
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)", start, re.IGNORECASE):
        raise BadInput(
            f"{path} is a web page, probably a server's error message. Download it again."
        )


def split_named(name: str) -> str | None:
    """The split that a file or folder is named for: train, test, val or None."""
    words = re.findall("t10k|[a-z]+", name.lower())
    for split, names in (("test", TEST_NAMES), ("val", VALIDATION_NAMES)):
        if any(word in names for word in words):
            return split
    return "train" if "train" in words or "training" in words else None
