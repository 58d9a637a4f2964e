"""Saves named arrays for a model that computes its own loss. None of them need be a label."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from suite.contract import Dataset, Task
from suite.contract.dataset import Scaling

OWN_LOSS = "own_loss"


def kind_of(x: np.ndarray) -> str:
    if x.ndim < 3 and x.dtype.kind in "iu":
        return "tokens"
    return {4: "images", 3: "sequence"}.get(x.ndim, "table")


def save_as_they_are(
    folder: Path, name: str, splits: Mapping[str, Mapping[str, np.ndarray]], task: str = OWN_LOSS
) -> Dataset:
    """Each split has its arrays by name, with `x` first and any channels of `x` last."""
    digest, x = hashlib.sha256(), splits["train"]["x"]
    for split, arrays in splits.items():
        for key, array in arrays.items():
            dtype = {"b": "bool", "f": "float32"}.get(array.dtype.kind, "int64")
            whole = np.ascontiguousarray(array, dtype)
            np.save(folder / f"{key}_{split}.npy", whole)
            digest.update(key.encode() + whole.tobytes())
    ids = [own["x"].max() for own in splits.values() if kind_of(x) == "tokens"]
    return Dataset(
        folder,
        name,
        digest.hexdigest(),
        len(x),
        len(splits["test"]["x"]) if "test" in splits else 0,
        x.shape[1:],
        "float32" if x.dtype.kind == "f" else "int64",
        (),
        Scaling(1.0, (0.0,), (1.0,)),
        Task(task, 0, model_gives_loss=True),
        kind_of(x),
        vocabulary=1 + int(max(ids, default=-1)),
        input_names=tuple(splits["train"]),
        target_names=(),
        aliases=(("raw", "x"),),
    )
