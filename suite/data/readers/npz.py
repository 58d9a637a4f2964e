"""NumPy's .npy files and .npz archives. Nothing is ever unpickled."""

import tokenize
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from suite.data.raw import Rows, spool
from suite.data.readers.archives import open_zip
from suite.data.readers.streams import reading, unpacked
from suite.errors import BadInput

NPY = b"\x93NUMPY"


def is_npz(path: Path) -> bool:
    """As opposed to any other zip archive."""
    with open_zip(path) as archive:
        arrays = [name.endswith(".npy") and "/" not in name for name in archive.namelist()]
    return any(arrays) and (all(arrays) or path.suffix.lower() != ".zip")


def npz_arrays(path: Path, scratch: Path) -> dict[str, Callable[[], Rows]]:
    def rows(name: str) -> Rows:
        origin = f"{path} ({name.removesuffix('.npy')})"
        with reading(path), open_zip(path) as archive:
            return _rows(partial(archive.open, name), origin, scratch)

    with open_zip(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): partial(rows, name) for name in names}


def npy_rows(path: Path, scratch: Path) -> Rows:
    with unpacked(path) as stream:
        return _rows(lambda: stream, str(path), scratch)


def _rows(opened: Callable[[], IO[bytes]], origin: str, scratch: Path) -> Rows:
    try:
        stream = opened()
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
    return spool(stream, origin, dtype, shape, scratch, "F" if fortran else "C")
