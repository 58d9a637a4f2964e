"""MATLAB's .mat files, whose samples tend to lie along the last axis."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from suite.data.raw import Rows
from suite.data.readers.hdf5 import hdf5_arrays
from suite.errors import BadInput


def mat_variables(path: Path, start: bytes, scratch: Path) -> dict[str, Callable[[], np.ndarray]]:
    """With the axes in MATLAB's order. A structure's fields are named like paths."""
    if start.startswith(b"MATLAB 7.3"):
        return {key: partial(_reversed, rows) for key, rows in hdf5_arrays(path, scratch).items()}
    folder, script = Path(tempfile.mkdtemp(dir=scratch)), Path(__file__).with_name("mat_to_npy.py")
    child = subprocess.run([sys.executable, "-P", script, path, folder], capture_output=True)
    if child.returncode:
        cause = child.stdout.decode().strip()[:200] or "SciPy crashed or ran out of memory"
        raise BadInput(f"{path} is damaged or cut off ({cause}). Download or copy it again.")
    return {
        key: partial(_saved, folder / str(number), f"{path} ({key})")
        for number, key in enumerate(json.loads(child.stdout))
    }


def _reversed(rows: Callable[[], Rows]) -> np.ndarray:
    everything: Any = slice(None)  # Unlike row numbers, it leaves the values on the disk.
    return np.squeeze(rows().take(everything).T)


def _saved(stem: Path, origin: str) -> np.ndarray:
    if (numbers := stem.with_suffix(".npy")).exists():
        return np.load(numbers, mmap_mode="r")
    if (texts := stem.with_suffix(".json")).exists():
        return np.array(json.loads(texts.read_text()), object)
    raise BadInput(
        f"{origin} is sparse, or is no array of numbers or texts. Save it as a full array, with "
        "one entry for each sample."
    )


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
