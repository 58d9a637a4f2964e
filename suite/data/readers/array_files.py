"""Reads one dataset from one or several files of arrays: NumPy's, HDF5 or MATLAB's."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from suite.data.raw import Flags, Raw, Rows
from suite.data.readers import npz
from suite.data.readers.archives import is_zip
from suite.data.readers.array_names import find_pairs
from suite.data.readers.arrays import read_arrays
from suite.data.readers.streams import head, refuse_web_page
from suite.errors import BadInput

T = TypeVar("T")
_HDF5, _MATLAB = b"\x89HDF\r\n\x1a\n", b"MATLAB "
_SVHN = re.compile(r"(train|test|extra)_32x32\.mat")


def holds_arrays(path: Path, start: bytes) -> bool:
    if is_zip(start):
        return npz.is_npz(path)
    # An HDF5 file may begin with a block of its writer's own.
    named = path.suffix.lower() in (".h5", ".hdf5")
    return named or start.startswith((npz.NPY, _HDF5)) or _is_matlab(start)


def _is_matlab(start: bytes) -> bool:
    return start.startswith(_MATLAB) and start[126:128] in (b"IM", b"MI")


def read_array_files(paths: Sequence[Path], flags: Flags, scratch: Path) -> Raw:
    origin = Path(os.path.commonpath(paths))
    starts = {path: head(path) for path in paths}
    for path, start in starts.items():
        refuse_web_page(path, start)

    def joined(each: Callable[[Path], dict[str, T]]) -> dict[str, T]:
        """With several files, a key begins with its file's name."""
        found = {}
        for path in paths:
            stem = path.stem if path == origin else path.relative_to(origin).with_suffix("")
            for key, value in each(path).items():
                prefix = Path(stem).as_posix() if len(paths) > 1 or not key else ""
                found["/".join(filter(None, (prefix, key)))] = value
        return found

    if not all(map(_is_matlab, starts.values())):
        arrays = joined(lambda path: _arrays(path, starts[path], scratch))
        return read_arrays(str(origin), arrays, lambda key: arrays[key](), flags.label)
    # h5py takes longer to import than most sources take to read.
    from suite.data.readers.matlab import mat_variables

    variables = joined(lambda path: mat_variables(path, starts[path], scratch))
    raw = _read_matlab(str(origin), variables, flags.label)
    return _as_svhn(raw) if all(_SVHN.fullmatch(path.name) for path in paths) else raw


def _arrays(path: Path, start: bytes, scratch: Path) -> dict[str, Callable[[], Rows]]:
    if is_zip(start):
        return npz.npz_arrays(path, scratch)
    if start.startswith(npz.NPY):
        return {"": partial(npz.npy_rows, path, scratch)}
    if not holds_arrays(path, start):
        raise BadInput(
            f"{path} is damaged, or is no NumPy, HDF5 or MATLAB file of version 5 or later. "
            "Download or save it again."
        )
    from suite.data.readers.hdf5 import hdf5_arrays

    return hdf5_arrays(path, scratch)


def _read_matlab(
    origin: str, variables: dict[str, Callable[[], np.ndarray]], label: str | None
) -> Raw:
    from suite.data.readers.matlab import samples_first

    partners = {x: y for x, y in find_pairs(origin, variables, label).values() if y}
    turned: dict[str, np.ndarray] = {}
    notices = []

    def rows(key: str) -> Rows:
        if y := partners.get(key):  # The samples are asked for before their labels.
            turned[key], turned[y], doubt = samples_first(variables[key](), variables[y]())
            end = "last" if turned[key].ndim > 2 else "first"
            notices.extend([f"The {end} axis of {key} is taken to count the samples."] * doubt)
        return Rows.of(turned[key] if key in turned else variables[key]())

    raw = read_arrays(origin, variables, rows, label)
    return replace(raw, notices=notices + raw.notices)


def _as_svhn(raw: Raw) -> Raw:
    splits = [split for split in (raw.train, raw.test) if split]
    if all(isinstance(s.y, np.ndarray) and np.isin(s.y, range(1, 11)).all() for s in splits):
        for split in splits:
            split.y = np.asarray(split.y) % 10
        raw.notices.append("SVHN labels the digit 0 as 10. It is read as 0.")
    return replace(raw, task="classification", inputs="images")
