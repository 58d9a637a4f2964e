"""The user's loss as trainers call it. Each function imports its own framework."""

import inspect
from collections.abc import Callable
from typing import Any

from suite.contract import Task, Workload
from suite.frameworks.losses import keras_loss, torch_loss
from suite.models.code.loading import find_function


def torch_criterion(workload: Workload, device: str) -> Callable[[Any, Any], Any]:
    if not (own := workload.loss):
        return torch_loss(workload.task, device)
    source = own.sources["torch"]
    if source.text:
        return of_torch_port(find_function(source), workload.task, device)
    return in_torch(find_function(source), workload.task, own.activation, device)


def keras_criterion(workload: Workload, replicas: int = 1) -> Any:
    if not (own := workload.loss):
        return keras_loss(workload.task, replicas)
    source = own.sources["keras"]
    if source.text:
        return as_keras_loss(of_keras_port(find_function(source), workload.task))
    return as_keras_loss(in_keras(find_function(source), workload.task, own.activation))


def with_output_axis(outputs: Any, y: Any, task: Task) -> Any:
    """Adds the last axis, if a model with a single output has left it out."""
    return (
        outputs[..., None]
        if len(outputs.shape) == len(y.shape) - (not task.has_classes)
        else outputs
    )


def in_torch(function: Any, task: Task, activation: str, device: Any) -> Callable[[Any, Any], Any]:
    """It is called as torch's own losses are, with targets in the form that those take."""
    function = function() if inspect.isclass(function) else function
    weights = function.to(device).parameters() if hasattr(function, "state_dict") else ()
    if any(weight.requires_grad for weight in weights):
        raise TypeError("it has weights to train, so let the model hold it and return the loss")

    def loss(outputs: Any, y: Any) -> Any:
        outputs = with_output_axis(outputs, y, task).float()
        if activation:
            channels = 1 if outputs.ndim == 4 else -1
            outputs = outputs.softmax(channels) if activation == "softmax" else outputs.sigmoid()
        if task.loss != "cross_entropy":
            y = (y.movedim(-1, 1) if y.ndim == 4 else y).float().reshape(outputs.shape)
        return function(outputs, y).mean()

    return loss


def in_keras(function: Any, task: Task, activation: str) -> Callable[[Any, Any], Any]:
    """It is called as `fit` calls a loss: with the targets first, and both in float32."""
    from keras import activations, losses, ops

    function = function() if inspect.isclass(function) else function
    if isinstance(function, losses.Loss) and function.reduction == "sum_over_batch_size":
        function = function.call

    def loss(outputs: Any, y: Any) -> Any:
        outputs, y = ops.cast(with_output_axis(outputs, y, task), "float32"), ops.cast(y, "float32")
        if activation:
            outputs = getattr(activations, activation)(outputs)
        return ops.mean(
            function(y[..., None] if task.outputs == 1 and task.has_classes else y, outputs)
        )

    return loss


def of_torch_port(build: Callable[[], Any], task: Task, device: Any) -> Callable[[Any, Any], Any]:
    port = build().to(device)
    return lambda outputs, y: port(with_output_axis(outputs, y, task).float(), y)


def of_keras_port(build: Callable[[], Any], task: Task) -> Callable[[Any, Any], Any]:
    """The generated model computes in float32, whatever the precision of the one that trains."""
    import keras

    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    port = build()
    keras.config.set_dtype_policy(policy)
    return lambda outputs, y: port({"outputs": with_output_axis(outputs, y, task), "targets": y})


def as_keras_loss(function: Callable[[Any, Any], Any]) -> Any:
    from keras import losses, ops

    class Own(losses.Loss):
        def __call__(self, y: Any, outputs: Any, sample_weight: Any = None) -> Any:
            # The new tensor has no Keras mask, such as an Embedding's, to weigh the loss again.
            return super().__call__(y, ops.multiply(outputs, 1), sample_weight)

        def call(self, y: Any, outputs: Any) -> Any:
            return ops.reshape(function(outputs, y), (1,))

    return Own()
