"""NumPy archives with Keras' or MedMNIST's key names. Nothing is ever unpickled."""

import tokenize
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from suite.data.raw import Raw, Rows, Split, spool
from suite.data.readers.streams import reading
from suite.errors import BadInput

_KEYS = (("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("{}_x", "{}_y"))
_UNSPLIT = (("x", "y"), ("images", "labels"), ("data", "labels"), ("data", "target"))


def read_npz(path: Path, scratch: Path) -> Raw:
    with reading(path), zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if not keys:
            raise BadInput(
                f"{path} is a zip archive without arrays. Unpack it, and give the folder."
            )

        def rows(key: str) -> Rows:
            origin = f"{path} ({key})"
            try:
                stream = archive.open(f"{key}.npy")
                old = npy.read_magic(stream) == (1, 0)
                read = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
                shape, fortran, dtype = read(stream)
            except (OSError, ValueError, RuntimeError, SyntaxError, tokenize.TokenError) as error:
                raise BadInput(f"{origin} is damaged ({error}). Save it again.") from None
            if dtype.hasobject:
                raise BadInput(
                    f"{origin} holds pickled objects, which could run code. Save it as an array "
                    "of numbers or strings, with astype(str) for text labels."
                )
            return spool(stream, origin, dtype, shape, scratch, "F" if fortran else "C")

        return read_arrays(str(path), keys, rows)


def read_arrays(origin: str, keys: Collection[str], rows: Callable[[str], Rows]) -> Raw:
    """Find the splits among named arrays."""
    actual = {key.lower(): key for key in keys}

    def whole(key: str) -> np.ndarray:
        return np.concatenate(list(rows(actual[key]).chunks()))

    def pairs(split: str) -> list[tuple[str, str]]:
        return [(x.format(split), y.format(split)) for x, y in _KEYS]

    def first(candidates: list[tuple[str, str]]) -> Split | None:
        for x, y in candidates:
            if x in actual and y in actual:
                return Split(f"{origin} ({actual[x]}, {actual[y]})", rows(actual[x]), whole(y))
        return None

    train = first([*pairs("train"), *_UNSPLIT])
    if train is None:
        raise BadInput(
            f"{origin} has the keys {', '.join(keys)}. Name the arrays x_train and y_train, "
            "or train_images and train_labels."
        )
    held_out = [pair for split in ("test", "val", "valid") for pair in pairs(split)]
    raw = Raw(train, first(held_out))
    if raw.test is None:
        unlabelled = [actual[x] for x, _ in held_out if x in actual]
        raw.notices += [f"{key} has no labels, so it is not used." for key in unlabelled]
    if "classes" in actual:
        raw.class_names = whole("classes").astype(str).ravel().tolist()
    return raw
