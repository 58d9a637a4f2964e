"""What a model learns: the targets' shape, the loss and the score.

The loss here is the NumPy reference's. Those of torch and Keras are in `frameworks/losses.py`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from suite.contract.batch import Array

#: The tasks, each with the name of its score. `Task.score` computes it for every implementation.
SCORES = {
    "classification": "accuracy",
    "binary": "accuracy",
    "multilabel": "F1",
    "regression": "RMSE",
    "segmentation": "mean IoU",
    "next_token": "perplexity",
}
TASKS = tuple(SCORES)
#: In place of a class, for a pixel or step that counts in neither the loss nor the score.
IGNORED = -100
Loss = Literal["cross_entropy", "binary_cross_entropy", "squared_error", "models_own"]


@dataclass(frozen=True)
class Task:
    name: str
    #: How many values a model gives for a sample, or for each pixel or step.
    outputs: int
    #: (H, W) if every pixel has a target, and (steps,) if every step of a sequence has.
    places: tuple[int, ...] = ()
    #: For regression: the mean and the deviation by which each target was standardised.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    #: Whether some targets are `IGNORED`. A batch's loss is then the mean over the others.
    ignores: bool = False
    #: This share of each target is spread evenly over all classes.
    label_smoothing: float = 0.0
    #: One for each class. A batch's loss is then divided by the sum of its targets' weights.
    class_weights: tuple[float, ...] = ()
    #: Whether the model's only output is its loss. There is then no score.
    model_gives_loss: bool = False

    @property
    def is_basic(self) -> bool:
        return not (self.label_smoothing or self.class_weights or self.model_gives_loss)

    @property
    def has_classes(self) -> bool:
        """Whether a target is a class index. If not, each output has a target of its own."""
        return self.name in ("classification", "binary", "segmentation", "next_token")

    @property
    def loss(self) -> Loss:
        if self.model_gives_loss:
            return "models_own"
        if self.name == "regression":
            return "squared_error"
        return "cross_entropy" if self.has_classes and self.outputs > 1 else "binary_cross_entropy"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*self.places, self.outputs)

    @property
    def target_shape(self) -> tuple[int, ...]:
        return self.places if self.has_classes else self.output_shape

    @property
    def target_type(self) -> str:
        return "int64" if self.has_classes else "float32"

    def for_outputs(self, outputs: int) -> Task:
        """The task for a model with so many outputs. With one, two classes are a binary task."""
        if self.model_gives_loss or not (self.has_classes and (self.outputs, outputs) == (2, 1)):
            return self
        return replace(self, name=self.name if self.places else "binary", outputs=1)

    def with_output_axis(self, outputs: Array) -> Array:
        """Adds the last axis, if a model with a single output has left it out."""
        if self.model_gives_loss:
            return outputs.reshape(-1, 1)
        return outputs[..., None] if outputs.ndim == 1 + len(self.places) else outputs

    def centred(self, outputs: np.ndarray) -> np.ndarray:
        """Subtracts each sample's mean logit if a softmax follows, since the loss ignores it."""
        softmax = self.loss == "cross_entropy"
        return outputs - outputs.mean(-1, keepdims=True) if softmax else outputs

    def loss_and_gradient(
        self, outputs: np.ndarray, y: np.ndarray, replicas: int = 1
    ) -> tuple[float, np.ndarray]:
        """Returns the mean loss over the targets that count, and its gradient by the outputs.

        Each of the `replicas` that share the batch takes the mean over its own targets.
        """
        if self.model_gives_loss:
            return float(outputs.mean()), np.full(outputs.shape, 1 / outputs.size)
        y, spread = y[..., None] if self.has_classes else y, self.label_smoothing
        by_class = np.array(self.class_weights or [1.0] * max(2, outputs.shape[-1]))
        weights = by_class[y.clip(0)] * (y != IGNORED) if self.has_classes else np.ones(y.shape)
        if self.loss == "cross_entropy":
            logs, wanted = _log_softmax(outputs), y.clip(0)
            on_label, on_all = (1 - spread) * weights, spread * by_class / len(by_class)
            losses = -on_label * np.take_along_axis(logs, wanted, -1) - logs @ on_all[:, None]
            gradient = np.exp(logs, out=logs)  # It is changed in place, since it can be huge.
            gradient *= on_label + on_all.sum()
            gradient -= on_all
            at_label = np.take_along_axis(gradient, wanted, -1) - on_label
            np.put_along_axis(gradient, wanted, at_label, -1)
        elif self.loss == "binary_cross_entropy":
            soft = y * (1 - spread) + spread / 2
            losses = weights * (np.logaddexp(0, outputs) - soft * outputs)
            gradient = weights * (np.exp(-np.logaddexp(0, -outputs)) - soft)
        else:
            losses, gradient = (outputs - y) ** 2, 2 * (outputs - y)
        counted = y != IGNORED if self.ignores else np.ones(y.shape)
        totals = weights.reshape(replicas, -1).sum(1, keepdims=True).clip(1e-12)
        shares = (counted.reshape(replicas, -1) / totals / replicas).reshape(y.shape)
        return float((losses * shares).sum()), gradient * shares

    def score_terms(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns the score's numerators and denominators. `score` takes their sum over batches."""
        if self.name == "regression":
            return np.array([[np.square((outputs - y) * np.array(self.std)).sum()], [y.size]])
        if self.name == "next_token":
            count = np.sum(y != IGNORED)
            plain = replace(self, label_smoothing=0.0, class_weights=())
            return np.array([[plain.loss_and_gradient(outputs, y)[0] * count], [count]])
        found = outputs.argmax(-1) if self.loss == "cross_entropy" else outputs.reshape(y.shape) > 0
        if self.name == "multilabel":
            return np.array([[2 * y[found].sum()], [found.sum() + y.sum()]], float)
        if self.name != "segmentation":
            return np.array([[(found == y).sum()], [y.size]])
        classes, found, y = max(2, self.outputs), found[y != IGNORED], y[y != IGNORED]
        both, predicted, true = (
            np.bincount(pixels.ravel(), minlength=classes)[:classes]
            for pixels in (y[found == y], found, y)
        )
        return np.array([both, predicted + true - both])

    def score(self, tally: np.ndarray) -> float | None:
        """Returns None if there is nothing to divide by, or the outputs were not finite."""
        parts, wholes = tally[:, tally[1] > 0]
        if not len(wholes) or not np.isfinite(parts).all():
            return None
        mean = float(np.mean(parts / wholes))
        if self.name == "next_token":
            return math.exp(min(mean, 700))
        return mean**0.5 if self.name == "regression" else mean


def _log_softmax(outputs: np.ndarray) -> np.ndarray:
    logs: np.ndarray = outputs - outputs.max(-1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(-1, keepdims=True))
    return logs
