"""Reads files of arrays: NumPy's, HDF5 and MATLAB's.

Nothing is unpickled, and nothing that points to another file is followed.
"""

from __future__ import annotations

import contextlib
import errno
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import tokenize
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy

from suite.data.raw import Reading, Rows, refuse_oversized, refuse_too_large
from suite.data.readers import archives
from suite.data.readers.archives import damage_of, head, is_zip, open_zip
from suite.data.readers.arrays import Arrays, read_arrays
from suite.data.table import Part
from suite.errors import BadInput

if TYPE_CHECKING:
    import h5py  # It is slow to load, so only the functions that read HDF5 import it.

_NPY, _HDF5 = b"\x93NUMPY", b"\x89HDF\r\n\x1a\n"
_SLAB_BYTES = 1 << 26


def holds_arrays(path: Path, start: bytes) -> bool:
    if is_zip(start):
        with open_zip(path) as archive:
            arrays = [name.endswith(".npy") and "/" not in name for name in archive.namelist()]
        return any(arrays) and (all(arrays) or path.suffix.lower() != ".zip")
    # An HDF5 file may begin with a block of its writer's own.
    named = path.suffix.lower() in (".h5", ".hdf5")
    return named or start.startswith((_NPY, _HDF5)) or _is_matlab(start)


def _is_matlab(start: bytes) -> bool:
    return start.startswith(b"MATLAB ") and start[126:128] in (b"IM", b"MI")


def read_array_files(paths: Sequence[Path], reading: Reading) -> list[Part]:
    """With several files, an array's name begins with that of its file."""
    origin, arrays = Path(os.path.commonpath(paths)), {}
    for path in paths:
        stem = path.stem if path == origin else path.relative_to(origin).with_suffix("").as_posix()
        for key, load in _arrays(path, reading).items():
            arrays["/".join(filter(None, (stem if len(paths) > 1 or not key else "", key)))] = load
    if not _is_matlab(head(paths[0])):
        return read_arrays(str(origin), arrays, reading)

    def oriented(key: str, x: Rows, y: Rows) -> tuple[Rows, Rows]:
        """In MATLAB, the samples lie along the end axis that is as long as one of the labels'."""
        ends = (-1, 0) if len(x.shape) > 2 else (0, -1)
        fits = [(a, b) for a in ends for b in (a, -1 - a) if x.shape[a] == y.shape[b]] or [(0, 0)]
        if len({a % len(x.shape) for a, _ in fits}) > 1:
            reading.note(
                f"The {'last' if ends[0] else 'first'} axis of {key} is taken to count the samples."
            )
        samples, labels = map(np.moveaxis, map(_mapped, (x, y)), fits[0], (0, 0))
        if (
            re.match(r"(train|test)_32x32\.mat", paths[-1].name)
            and np.isin(labels, range(1, 11)).all()
        ):
            reading.note("SVHN labels the digit 0 as 10. It is read as 0.")
            labels = labels % 10
        return Rows.of(samples), Rows.of(labels)

    return read_arrays(str(origin), arrays, reading, oriented)


def _mapped(rows: Rows) -> np.ndarray:
    everything: Any = slice(None)  # Unlike row numbers, it leaves the values on the disk.
    return rows.take(everything)


