"""Infers the task from the training targets, and says so wherever that is a guess."""

import numpy as np

from suite.data.labels import Labels
from suite.errors import BadInput

#: Fewer whole numbers than this are classes, whatever their values.
_FEW = 5
#: With more than this many, and fewer than `_THIN` samples for each, classes cannot be learned.
_MANY, _THIN = 20, 5


def task_of_labels(labels: Labels, named: bool, images: bool, notices: list[str]) -> str:
    """For one label to a sample. `named` says that the source has names for its classes."""
    if not labels.numeric:
        if 4 * sum("|" in text for text in labels.texts) >= len(labels.texts):
            notices.append(
                "Each distinct label is taken as one class. If they list several tags, add "
                "--task multilabel."
            )
        return "classification"
    numbers = labels.numbers()
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    if (values != values.round()).any():
        notices.append(
            "The targets have fractions, so the task is regression. If they are classes, add "
            "--task classification."
        )
        return "regression"
    if named or len(values) < _FEW:
        return "classification"
    # Classes are numbered from 0 or 1, and a small sample may lack a few of them.
    counted = values[0] in (0, 1) and len(values) >= 0.9 * (values[-1] - values[0] + 1)
    thin = len(values) > _MANY and counts.sum() < _THIN * len(values)
    found = (
        f"The targets are {len(values):,} different whole numbers from {values[0]:,.0f} to "
        f"{values[-1]:,.0f} in {counts.sum():,} samples"
    )
    if thin and not counted and not images:
        notices.append(
            f"{found}, so the task is regression. If they are classes, add --task classification."
        )
        return "regression"
    if thin or not counted or counts.max() >= 10 * counts.min():
        notices.append(
            f"{found}, and each is taken as a class. If they are a quantity, add --task regression."
        )
    return "classification"


def is_one_hot(y: np.ndarray) -> bool:
    return bool(is_ticks(y) and (y.sum(-1) == 1).all())


def is_ticks(y: np.ndarray) -> bool:
    return bool(((y == 0) | (y == 1)).all())


def task_of_rows(origin: str, y: np.ndarray, per_step: bool, notices: list[str]) -> str:
    """For a row of numbers to a sample. `per_step` says that a sample has as many steps."""
    y = y[np.isfinite(y).all(1)]
    if is_one_hot(y):
        return "classification"
    if is_ticks(y) and not per_step:
        notices.append("A sample can have several labels or none, so the task is multilabel.")
        return "multilabel"
    shares = y.min() >= 0 and np.allclose(y.sum(1), 1, atol=1e-3)
    if (y != y.round()).any() and not shares:
        notices.append("The targets have fractions, so the task is regression.")
        return "regression"
    choices = "--task regression if they are quantities"
    choices += ", --task multilabel if they are tags" * is_ticks(y)
    choices += ", or --task segmentation if each step has a class" * per_step
    raise BadInput(
        f"{origin} has {y.shape[1]:,} targets for each sample, which leave the task open. Give "
        f"one class for each sample, or add {choices}."
    )
