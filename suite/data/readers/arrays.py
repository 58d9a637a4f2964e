"""Makes splits of named arrays, whatever holds them."""

from collections.abc import Callable, Collection

import numpy as np

from suite.contract.dataset import INPUTS
from suite.contract.task import TASKS
from suite.data.raw import Raw, Rows, Split
from suite.data.readers.array_names import class_names_key, find_pairs
from suite.data.readers.names import HELD_OUT, left_out
from suite.errors import BadInput

_CHUNK_BYTES = 1 << 24


def read_arrays(
    origin: str, keys: Collection[str], rows: Callable[[str], Rows], label: str | None = None
) -> Raw:
    """`rows` is asked only for the arrays that are used. `label` names the labels' array."""
    pairs, notices = find_pairs(origin, keys, label), []
    used: set[str | None] = set()

    def split(name: str) -> Split | None:
        if name not in pairs:
            return None
        x_key, y_key = pairs[name]
        used.update((x_key, y_key))
        if y_key is None:
            notices.append(f"{x_key} has no labels, so it is not used.")
            return None
        x, y = rows(x_key), rows(y_key)
        if len(y.shape) == 2 and len(y) == 1 < len(x) == y.shape[1]:
            y = Rows.of(_whole(y)[0])
        targets = y if len(y.shape) > 2 or not y.shape else _whole(y)
        return Split(f"{origin} ({x_key}, {y_key})", x, targets)

    def texts(key: str | None) -> list[str]:
        try:
            values = rows(key) if key else None
        except BadInput:
            return []  # The data can do without it, and it is named as left out.
        return list(map(_text, _whole(values).ravel())) if values and values.shape else []

    def stated(key: str, choices: Collection[str]) -> str | None:
        found = texts(key) if key in keys else []
        if len(found) != 1 or found[0] not in choices:
            return None
        used.add(key)
        return found[0]

    train = split("train")
    assert train is not None
    raw = Raw(train, next(filter(None, map(split, HELD_OUT)), None), notices)
    raw.task, raw.inputs = stated("task", TASKS), stated("inputs", INPUTS)
    if names := texts(key := class_names_key(keys)):
        raw.class_names = names
        used.add(key)
    notices += left_out([key for key in keys if key not in used])
    return raw


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _whole(rows: Rows) -> np.ndarray:
    """Text becomes objects, because an array of strings gives each the room of the longest."""
    if rows.dtype.kind not in "SU":
        return np.asarray(rows.take(np.arange(len(rows))))
    step = max(1, _CHUNK_BYTES // max(1, rows.dtype.itemsize))
    pieces = np.array_split(np.arange(len(rows)), len(rows) // step + 1)
    return np.concatenate([np.asarray(rows.take(piece)).astype(object) for piece in pieces])
