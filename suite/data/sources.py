"""Recognises what `--data` points at, by content."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from suite.data import named
from suite.data.raw import Flags, Raw, entries
from suite.data.readers import cifar, folders, idx, npz
from suite.data.readers.pictures import SUFFIXES
from suite.data.readers.streams import head, refuse_web_page, split_named
from suite.data.synthetic import synthetic
from suite.errors import BadInput
from suite.storage import user_path

_TABLE_NAME = re.compile(r".*\.(csv|tsv|tab|parquet|pq)(\.gz)?", re.IGNORECASE)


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


def locate(source: str) -> Source:
    if noise := synthetic(source):
        return Source(noise.name, (), noise.read)
    path = user_path(source)
    if not path.exists() and (known := named.find(source)):
        found = _folder(named.fetch(known))
        return replace(found, name=known.title, class_names=known.classes)
    if not source or not path.exists():
        raise BadInput(
            f"{source or 'An empty path'} does not exist. Give --data a file, a folder or one of: "
            f"{', '.join(named.DATASETS)}, synthetic:HxWxC:CLASSES."
        )
    try:
        found = _folder(path) if path.is_dir() else _file(path)
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from None
    return replace(found, name=found.name or path.resolve().name)


def _file(path: Path) -> Source:
    start = head(path) if path.is_file() else b""
    refuse_web_page(path, start)
    if not start:
        raise BadInput(f"{path} is empty or is no regular file. Download or export it again.")
    if idx.is_idx(start):
        # "emnist-letters-train-images..." picks its own set from a folder of several.
        prefix = re.split("train|test|t10k", path.name)[0] if split_named(path.name) else ""
        return _idx([p for p in _idx_files(entries(path.parent)) if p.name.startswith(prefix)])
    if start.startswith(b"PK"):
        if path.suffix.lower() in (".xlsx", ".ods"):
            raise BadInput(f"{path} is a workbook. Save its sheet as CSV.")
        return Source("", [path], lambda flags, scratch: npz.read_npz(path, scratch))
    return _tables([path])


def _folder(folder: Path) -> Source:
    found = entries(folder)
    files = [path for path in found if path.is_file()]
    subfolders = [path for path in found if path.is_dir()]
    roots = [
        (known, folder / known.folder)
        for known in named.DATASETS.values()
        if known.folder and (folder / known.folder).is_dir()
    ]
    if len(roots) > 1:
        choices = " or ".join(str(path) for _, path in roots)
        raise BadInput(f"{folder} holds several datasets. Give --data one of them: {choices}")
    for known, path in roots:
        return replace(_folder(path), name=known.title, class_names=known.classes)
    if batches := cifar.batch_files(folder):
        return Source("", batches, lambda flags, scratch: cifar.read_cifar(batches))
    # Some archivers unpack each file into a folder of the same name.
    nested = [p for sub in subfolders if idx.named_like_idx(sub) for p in entries(sub)]
    if idx_files := _idx_files(files + nested):
        return _idx(idx_files)
    # A table beside class folders describes the images; it is not the data.
    if not any(_has_pictures(sub) for sub in subfolders):
        archives = [path for path in files if path.suffix.lower() == ".npz"]
        tables = [path for path in files if _TABLE_NAME.fullmatch(path.name)]
        if len(archives + tables) == 1:
            return _file(*archives, *tables)
        splits = [split_named(path.name) for path in tables]
        if splits.count("train") == 1 and splits.count("test") <= 1:
            ordered = [tables[splits.index(s)] for s in ("train", "test", "val") if s in splits]
            return _tables(ordered[:2])
        if archives or tables:
            names = ", ".join(path.name for path in (archives + tables)[:6])
            raise BadInput(f"{folder} holds several data files ({names}). Give --data one of them.")
    if len(subfolders) == 1 and not any(
        path.suffix.lower() in SUFFIXES for path in entries(subfolders[0])
    ):
        return _folder(subfolders[0])  # The folder that an archive was wrapped in.
    listing = folders.list_images(folder)
    listed = [path for path, _ in listing.train + listing.test] + listing.skipped
    return Source(
        "",
        listed,
        lambda flags, scratch: folders.read_folders(listing, flags),
        skipped=tuple(listing.skipped),
    )


def _has_pictures(folder: Path) -> bool:
    patterns = ("*", "*/*")
    return any(path.suffix.lower() in SUFFIXES for glob in patterns for path in folder.glob(glob))


def _idx_files(paths: list[Path]) -> list[Path]:
    def holds_idx(path: Path) -> bool:
        try:
            return idx.is_idx(head(path, 4))
        except BadInput:
            return False  # An unreadable file with another name is not part of the data.

    unfinished = (".part", ".crdownload", ".md5", ".sha256")
    files = [path for path in paths if path.is_file() and path.suffix not in unfinished]
    return [path for path in files if idx.named_like_idx(path) or holds_idx(path)]


def _idx(paths: list[Path]) -> Source:
    return Source("", paths, lambda flags, scratch: idx.read_idx(paths, scratch))


def _tables(paths: list[Path]) -> Source:
    def read(flags: Flags, scratch: Path) -> Raw:
        # pandas takes longer to import than most sources take to read.
        from suite.data.readers.table_files import read_table_files

        return read_table_files(paths[:1], paths[1:], flags, scratch)

    return Source("", paths, read)
