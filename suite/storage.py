"""The user's cache folder, and writing files so that a failure loses nothing."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import platformdirs
from filelock import FileLock

from suite.errors import StorageError


def cache_folder() -> Path:
    chosen = os.environ.get("EPOCHBENCH_CACHE")
    return (
        Path(chosen).expanduser().absolute()
        if chosen
        else platformdirs.user_cache_path("epochbench")
    )


@contextlib.contextmanager
def writing(path: Path, remedy: str = "Free some space or choose another place.") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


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
