"""Each task's loss in torch and in Keras. `Task.loss_and_gradient` has the reference's, in NumPy.

A worker has only one framework, so each function imports its own.
"""

from collections.abc import Callable
from typing import Any

from suite.contract import Task


def torch_loss(task: Task) -> Callable[[Any, Any], Any]:
    """A function of the outputs, as a torch model gives them, and the targets."""
    from torch.nn import functional

    from suite.frameworks.torch.tensors import channels_last

    if task.loss == "cross_entropy" and len(task.places) == 1:
        return lambda outputs, y: functional.cross_entropy(outputs.flatten(0, 1), y.flatten())
    if task.loss == "cross_entropy":
        return functional.cross_entropy
    elementwise: dict[str, Callable[..., Any]] = {
        "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
        "squared_error": functional.mse_loss,
    }
    loss = elementwise[task.loss]
    return lambda outputs, y: loss(channels_last(outputs).reshape(y.shape), y.float())


def keras_loss(task: Task) -> Any:
    from keras import losses

    return {
        "cross_entropy": losses.SparseCategoricalCrossentropy(from_logits=True),
        "binary_cross_entropy": losses.BinaryCrossentropy(from_logits=True),
        "squared_error": losses.MeanSquaredError(),
    }[task.loss]
