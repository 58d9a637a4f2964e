"""HDF5 files. Nothing that points to another file is followed."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from suite.data.raw import Rows, refuse_oversized, scratch_file
from suite.errors import BadInput

_SLAB_BYTES = 1 << 26


@contextlib.contextmanager
def _damage(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, SystemError) as error:
        # An error while h5py visits the groups comes out as the cause of a SystemError.
        cause = error.__cause__ or error
        raise BadInput(
            f"{path} is damaged or cut off, or needs a filter that h5py lacks ({cause}). Download "
            "it again, or save it with gzip compression."
        ) from None


def hdf5_arrays(path: Path, scratch: Path) -> dict[str, Callable[[], Rows]]:
    """By their paths in the file. Links are listed too, so that a message can name them."""
    names: list[str] = []

    def visit(name: str, link: object) -> None:
        if not isinstance(link, h5py.HardLink) or isinstance(file[name], h5py.Dataset):
            names.append(name)

    with _damage(path), h5py.File(path, "r", locking=False) as file:
        file.visititems_links(visit)  # It descends through hard links only.
    # MATLAB keeps the contents of cell arrays under "#refs#".
    return {name: partial(_rows, path, name, scratch) for name in names if name[0] != "#"}


def _rows(path: Path, name: str, scratch: Path) -> Rows:
    origin = f"{path} ({name})"
    with _damage(path):
        file = h5py.File(path, "r", locking=False)
    with file:
        with _damage(path):
            array = _checked(file, name, origin)
            if h5py.check_string_dtype(array.dtype):
                return Rows.of(np.asarray(array.asstr("utf-8", "replace")[()], object))
        # Whole chunks at a time, so that each is decompressed once.
        step = max(1, _SLAB_BYTES // (array.nbytes // len(array)))
        if array.chunks and array.chunks[0] <= step:
            step -= step % array.chunks[0]
        with scratch_file(scratch) as copy:
            for first in range(0, len(array), step):
                with _damage(path):
                    slab = array[first : first + step]
                copy.write(slab.data)
        return Rows.in_file(Path(copy.name), np.dtype(array.dtype.str), array.shape)


def _checked(file: h5py.File, name: str, origin: str) -> h5py.Dataset:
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
    if array.id.get_space_status() != h5py.h5d.SPACE_STATUS_ALLOCATED and not _all_chunks(array):
        raise BadInput(f"{origin} was not written to its end. Export it again.")
    return array


def _all_chunks(array: h5py.Dataset) -> bool:
    if not array.chunks:
        return False
    counts = (-(-side // chunk) for side, chunk in zip(array.shape, array.chunks, strict=True))
    return bool(array.id.get_num_chunks() >= math.prod(counts))
