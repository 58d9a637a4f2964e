"""Each task's loss, for outputs as a torch model gives them."""

from collections.abc import Callable

import torch
from torch.nn import functional

from suite.contract import Task


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    """Only images have their channels first. Sequences are (N, steps, features) everywhere."""
    return tensor.movedim(1, -1) if tensor.ndim == 4 else tensor


def loss_function(task: Task) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    if task.loss == "cross_entropy" and len(task.places) == 1:
        return lambda outputs, y: functional.cross_entropy(outputs.flatten(0, 1), y.flatten())
    if task.loss == "cross_entropy":
        return functional.cross_entropy
    loss: Callable[..., torch.Tensor] = functional.binary_cross_entropy_with_logits
    if task.loss == "squared_error":
        loss = functional.mse_loss
    return lambda outputs, y: loss(channels_last(outputs).reshape(y.shape), y.float())
