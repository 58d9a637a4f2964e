"""MATLAB's .mat files, whose samples tend to lie along the last axis."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from suite.data.raw import Rows
from suite.data.readers.hdf5 import hdf5_arrays
from suite.errors import BadInput

Variables = dict[str, Callable[[], np.ndarray]]


def mat_variables(path: Path, start: bytes, scratch: Path) -> Variables:
    """With the axes in MATLAB's order. A structure's fields are named like paths."""
    if start.startswith(b"MATLAB 7.3"):
        return {key: partial(_reversed, rows) for key, rows in hdf5_arrays(path, scratch).items()}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # SciPy only warns of a variable that it cannot read.
            content = scipy.io.loadmat(path, appendmat=False, simplify_cells=True)
    except Exception as error:  # SciPy's parser raises a dozen kinds.
        raise BadInput(
            f"{path} is damaged or cut off ({error}). Download or copy it again."
        ) from None
    return {key: partial(_array, f"{path} ({key})", value) for key, value in _fields(content)}


def _reversed(rows: Callable[[], Rows]) -> np.ndarray:
    everything: Any = slice(None)  # Unlike row numbers, it leaves the values on the disk.
    return np.squeeze(rows().take(everything).T)


def _fields(structure: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in structure.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}/")
        elif not name.startswith("__"):
            yield prefix + name, value


def _array(origin: str, value: Any) -> np.ndarray:
    if isinstance(value, str):
        value = np.array([value])
    if isinstance(value, np.ndarray) and value.size:
        if value.dtype.kind in "buif":
            return value
        if all(isinstance(each, str) for each in value.flat):
            # The rows of a matrix of characters are padded with spaces.
            return np.array([each.rstrip() for each in value.flat], object)
    kind = "a sparse matrix" if scipy.sparse.issparse(value) else "no array of numbers or texts"
    raise BadInput(f"{origin} is {kind}. Save it as a full array, with one entry for each sample.")


def samples_first(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """The samples lie along the end axis that is as long as one of the labels'.

    The flag says that the other end would have fitted too.
    """
    ends = (-1, 0) if x.ndim > 2 else (0, -1)
    fits = [(a, b) for a in ends for b in (a, -1 - a) if x.shape[a] == y.shape[b]]
    if not fits:
        return x, y, False  # They are refused for their differing lengths.
    (a, b), doubt = fits[0], len({a % x.ndim for a, _ in fits}) > 1
    return np.moveaxis(x, a, 0), np.moveaxis(y, b, 0), doubt