def _arrays(path: Path, reading: Reading) -> Arrays:
    archives.refuse_web_page(path, start := head(path))
    if is_zip(start):
        with open_zip(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
        return {name[:-4]: partial(_npy, path, name, reading) for name in names}
    if start.startswith(_NPY):
        return {"": partial(_npy, path, "", reading)}
    if not holds_arrays(path, start):
        raise BadInput(
            f"{path} is damaged, or is no NumPy, HDF5 or MATLAB file of version 5 or later. "
            "Download or save it again."
        )
    if _is_matlab(start) and not start.startswith(b"MATLAB 7.3"):
        return _older_matlab(path, reading)
    import h5py

    links: list[str] = []  # Those that are not followed are listed too, for a message to name.

    def visit(name: str, link: object) -> None:
        if not isinstance(link, h5py.HardLink) or isinstance(file[name], h5py.Dataset):
            links.append(name)

    with _hdf5_damage(path), h5py.File(path, "r", locking=False) as file:
        file.visititems_links(visit)  # It descends through hard links only.
    # MATLAB keeps the contents of cell arrays under "#refs#".
    return {n: partial(_hdf5, path, n, _is_matlab(start), reading) for n in links if n[0] != "#"}


def _npy(path: Path, member: str, reading: Reading) -> Rows:
    origin = f"{path} ({member[:-4]})" if member else str(path)
    with damage_of(path), contextlib.ExitStack() as stack:
        opened: Any = stack.enter_context(open_zip(path) if member else archives.unpacked(path))
        try:
            stream: IO[bytes] = opened.open(member) if member else opened
            old = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, fortran, dtype = read(stream)
        except (OSError, ValueError, RuntimeError, SyntaxError, tokenize.TokenError) as error:
            raise BadInput(f"{origin} is damaged ({error}). Save it again.") from None
        if dtype.hasobject:
            raise BadInput(
                f"{origin} holds pickled objects, which could run code. Save it as an array of "
                "numbers or strings, with astype(str) for text labels."
            )
        return archives.copy_array(stream, origin, dtype, shape, reading, "F" if fortran else "C")


@contextlib.contextmanager
def _hdf5_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, SystemError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        # An error while h5py visits the groups comes out as the cause of a SystemError.
        cause = error.__cause__ or error
        raise BadInput(
            f"{path} is damaged or cut off, or needs a filter that h5py lacks ({cause}). Download "
            "it again, or save it with gzip compression."
        ) from None


def _hdf5(path: Path, name: str, matlab: bool, reading: Reading) -> Rows:
    import h5py

    with _hdf5_damage(path), h5py.File(path, "r", locking=False) as file:
        array = _checked(file, name, f"{path} ({name})")
        refuse_too_large(f"{path} ({name})", array.nbytes, reading.room())
        if h5py.check_string_dtype(array.dtype):
            return Rows.of(np.asarray(array.asstr("utf-8", "replace")[()], object))
        if matlab and array.attrs.get("MATLAB_class") in (b"char", "char"):
            texts = (row.astype("<u2").tobytes().decode("utf-16-le") for row in array[()].T)
            return Rows.of(np.array([text.rstrip() for text in texts], object))
        # Whole chunks at a time, so that each is decompressed once.
        step = max(1, _SLAB_BYTES // (array.nbytes // len(array)))
        if array.chunks and array.chunks[0] <= step:
            step -= step % array.chunks[0]
        rows = reading.stack(array[first : first + step] for first in range(0, len(array), step))
    return Rows.of(np.atleast_1d(np.squeeze(_mapped(rows).T))) if matlab else rows


def _checked(file: h5py.File, name: str, origin: str) -> h5py.Dataset:
    import h5py

    linked = not isinstance(file.get(name, getlink=True), h5py.HardLink)
    if linked or (array := file[name]).external or array.is_virtual:
        raise BadInput(
            f"{origin} is a link or is stored in other files, which are not followed. Save a copy "
            "that holds the values themselves."
        )
    if not array.shape or not array.size:
        raise BadInput(f"{origin} holds no samples (its shape is {array.shape}). Export it again.")
    if array.dtype.kind not in "buif" and not h5py.check_string_dtype(array.dtype):
        raise BadInput(
            f"{origin} holds records, references or rows of differing lengths. Save it as an "
            "array of numbers or strings."
        )
    refuse_oversized(origin, math.prod(sorted(array.shape[1:])[-2:]))
    # HDF5 makes up zeros for what was never written, so a tiny file can claim any size.
    if array.chunks:
        counts = (-(-side // chunk) for side, chunk in zip(array.shape, array.chunks, strict=True))
        written = array.id.get_num_chunks() >= math.prod(counts)
    else:
        written = array.id.get_space_status() == h5py.h5d.SPACE_STATUS_ALLOCATED
    if not written:
        raise BadInput(f"{origin} was not written to its end. Export it again.")
    return array


def _older_matlab(path: Path, reading: Reading) -> dict[str, Callable[[], Rows]]:
    """A structure's fields are named like paths."""
    folder, script = (
        tempfile.mkdtemp(dir=reading.scratch),
        Path(__file__).with_name("mat_to_npy.py"),
    )
    child = subprocess.run([sys.executable, "-P", script, path, folder], capture_output=True)
    if child.returncode:
        cause = child.stdout.decode().strip()[:200] or "SciPy crashed or ran out of memory"
        raise BadInput(f"{path} is damaged or cut off ({cause}). Download or copy it again.")

    def load(number: int, key: str) -> Rows:
        if not (saved := Path(folder, f"{number}.npy")).exists():
            raise BadInput(
                f"{path} ({key}) is sparse, or is no array of numbers or texts. Save it as a full "
                "array, with one entry for each sample."
            )
        return Rows.of(np.load(saved, mmap_mode="r"))

    return {key: partial(load, number, key) for number, key in enumerate(json.loads(child.stdout))}
