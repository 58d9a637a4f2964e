"""A script, because some damaged files crash SciPy's parser: `mat_to_npy.py FILE FOLDER`.

It prints the variables' names as JSON, and saves each under its place among them, as in 0.npy, if
it holds numbers or texts. If it fails, standard output carries the cause.
"""

import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io


def fields(structure: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in structure.items():
        if isinstance(value, dict):
            yield from fields(value, f"{prefix}{name}/")
        elif not name.startswith("__"):
            yield prefix + name, value


def convert(path: str, folder: str) -> list[str]:
    # SciPy only warns of a variable that it cannot read, or that is there twice.
    warnings.filterwarnings("error", "Unreadable variable|Duplicate variable")
    variables = dict(fields(scipy.io.loadmat(path, appendmat=False, simplify_cells=True)))
    for number, value in enumerate(variables.values()):
        if not isinstance(value, np.ndarray) or not value.size:
            continue
        if value.dtype.kind in "buif":
            np.save(Path(folder, f"{number}.npy"), value)
        elif all(isinstance(each, str) for each in value.flat):
            # The rows of a matrix of characters are padded with spaces.
            np.save(Path(folder, f"{number}.npy"), [each.rstrip() for each in value.flat])
    return list(variables)


if __name__ == "__main__":
    try:
        print(json.dumps(convert(*sys.argv[1:])))
    except (Exception, KeyboardInterrupt) as error:
        print(ascii(error))
        sys.exit(1)
