"""The user's cache folder: making entries in it, and keeping it within its size limit."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from suite.errors import BadInput
from suite.storage import user_path, writing

_DEFAULT_GB = 10
_REMEDY = "Free some space, or set EPOCHBENCH_CACHE to another folder."
#: The entries that can be made again, by subfolder. Nothing of another name is ever deleted.
_EVICTABLE = {
    "prepared": r"[0-9a-f]{16}-[0-9a-f]{16}|(object|loader)-[0-9a-f]{32}",
    "downloads": r"[0-9a-f]{64}",
    "weights": r"[0-9a-f]{64}",
    "parity": r"[0-9a-f]{64}\.json",
    "tuned": r"[0-9a-f]{64}\.json",
    "inductor": r"[0-9a-z]{2}|fxgraph|aotautograd|triton|precompiled_headers|cache|locks",
}


def cache_folder() -> Path:
    chosen = os.environ.get("EPOCHBENCH_CACHE")
    return user_path(chosen).absolute() if chosen else platformdirs.user_cache_path("epochbench")


@contextlib.contextmanager
def cache_entry(folder: Path) -> Iterator[Path | None]:
    """Yield an empty folder that becomes `folder` on success, or None if that exists already.

    A second process that wants the same entry waits, and then finds it there.
    """
    partial = folder.with_name(f"{folder.name}.partial")
    with writing(folder, _REMEDY):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock")):
            if folder.exists():
                os.utime(folder)
                yield None
                return
            shutil.rmtree(partial, ignore_errors=True)  # Left by a process that was killed.
            partial.mkdir()
            try:
                yield partial
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Mark the cache as in use by a command.

    Only the last command to end trims the cache, so that none loses a file that it needs.
    """
    limit_bytes = _limit_bytes()
    users = cache_folder() / "users"
    own = FileLock(users / f"{uuid.uuid4().hex}.lock")
    with writing(users, _REMEDY):
        users.mkdir(parents=True, exist_ok=True)
        with FileLock(users / "gate"):
            own.acquire()
            began_ns = Path(own.lock_file).stat().st_mtime_ns
    try:
        yield
    finally:
        with contextlib.suppress(OSError), FileLock(users / "gate"):
            own.release()
            if all(map(_remove_if_free, list(users.glob("[0-9a-f]" * 32 + ".lock")))):
                _trim(limit_bytes, began_ns)


def is_unlocked(lock: Path) -> bool:
    """Return whether no living process holds the lock. The system releases a dead one's."""
    try:
        with FileLock(lock, blocking=False):
            return True
    except Timeout:
        return False


def _remove_if_free(lock: Path) -> bool:
    if free := is_unlocked(lock):
        lock.unlink(missing_ok=True)
    return free


def _limit_bytes() -> float:
    text = os.environ.get("EPOCHBENCH_CACHE_GB") or _DEFAULT_GB
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise BadInput(f"EPOCHBENCH_CACHE_GB cannot be {text}. Give a number of gigabytes.")


def _trim(limit_bytes: float, began_ns: int) -> None:
    """Evict the least recently used entries, but none that was used since `began_ns`."""
    root = cache_folder()
    for pattern in (
        "prepared/*.partial",
        "prepared/*/png.partial",
        "downloads/*.partial",
        "weights/*.partial",
    ):
        for leftover in list(root.glob(pattern)):
            shutil.rmtree(leftover, ignore_errors=True)  # A file of that name is not ours.
    entries = [
        (*_usage(path), path)
        for folder, name in _EVICTABLE.items()
        for path in root.glob(f"{folder}/*")
        if re.fullmatch(name, path.name)
    ]
    total = sum(size for _, size, _ in entries)
    for used_ns, size, path in sorted(entries):
        if total > limit_bytes and used_ns < began_ns:
            _remove(path)
            _remove(path.with_name(f"{path.name}.lock"))
            total -= size


def _usage(entry: Path) -> tuple[int, int]:
    """Return when the entry was last used, in nanoseconds, and its size in bytes."""
    files = [path.lstat() for path in (entry, *entry.rglob("*"))]
    return max(each.st_mtime_ns for each in files), sum(each.st_size for each in files)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
