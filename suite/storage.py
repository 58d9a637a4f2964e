"""The user's cache folder, and writing files so that a failure loses nothing."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import platformdirs
from filelock import FileLock

from suite.errors import BadInput, StorageError


def user_path(text: str | os.PathLike[str]) -> Path:
    """A path that the user gave, with `~` expanded if it names a home. It need not exist."""
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError) as error:
        shown = str(path)[:100] + "..." * (len(str(path)) > 100)
        cause = getattr(error, "strerror", None) or error
        raise BadInput(f"Cannot use {shown}: {cause}. Check the path.") from None
    return path


def cache_folder() -> Path:
    chosen = os.environ.get("EPOCHBENCH_CACHE")
    return user_path(chosen).absolute() if chosen else platformdirs.user_cache_path("epochbench")


@contextlib.contextmanager
def writing(path: Path, remedy: str = "Free some space or choose another place.") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place only once it is whole and on the disk.

    A link stays, and its target is replaced. A pipe or a device is written to as it is.
    """
    with writing(path):
        if _is_stream(path):
            with path.open("ab") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".{target.name[:40]}.{os.getpid()}.partial")
        target.parent.mkdir(parents=True, exist_ok=True)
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


def _is_stream(path: Path) -> bool:
    """Standard output counts even when it is a file, which the shell holds open."""
    if not path.exists():
        return False
    with contextlib.suppress(OSError):
        if os.path.samestat(path.stat(), os.fstat(1)):
            return True
    return not path.is_file()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


@contextlib.contextmanager
def cache_entry(folder: Path) -> Iterator[Path | None]:
    """An empty folder to fill, which becomes `folder` on success; None if that exists already.

    A second process that wants the same entry waits, and then finds it there.
    """
    partial = folder.with_name(f"{folder.name}.partial")
    with writing(folder, "Free some space, or set EPOCHBENCH_CACHE to another folder."):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock")):
            if folder.exists():
                yield None
                return
            shutil.rmtree(partial, ignore_errors=True)  # Left by a process that was killed.
            partial.mkdir()
            try:
                yield partial
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
