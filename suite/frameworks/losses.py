"""Each task's loss in torch and in Keras. `Task.loss_and_gradient` has the reference's, in NumPy.

A worker has only one framework, so each function imports its own.
"""

from collections.abc import Callable
from typing import Any

from suite.contract.task import IGNORED, Task


def torch_loss(task: Task) -> Callable[[Any, Any], Any]:
    """A function of the outputs, as a torch model gives them, and the targets."""
    from torch.nn import functional

    from suite.frameworks.torch.tensors import channels_last

    def loss(outputs: Any, y: Any, reduction: str = "mean") -> Any:
        if task.loss == "cross_entropy":
            if len(task.places) == 1:
                outputs, y = outputs.flatten(0, 1), y.flatten()
            return functional.cross_entropy(outputs, y, ignore_index=IGNORED, reduction=reduction)
        outputs = channels_last(outputs).reshape(y.shape)
        if task.loss == "squared_error":
            return functional.mse_loss(outputs, y.float())
        weight = (y != IGNORED).float() if task.ignores else None
        return functional.binary_cross_entropy_with_logits(
            outputs, y.float(), weight, reduction=reduction
        )

    if task.ignores:  # torch's own mean is NaN for a batch in which every target is ignored.
        return lambda outputs, y: loss(outputs, y, "sum") / (y != IGNORED).sum().clamp(min=1)
    return loss


def keras_loss(task: Task, replicas: int = 1) -> Any:
    """`replicas` is their number if the loss is given all their shares of a batch at once."""
    from keras import losses, ops

    plain = {
        "cross_entropy": losses.SparseCategoricalCrossentropy(from_logits=True),
        "binary_cross_entropy": losses.BinaryCrossentropy(from_logits=True),
        "squared_error": losses.MeanSquaredError(),
    }[task.loss]

    class Masked(losses.Loss):
        """Keras' own `ignore_class` has no binary form, and knows nothing of replicas."""

        def __call__(self, y: Any, outputs: Any, sample_weight: Any = None) -> Any:
            # The new tensor has no Keras mask, such as an Embedding's, to weigh the loss again.
            return super().__call__(y, ops.multiply(outputs, 1), sample_weight)

        def call(self, y: Any, outputs: Any) -> Any:
            width = outputs.shape[-1] if task.outputs > 1 else 1
            counted = ops.cast(ops.not_equal(y, IGNORED), outputs.dtype)
            y = ops.reshape(y * counted, (-1, 1))
            each = plain.call(y, ops.reshape(outputs, (-1, width)))
            each, counted = (ops.reshape(own, (replicas, -1)) for own in (each, counted))
            return ops.sum(each * counted, 1) / ops.maximum(ops.sum(counted, 1), 1)

    return Masked() if task.ignores else plain
