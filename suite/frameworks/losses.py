"""Each task's loss in torch and in Keras. `Task.loss_and_gradient` has the reference's, in NumPy.

A worker has only one framework, so each function imports its own.
"""

from collections.abc import Callable
from typing import Any

from suite.contract.task import IGNORED, Task


def torch_loss(task: Task, device: Any = "cpu") -> Callable[[Any, Any], Any]:
    """A function of the outputs, as a torch model gives them, and the targets."""
    import torch
    from torch.nn import functional

    from suite.frameworks.torch.tensors import channels_last

    if task.loss == "models_own":
        return lambda loss, y: (torch.stack(loss) if isinstance(loss, list) else loss).mean()
    by_class = torch.tensor(task.class_weights, device=device) if task.class_weights else None
    spread = task.label_smoothing

    def weights(y: Any) -> Any:
        counted = (y != IGNORED).float()
        return counted if by_class is None else counted * by_class[y.clamp(min=0)]

    def loss(outputs: Any, y: Any, reduction: str = "mean") -> Any:
        if task.loss == "cross_entropy":
            if len(task.places) == 1:
                outputs, y = outputs.flatten(0, 1), y.flatten()
            return functional.cross_entropy(
                outputs,
                y,
                by_class,
                ignore_index=IGNORED,
                reduction=reduction,
                label_smoothing=spread,
            )
        outputs = channels_last(outputs).reshape(y.shape)
        if task.loss == "squared_error":
            return functional.mse_loss(outputs, y.float())
        soft = y * (1 - spread) + spread / 2 if spread else y.float()
        return functional.binary_cross_entropy_with_logits(
            outputs, soft, weights(y) if reduction == "sum" else None, reduction=reduction
        )

    if task.ignores or task.class_weights:  # torch's own mean is NaN if no target has any weight.
        return lambda outputs, y: loss(outputs, y, "sum") / weights(y).sum().clamp(min=1e-12)
    return loss


def keras_loss(task: Task, replicas: int = 1) -> Any:
    """`replicas` is their number if the loss is given all their shares of a batch at once."""
    from keras import losses, ops

    class ModelsOwn(losses.Loss):
        def call(self, y: Any, loss: Any) -> Any:
            return ops.reshape(loss, (-1,))

    if task.loss == "models_own":
        return ModelsOwn()
    spread = task.label_smoothing
    plain = {
        "cross_entropy": losses.SparseCategoricalCrossentropy(from_logits=True),
        "binary_cross_entropy": losses.BinaryCrossentropy(True, label_smoothing=spread),
        "squared_error": losses.MeanSquaredError(),
    }[task.loss]
    smooths = spread and task.loss == "cross_entropy"
    by_class = ops.convert_to_tensor(task.class_weights, "float32") if task.class_weights else None

    class Weighted(losses.Loss):
        """Keras' own `ignore_class` has no binary form and knows nothing of replicas. Its
        `class_weight` divides by the batch's size, and it smooths only one-hot labels."""

        def __call__(self, y: Any, outputs: Any, sample_weight: Any = None) -> Any:
            # The new tensor has no Keras mask, such as an Embedding's, to weigh the loss again.
            return super().__call__(y, ops.multiply(outputs, 1), sample_weight)

        def call(self, y: Any, outputs: Any) -> Any:
            width = outputs.shape[-1] if task.outputs > 1 else 1
            outputs = ops.cast(ops.reshape(outputs, (-1, width)), "float32")
            y = ops.reshape(ops.cast(y, "int32"), (-1,))
            counted, y = ops.cast(ops.not_equal(y, IGNORED), "float32"), ops.maximum(y, 0)
            weights = counted if by_class is None else counted * ops.take(by_class, y)
            if smooths:
                logs = ops.log_softmax(outputs)
                on_all = ops.mean(logs if by_class is None else logs * by_class, -1) * counted
                on_label = ops.take_along_axis(logs, y[:, None], 1)[:, 0] * weights
                each = (spread - 1) * on_label - spread * on_all
            else:
                each = plain.call(ops.cast(y[:, None], "float32"), outputs) * weights
            each, weights = (ops.reshape(own, (replicas, -1)) for own in (each, weights))
            return ops.sum(each, 1) / ops.maximum(ops.sum(weights, 1), 1e-12)

    return Weighted() if task.ignores or task.class_weights or smooths else plain
