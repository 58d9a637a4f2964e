"""Decides the task from a loader's labels. They keep their numbers, as in the user's own loop."""

from collections.abc import Sequence

import numpy as np

from suite.contract import IGNORED, Task
from suite.contract.loader import LabelStep
from suite.errors import BadInput
from suite.loaders.batches import NoTask

Batches = Sequence[np.ndarray]


def _are_ticks(labels: Batches) -> bool:
    return all(np.isin(y, (0, 1)).all() for y in labels)


def _follow(samples: Batches, labels: Batches, ahead: int) -> bool:
    """Whether each label that counts is the id which comes so many steps later."""
    x, y = samples[0][:, ahead:], labels[0][:, : -ahead or None]
    return x.shape == y.shape and bool(((x == y) | (y == np.int64(IGNORED))).all())


def label_step(
    samples: Batches, labels: Batches, kind: str, channels_first: bool, task: str | None
) -> LabelStep:
    y = labels[0]
    are_classes = task != "regression" and (y.dtype.kind != "f" or _are_ticks(labels))
    if y.ndim == 1:
        return "keep" if are_classes and task != "multilabel" else "add_axis"
    if kind == "tokens" and y.ndim == 2 and task != "segmentation" and _follow(samples, labels, 0):
        return "shift"
    if not are_classes or task == "multilabel":
        if y.ndim == 4 and channels_first:
            return "move_channels"
        return "add_axis" if y.ndim == 3 and kind == "images" else "keep"
    if y.shape[-1] == 1:
        return "drop_last_axis"
    if y.ndim == 4 and y.shape[1] == 1:
        return "drop_second_axis"
    per_step = kind == "tokens" and y.shape == samples[0].shape
    is_one_hot = _are_ticks(labels) and all((each.sum(-1) == 1).all() for each in labels)
    return "argmax" if is_one_hot and not per_step else "keep"


def task_of(
    samples: Batches,
    targets: Batches,
    step: LabelStep,
    shape: tuple[int, ...],
    vocabulary: int,
    stated: str | None,
) -> Task:
    """`targets` have been through `step`, and `shape` is the largest that one of them has."""
    y = targets[0]
    are_amounts = y.dtype.kind == "f" and not _are_ticks(targets)
    if stated == "multilabel" or (stated == "binary" and are_amounts):
        if not all(((each >= 0) & (each <= 1)).all() for each in targets):
            raise BadInput(
                f"Your loader has labels below 0 or above 1, and {stated} needs them from 0 to 1. "
                "Change --task."
            )
        return Task("multilabel", shape[-1], shape[:-1])
    if stated == "regression" or are_amounts:
        return Task("regression", shape[-1], shape[:-1], (0.0,) * shape[-1], (1.0,) * shape[-1])
    per_step = samples[0].ndim < 4 and y.shape == samples[0].shape[:2] and y.dtype.kind != "f"
    if y.ndim == 2 and not per_step:
        if not _are_ticks(targets):
            raise NoTask("Your loader has a row of whole numbers as a label. Give --task.")
        return Task("multilabel", shape[0])
    lowest, highest = min(y.min() for y in targets), int(max(y.max() for y in targets))
    if any(((y < 0) & (y != np.int64(IGNORED))).any() for y in targets) or (
        lowest < 0 and not shape
    ):
        raise NoTask(
            "Your loader has negative labels. Number classes from 0, or give --task regression."
        )
    ignores = bool(lowest < 0) or len({y.shape[1:] for y in targets}) > 1
    follows = vocabulary and y.ndim == 2 and (step == "shift" or _follow(samples, targets, 1))
    if shape and (stated == "next_token" or (follows and not stated)):
        return Task("next_token", max(highest + 1, vocabulary), shape, ignores=ignores)
    name = "segmentation" if shape else "classification"
    task = Task(name, max(2, highest + 1), shape, ignores=ignores)
    return task.for_outputs(1) if stated == "binary" else task
