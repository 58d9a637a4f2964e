"""Tells the user's own files from those of Python, of libraries and their caches, and from ours."""

import linecache
import os
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path

from suite.contract.registry import BUILT_IN
from suite.errors import USER_FOLDERS

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_OURS = {Path(__file__).parents[3] / name for name in ("suite", *BUILT_IN)}


def is_packaged(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def is_installed(path: Path) -> bool:
    return is_packaged(path) or _STANDARD_LIBRARY in path.parents


def is_ours(path: Path) -> bool:
    return not _OURS.isdisjoint(path.parents)


def is_users_code(file: str) -> bool:
    return not (file.startswith("<frozen") or is_installed(Path(file)) or is_ours(Path(file)))


def users_line(places: Iterable[tuple[str, int]]) -> str:
    """Quotes the last of these places that is in the user's own code."""
    for file, number in reversed([*places]):
        if is_users_code(file):
            text = linecache.getline(file, number).strip()
            return f" ({Path(file).name}, line {number}{f': {text}' if text else ''})"
    return ""


def is_temporary(path: Path) -> bool:
    return _is_inside(path, [Path(tempfile.gettempdir())])


def is_cached(path: Path) -> bool:
    """Whether the path is where libraries keep their downloads and settings."""
    home = Path.home().resolve()
    folders = [
        folder
        for folder in path.parents
        if "cache" in folder.name.lower()
        or (folder.parent == home and folder.name.startswith((".", "AppData")))
    ]
    folders += [
        Path(value)
        for name, value in os.environ.items()
        if value and (name.endswith("_HOME") or "CACHE" in name)
    ]
    return is_installed(path) or _is_inside(path, folders)


def _is_inside(path: Path, folders: Iterable[Path]) -> bool:
    """A folder that holds the user's own work does not count, whatever it is called."""
    work = [folder.resolve() for folder in (Path.cwd(), *USER_FOLDERS)]
    return any(
        path.is_relative_to(folder) and not any(own.is_relative_to(folder) for own in work)
        for folder in map(Path.resolve, folders)
    )
