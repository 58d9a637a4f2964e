"""Finds other lengths or image sizes that a model takes."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from suite.contract import Batch
from suite.models.inspect.port import Port

#: What is added to an image's height and width. Many models take only multiples of 32.
_GROWTH = ((32, 64), (33, 7), (96, 32))


def _resized(batch: Batch[np.ndarray], sizes: Mapping[int, int]) -> Batch[np.ndarray]:
    """Repeats or cuts `x` along these axes, and with it each input that has its sizes there."""
    x, end = batch.inputs["x"], max(sizes) + 1

    def resize(array: np.ndarray) -> np.ndarray:
        for axis, size in sizes.items() if array.shape[:end] == x.shape[:end] else ():
            array = array.take(np.arange(size), axis, mode="wrap")
        return array

    return batch.map(resize)


def other_shapes(port: Port, batch: Batch[np.ndarray]) -> list[Batch[np.ndarray]]:
    """Returns two batches of other shapes that the model takes, or none."""
    x, taken = batch.inputs["x"], list[Batch[Any]]()
    if x.ndim == 4:
        tried = [{1: x.shape[1] + a, 2: x.shape[2] + b} for a, b in _GROWTH]
    elif x.ndim == 3 or (x.ndim == 2 and x.dtype.kind == "i"):
        tried = [{1: x.shape[1] + n} for n in (-2, 5, -3, 8, 16) if x.shape[1] + n > 1]
    else:
        return []
    for sizes in tried:
        with contextlib.suppress(Exception), torch.no_grad():
            port.forward(port.to_tensors(other := _resized(batch, sizes)).x, training=False)
            taken.append(other)
        if len(taken) == 2:
            return taken
    return []
