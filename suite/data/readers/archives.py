"""Opens compressed files by their content, and unpacks archives below one scratch folder."""

import bz2
import contextlib
import errno
import gzip
import lzma
import math
import re
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any, Literal, cast

import numpy as np

from suite.data.raw import Reading, Rows, refuse_oversized, refuse_too_large
from suite.errors import BadInput
from suite.text import abridged

MOST_MEMBERS = 1_000_000
SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_LONGEST_READ, _DEEPEST = 1 << 22, 50
_REMEDY = "Unpack it yourself if you trust it, and give --data the folder."
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    rb"BZh\d1AY&SY": bz2.open,
}


@contextlib.contextmanager
def damage_of(path: Path) -> Iterator[None]:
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
    with damage_of(path), contextlib.ExitStack() as stack:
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


def decompressed(path: Path, reading: Reading) -> Path:
    """The file itself, or a scratch copy if it is compressed."""
    with unpacked(path) as stream:
        if not isinstance(stream, gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile):
            return path
        with reading.file() as copy:
            room = reading.room()
            while copy.write(stream.read(_LONGEST_READ)):
                refuse_too_large(path, copy.tell(), room)
    return Path(copy.name)


def copy_array(
    stream: IO[bytes],
    origin: str,
    dtype: np.dtype,
    shape: tuple[int, ...],
    reading: Reading,
    order: Literal["C", "F"] = "C",
) -> Rows:
    """Copy an array out of a stream, trusting its header only as far as the bytes go."""
    if not shape or min(shape) < 1:
        raise BadInput(f"{origin} holds no samples (its shape is {shape}). Export it again.")
    refuse_oversized(origin, math.prod(sorted(shape[1:])[-2:]))
    promised, room = math.prod(shape) * dtype.itemsize, reading.room()
    with reading.file() as file:
        while file.write(stream.read(min(promised - file.tell(), _LONGEST_READ))):
            refuse_too_large(origin, promised if file.tell() > 1 << 24 else 0, room)
        if file.tell() < promised:
            raise BadInput(
                f"{origin} is cut off: its header promises {promised:,} bytes and it holds "
                f"{file.tell():,}. Download or copy it again."
            )
    stream.read(1)  # A compressed stream checks its checksum when it reaches the end.
    return Rows.in_file(file.name, dtype, shape, order)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    is_folder: bool
    #: None for links, devices and pipes.
    open: Callable[[], Any] | None


def is_zip(start: bytes) -> bool:
    return start[:4] in (b"PK\3\4", b"PK\5\6", b"PK\7\x08")


def is_tar(start: bytes) -> bool:
    return start[257:262] == b"ustar"


def unpack(path: Path, start: bytes, reading: Reading) -> Path:
    """Only regular files are written. Messages name the archive in place of the folder."""
    folder, room = Path(tempfile.mkdtemp(dir=reading.scratch)), reading.room()
    reading.aliases[str(folder)] = str(path)
    total, special, repeated = 0, [], []
    with damage_of(path), (_zip if is_zip(start) else _tar)(path, room) as members:
        for count, member in enumerate(members, 1):
            total += member.size
            _refuse_too_much(path, count, total, room)
            target = folder.joinpath(*_parts(path, member.name))
            if member.is_folder:
                continue
            if member.open is None:
                special.append(member.name)
                continue
            with _placing(path, member.name):
                if target.is_file():
                    repeated.append(member.name)
                target.parent.mkdir(parents=True, exist_ok=True)
                file = target.open("wb")
            with file, member.open() as stream:
                shutil.copyfileobj(stream, file)
    if special:
        reading.note(f"Links and special files in the archive are skipped: {abridged(special)}.")
    if repeated:
        reading.note(
            f"Of files that are in the archive twice, the last is read: {abridged(repeated)}."
        )
    return folder


def _refuse_too_much(path: Path, count: int, size: int, room: int) -> None:
    if count > MOST_MEMBERS:
        raise BadInput(f"{path} has over {MOST_MEMBERS:,} members, which is the limit. {_REMEDY}")
    refuse_too_large(path, size, room)


def _parts(path: Path, name: str) -> tuple[str, ...]:
    """Read as Windows does, where both slashes divide and a drive's letter leads elsewhere."""
    parsed = PureWindowsPath(name)
    elsewhere = any(PureWindowsPath(part).anchor or part.strip() == ".." for part in parsed.parts)
    if elsewhere:
        raise BadInput(
            f"{path} has the member {name[:100]}, which leads out of its folder. Pack the data "
            "again with relative paths."
        )
    if len(parsed.parts) > _DEEPEST:
        raise BadInput(f"{path} is over {_DEEPEST} folders deep. Pack the data further up.")
    return parsed.parts


@contextlib.contextmanager
def _placing(path: Path, name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        cause = getattr(error, "strerror", None) or error
        raise BadInput(
            f"{path} has the member {name[:100]}, which cannot be a file ({cause}). Pack the data "
            "again without it."
        ) from None


@contextlib.contextmanager
def _zip(path: Path, room: int) -> Iterator[Iterator[_Member]]:
    def member(info: zipfile.ZipInfo) -> _Member:
        if info.flag_bits & 1:
            raise BadInput(f"{path} needs a password. {_REMEDY}")
        regular = stat.S_IFMT(info.external_attr >> 16) in (0, stat.S_IFREG)
        opener = partial(_opened, archive, info) if regular else None
        return _Member(info.filename, info.file_size, info.filename.endswith(("/", "\\")), opener)

    with open_zip(path) as archive:
        # zipfile gives no more of a member than the size that it declares.
        infos = archive.infolist()
        _refuse_too_much(path, len(infos), sum(info.file_size for info in infos), room)
        yield map(member, infos)


def open_zip(path: Path) -> zipfile.ZipFile:
    with damage_of(path):
        try:
            return zipfile.ZipFile(path)
        except ValueError as error:
            raise zipfile.BadZipFile(error) from None


def _opened(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return archive.open(info)
    except (OSError, ValueError) as error:
        raise zipfile.BadZipFile(error) from None


class _TarStream:
    """tarfile would read a header of any length into memory, and end quietly at a broken one."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell
        self.last = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LONGEST_READ:
            raise tarfile.ReadError(f"a header claims {size:,} bytes")
        self.last = self._stream.read(size)
        return self.last


@contextlib.contextmanager
def _tar(path: Path, room: int) -> Iterator[Iterator[_Member]]:
    def members() -> Iterator[_Member]:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            opener = partial(archive.extractfile, info) if info.isreg() else None
            yield _Member(info.name, max(info.size, 0), info.isdir(), opener)
        if watched.last != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it has no proper end")
        watched.read(_LONGEST_READ)  # A compressed stream checks its checksum at the end.

    with unpacked(path) as stream:
        watched = _TarStream(stream)
        with tarfile.TarFile(fileobj=cast(IO[bytes], watched)) as archive:
            yield members()
