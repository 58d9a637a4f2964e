"""Data that has been recognised and is yet to be read."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from suite.data.raw import Flags, Raw


@dataclass(frozen=True)
class Source:
    name: str
    #: The files that `read` depends on.
    files: Sequence[Path]
    #: Takes the flags and a scratch folder.
    read: Callable[[Flags, Path], Raw]
    class_names: Sequence[str] = ()
    #: Those of `files` that are only named in a notice.
    skipped: Sequence[Path] = ()

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for path in self.files:
            status = path.stat() if path.exists() else path.lstat()
            facts = str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns
            digest.update(ascii(facts).encode())
        return digest.hexdigest()

    def changed(self, change: Callable[[Raw], Raw]) -> Source:
        return replace(self, read=lambda flags, scratch: change(self.read(flags, scratch)))

    def noting(self, notices: list[str], about: Sequence[Path] = ()) -> Source:
        """`about` are the further files that the notices name."""
        known = set(self.files)
        about = [path for path in about if path not in known]
        noted = self.changed(lambda raw: replace(raw, notices=raw.notices + notices))
        return replace(noted, files=[*self.files, *about], skipped=[*self.skipped, *about])
