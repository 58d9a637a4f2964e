"""Unpacks zip and tar archives. Only regular files are written, and only below one folder."""

import contextlib
import errno
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any, cast

from suite.data.readers.names import listed
from suite.data.readers.streams import reading, unpacked
from suite.errors import BadInput
from suite.text import format_bytes

MOST_BYTES, MOST_MEMBERS = 100 * 10**9, 1_000_000
SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_LONGEST_READ, _DEEPEST = 1 << 22, 50
_REMEDY = "Unpack it yourself if you trust it, and give --data the folder."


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


def unpack(path: Path, start: bytes, folder: Path) -> list[str]:
    """Fill the empty `folder`, and return notices."""
    room = shutil.disk_usage(folder).free // 2  # The prepared arrays need the other half.
    total, special, repeated = 0, [], []
    with reading(path), (_zip if is_zip(start) else _tar)(path, room) as members:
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
                repeated += [member.name] * target.is_file()
                target.parent.mkdir(parents=True, exist_ok=True)
                file = target.open("wb")
            with file, member.open() as stream:
                shutil.copyfileobj(stream, file)
    notices = [f"Links and special files in the archive are skipped: {listed(special)}."]
    return notices * bool(special) + [
        f"Of files that are in the archive twice, the last is read: {listed(repeated)}."
    ] * bool(repeated)


def _refuse_too_much(path: Path, count: int, size: int, room: int) -> None:
    if count > MOST_MEMBERS:
        raise BadInput(f"{path} has over {MOST_MEMBERS:,} members, which is the limit. {_REMEDY}")
    if size > MOST_BYTES:
        limit = format_bytes(MOST_BYTES)
        raise BadInput(f"{path} unpacks to over {limit}, which is the limit. {_REMEDY}")
    if size > room:
        raise BadInput(
            f"{path} unpacks to over {format_bytes(room)}, which is half of the cache's free "
            "space. Set EPOCHBENCH_CACHE to a larger disk."
        )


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
    with reading(path):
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
