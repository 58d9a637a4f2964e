"""A copy-on-write view of the file system, in which a script may write whatever it likes.

The view is a **shadow** of the root folder. It starts as one symbolic link to that. A folder in it
is unfolded into a real one, with a link for each entry, when something within is to change, and a
file's link is replaced just before the file is written. So a script reads back what it wrote, and
no file of the user's changes. `diverting.py` sends the script's paths here.
"""

# The functions of pathlib would come back here.
# ruff: noqa: PTH100, PTH118, PTH120
import contextlib
import json
import os
import posixpath
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from io import FileIO
from types import SimpleNamespace

#: The functions as they are before any is diverted.
_os = SimpleNamespace(**vars(os))
_LISTING = "downloads.json"


def _mode(path: str, follows: bool = False) -> int:
    try:
        return int(_os.stat(path, follow_symlinks=follows).st_mode)
    except OSError:
        return 0


def _upwards(path: str) -> Iterator[str]:
    while path.strip("/"):
        yield path
        path = posixpath.dirname(path)


class Overlay:
    def __init__(self, free: Sequence[str], downloads: str) -> None:
        """Paths in the `free` folders stay as they are."""
        self.free, self.downloads = tuple(f"{each.rstrip('/')}/" for each in free), downloads
        self.root = ""
        #: The paths that the script has read, while that is wanted.
        self.read: set[str] | None = None

    def start(self, folder: str) -> None:
        """Drops all changes, and enters the shadow of this folder."""
        earlier, self.root = self.root, os.path.realpath(tempfile.mkdtemp()) + "/root"
        #: The paths whose shadows are real folders, and those that the script has changed.
        self.unfolded, self.changed = set[str](), set[str]()
        _os.symlink("/", self.root)
        with contextlib.suppress(FileNotFoundError), FileIO(f"{self.downloads}/{_LISTING}") as file:
            for number, path in enumerate(json.load(file)):
                if not _mode(shadow := self.entry(path)):
                    _os.symlink(f"{self.downloads}/{number}", shadow)
        _os.chdir(self.folder(folder))
        if earlier:
            shutil.rmtree(os.path.dirname(earlier), ignore_errors=True)

    def _plain(self, path: str) -> str:
        """Returns the absolute path that this one stands for."""
        path = os.path.abspath(path)
        return path.removeprefix(self.root) or "/"

    def _is_free(self, path: str) -> bool:
        return f"{path}/".startswith(self.free)

    def _unfold(self, path: str) -> None:
        for each in ["/", *reversed([*_upwards(path)])]:
            shadow = self.root + each.rstrip("/")
            if stat.S_ISLNK(_mode(shadow)) and stat.S_ISDIR(_mode(shadow, follows=True)):
                origin = os.path.join(os.path.dirname(shadow), _os.readlink(shadow))
                try:
                    names = _os.listdir(origin)
                except PermissionError:  # It can be passed through, but not listed.
                    names = path.removeprefix(each).strip("/").split("/")[:1]
                _os.unlink(shadow)
                _os.mkdir(shadow)
                for name in filter(None, names):
                    _os.symlink(os.path.join(origin, name), f"{shadow}/{name}")
                self.unfolded.add(each)

    def reading(self, given: str) -> str:
        if self.read is not None:
            self.read.add(self._plain(given))
        if not (self.changed and given.startswith("/")):
            return given  # The working folder lies in the shadow.
        path = self._plain(given)
        differs = path in self.unfolded or not self.changed.isdisjoint(_upwards(path))
        return self.root + path if differs else given

    def link(self, given: str) -> str:
        """For a function that does not follow links, and must not see those of the shadow."""
        with contextlib.suppress(OSError):
            if _os.readlink(found := self.reading(given)) == (path := self._plain(found)):
                return path
        return self.reading(given)

    def entry(self, given: str) -> str:
        """For making, moving or removing it."""
        if self._is_free(path := self._plain(given)):
            return path
        self._unfold(os.path.dirname(path))
        self.changed.add(path)
        return self.root + path

    def folder(self, given: str) -> str:
        """For working within it."""
        if self._is_free(path := self._plain(given)):
            return path
        self._unfold(path)
        return self.root + path

    def replacing(self, given: str) -> str:
        return self.changing(given, keeps_content=False)

    def changing(self, given: str, keeps_content: bool = True) -> str:
        shadow = self.entry(given)
        if not (shadow.startswith(self.root) and stat.S_ISLNK(_mode(shadow))):
            return shadow
        if stat.S_ISDIR(mode := _mode(shadow, follows=True)):
            return self.folder(given)
        if stat.S_ISREG(mode):
            with FileIO(shadow) as original:
                _os.unlink(shadow)
                with FileIO(shadow, "w") as copy:
                    shutil.copyfileobj(original, copy) if keeps_content else None
        elif not mode:  # It is a link to nothing, through which a file would be made elsewhere.
            _os.unlink(shadow)
        return shadow

    def tree(self, given: str) -> str:
        """For removing a folder with all that it holds. Only their links go."""
        self.entry(given)
        return self.folder(given)

    def keep_downloads(self, made: set[str], read: set[str]) -> None:
        """Saves for later runs each outermost new path of which the script has read a part."""
        new = {path for path in made if not _mode(path) and _mode(self.root + path)}
        used = {outer for path in read for outer in _upwards(path)}
        kept = [path for path in new & used if new.isdisjoint(_upwards(os.path.dirname(path)))]
        for number, path in enumerate(kept):
            shutil.move(self.root + path, f"{self.downloads}/{number}")
        with FileIO(f"{self.downloads}/{_LISTING}", "w") as file:
            file.write(json.dumps(kept).encode())
