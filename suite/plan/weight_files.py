"""Keeps a model's own weights in the cache, from where each worker maps them."""

import hashlib
from dataclasses import replace

import numpy as np

from suite.cache import cache_entry, cache_folder
from suite.contract import CodeModel


def with_stored_weights(model: CodeModel) -> CodeModel:
    """Return the model with a file in place of each tensor's values."""
    arrays = [origin.array for origin in model.origins.values()]
    digest = hashlib.sha256(ascii([array.shape for array in arrays]).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    folder = cache_folder() / "weights" / digest.hexdigest()
    with cache_entry(folder) as partial:
        for number, array in enumerate(arrays if partial else ()):
            np.save(f"{partial}/{number}.npy", array)
    origins = {
        name: replace(origin, values=folder / f"{number}.npy")
        for number, (name, origin) in enumerate(model.origins.items())
    }
    return replace(model, origins=origins)
