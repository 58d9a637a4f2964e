"""Batches as torch's tensors. A torch model takes images with their channels first."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from suite.contract import Batch

#: A `Batch.pair` of tensors.
Pair = tuple[Any, Any]


def to_tensors(
    batch: Batch[np.ndarray], channels_first: bool, device: str = "cpu"
) -> Batch[torch.Tensor]:
    """Makes a contiguous copy of each array on the device."""
    if channels_first and batch.inputs["x"].ndim == 4:
        batch = batch.updated({"x": batch.inputs["x"].transpose(0, 3, 1, 2)})
    return batch.map(lambda array: torch.from_numpy(array.copy(order="C")).to(device))


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    """Moves the channels of images to the end. Sequences are (N, steps, features) already."""
    return tensor.movedim(1, -1) if tensor.ndim == 4 else tensor


def call_model(model: Callable[..., Any], x: Any) -> Any:
    """Calls a model with a `Batch.x`. Several inputs become keyword arguments."""
    return model(**x) if isinstance(x, dict) else model(x)
