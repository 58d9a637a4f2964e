"""Prepares a source once, and keeps the result in the user's cache folder."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import TypeAdapter

from suite import hub
from suite.cache import cache_entry, cache_folder
from suite.contract.dataset import Dataset
from suite.data.built_in import synthetic
from suite.data.convert import Prepared, convert
from suite.data.images import read_header
from suite.data.raw import Flags, Reading
from suite.data.readers.objects import read_object
from suite.data.scaling import parse_normalize
from suite.data.sources import locate
from suite.data.table import Part
from suite.data.tokens import tokenizer_folder
from suite.errors import BadInput
from suite.storage import write_text, writing

#: Raise it when the same source and flags would give other files.
_VERSION = 6
_DESCRIPTION = TypeAdapter(Prepared)


def prepare(source: Any, flags: Flags) -> Prepared:
    """`source` is a name, a path, or one of the Python objects that `read_object` takes."""
    parse_normalize(flags.normalize)
    if flags.samples is None and not synthetic(source):
        flags = replace(flags, seed=0)  # The seed only picks the subset.
    root = cache_folder() / "prepared"
    if not isinstance(source, str | os.PathLike):
        return _prepare_object(source, flags, root)
    found = locate(os.fspath(source), flags.encoding)
    place = [str(path.absolute()) for path in found.files[:1]]
    if tokenizer := tokenizer_folder(flags):
        found = replace(found, skipped=[*found.skipped, *hub.settings_files(tokenizer)])
    request = hashlib.sha256(ascii((_VERSION, found.name, place, flags)).encode()).hexdigest()[:16]
    folder = root / f"{request}-{found.fingerprint()[:16]}"
    _drop_if_changed(folder)
    with cache_entry(folder) as partial:
        if partial:
            _fill(partial, found.read, found.name, flags)
            _seal(partial)
    prepared = _DESCRIPTION.validate_python(json.loads((folder / "dataset.json").read_text()))
    return replace(prepared, dataset=replace(prepared.dataset, folder=folder))


def _prepare_object(source: Any, flags: Flags, root: Path) -> Prepared:
    """An object has no files to fingerprint, so its entry is named by what was prepared."""
    with writing(root):
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root, suffix=".partial") as work:
            name = "arrays" if isinstance(source, tuple | list | dict) else type(source).__name__
            made = _fill(Path(work), lambda own: read_object(source, own), name, flags)
            data = made.dataset
            key = ascii(
                (_VERSION, data.sha256, data.scaling, data.raw_type, data.task, data.input_names)
            )
            folder = root / f"object-{hashlib.sha256(key.encode()).hexdigest()[:32]}"
            _drop_if_changed(folder)
            with cache_entry(folder) as partial:
                if partial:
                    for path in list(Path(work).iterdir()):
                        path.rename(partial / path.name)
                    _seal(partial)
    return replace(made, dataset=replace(made.dataset, folder=folder))


def _fill(folder: Path, read: Callable[[Reading], list[Part]], name: str, flags: Flags) -> Prepared:
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
        reading = Reading(flags, Path(scratch))
        try:
            prepared = convert(read(reading), name, reading, folder)
        except BadInput as error:
            raise reading.refusal(str(error)) from None
    description = json.dumps(_DESCRIPTION.dump_python(prepared), default=str)
    (folder / "dataset.json").write_text(description)
    return prepared


def _stamps(folder: Path) -> str:
    """Any write changes them, and they are quick to read however large the arrays are."""
    files = sorted([folder / "dataset.json", *folder.glob("*.npy")])
    stats = ((path.name, path.stat()) for path in files)
    return ascii([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats])


def _seal(folder: Path) -> None:
    (folder / "stamps").write_text(_stamps(folder))


def _drop_if_changed(folder: Path) -> None:
    """By something else, such as a disk cleaner or a script that opened an array for writing."""
    if folder.exists():
        with contextlib.suppress(OSError, ValueError):
            if (folder / "stamps").read_text() == _stamps(folder):
                return
        shutil.rmtree(folder, ignore_errors=True)


def has_own_files(data: Dataset) -> bool:
    return (data.folder / "sources.json").exists()


def provide_files(data: Dataset) -> bool:
    """Give the `files` pipelines a file for each sample. True if they are the user's own."""
    listing, sources, copies = (data.folder / n for n in ("files.json", "sources.json", "png"))
    if not listing.exists() and sources.exists():
        paths = json.loads(sources.read_text())
        write_text(listing, json.dumps([(path, read_header(Path(path)).plain) for path in paths]))
    if not listing.exists():
        names = [f"{row // 1000}/{row}.png" for row in range(data.samples)]
        with cache_entry(copies) as partial:
            if partial:
                _write_pictures(data, [partial / name for name in names])
        write_text(listing, json.dumps([(f"png/{name}", True) for name in names]))
    return not copies.exists()


def _write_pictures(data: Dataset, paths: list[Path]) -> None:
    for row, path in enumerate(paths):
        if not path.parent.exists():
            path.parent.mkdir()
            images = data.array("raw_train")  # A new map for each folder bounds the memory.
        Image.fromarray(images[row, ..., 0] if data.shape[2] == 1 else images[row]).save(path)
