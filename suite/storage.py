"""Users' paths, and writing files so that a failure loses nothing."""

import contextlib
import glob
import os
import shutil
import socket
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import psutil

from suite.errors import BadInput, StorageError


def user_path(text: str | os.PathLike[str]) -> Path:
    """Return a path that the user gave, with `~` expanded. It must be valid, but need not exist."""
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError) as error:
        shown = f"{str(path)[:100]}..." if len(str(path)) > 100 else path
        cause = getattr(error, "strerror", None) or error
        raise BadInput(f"Cannot use {shown}: {cause}. Check the path.") from None
    return path


@contextlib.contextmanager
def writing(path: Path, remedy: str = "Free some space or choose another place.") -> Iterator[None]:
    """Turn an OSError into a StorageError that names `path`."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from None


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes `path`'s place only once it is complete and on the disk.

    A link stays, and its target is replaced. A pipe or a device is written to as it is.
    """
    with writing(path):
        if _is_stream(path):
            with path.open("ab") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = _partial_file(target)
        try:
            with partial.open("wb") as file:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def _partial_file(target: Path) -> Path:
    """Return this process's temporary name for `target`, and remove those of dead processes."""
    stem = f".{target.name[:40]}.{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
    for leftover in target.parent.glob(f"{glob.escape(stem)}.*.partial"):
        pid = leftover.name.split(".")[-2]
        if pid.isdecimal() and not psutil.pid_exists(int(pid)):
            leftover.unlink(missing_ok=True)
    return target.with_name(f"{stem}.{os.getpid()}.partial")


def _is_stream(path: Path) -> bool:
    """Return whether it is a pipe, a device, or the file that the shell opened as stdout."""
    if not path.exists():
        return False
    with contextlib.suppress(OSError):
        if os.path.samestat(path.stat(), os.fstat(1)):
            return True
    return not path.is_file()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))
