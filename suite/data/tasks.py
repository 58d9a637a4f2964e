"""Decides the task from the training targets, or asks for it if they leave it open."""

from collections.abc import Sequence

import numpy as np

from suite.data.cells import matches
from suite.data.labels import MANY, Labels
from suite.data.raw import Rows
from suite.errors import BadInput

_MEANINGS = {
    "classification": "classes",
    "regression": "quantities",
    "multilabel": "tags or their probabilities",
    "segmentation": "a class for each pixel or step",
}
_MOST_MASK_CLASSES = 256


def question(origin: str, found: str, tasks: Sequence[str]) -> BadInput:
    choices = ", or ".join(f"--task {task} if they are {_MEANINGS[task]}" for task in tasks)
    return BadInput(f"{origin} has {found}, which leave the task open. Add {choices}.")


def task_of_labels(origin: str, labels: Labels, images: bool) -> str:
    """For one label to a sample."""
    used = labels.counts > 0
    texts, counts = labels.texts.filter(used), labels.counts[used]
    found = f"{len(texts):,} different labels such as {texts[0].as_py()[:40]!r}"
    if not labels.numeric:
        if 4 * matches(texts, r"\|").sum() >= len(texts):
            raise question(origin, found, ["multilabel", "classification"])
        amounts = matches(texts, r"^[-+<>~(]?\p{Sc}?\s?\d").mean() > 0.5
        if len(texts) > MANY and (amounts or 2 * (counts == 1).sum() > labels.trained):
            raise BadInput(
                f"{origin} has {found}, which are neither plain numbers nor likely classes. Add "
                "--task classification, or --task regression to use those that are numbers, or "
                "choose another --label."
            )
        return "classification"
    values, places = np.unique(labels.numbers.values[used], return_inverse=True)
    if (values % 1).any() and len(values) < len(texts) <= MANY:  # Such as 1.1 and 1.10.
        task = None
    elif (values % 1).any() or (labels.numbers.unit and len(values) > MANY):
        task = "regression"
    else:
        task = _task_of_whole_numbers(values, np.bincount(places, counts), images)
    if task is None:
        found = f"{len(texts):,} different targets from {values[0]:,.10g} to {values[-1]:,.10g}"
        raise question(origin, found, ["classification", "regression"])
    return task


def _task_of_whole_numbers(values: np.ndarray, counts: np.ndarray, images: bool) -> str | None:
    if len(values) <= 4 or (len(values) <= 10 and values[0] >= -1 and values[-1] <= MANY):
        return "classification"
    thin = len(values) > MANY and counts.mean() < 5 and not images
    # Classes are numbered from 0 or 1, and a small sample may lack some of them.
    if 0 <= values[0] <= max(1, len(values) // 30) and 2 * len(values) > values[-1]:
        # Ages and counts start there too, but they peak, and have a tail of rare values.
        peaked = counts.min() < 5 and counts.max() >= 10 * counts.min()
        return None if thin or peaked else "classification"
    rounded = len(values) > 5 * MANY and np.mean(values % 10 == 0) > 0.9
    return "regression" if thin or rounded else None


def is_one_hot(y: np.ndarray) -> bool:
    return bool(is_ticks(y) and (y.sum(-1) == 1).all())


def is_ticks(y: np.ndarray) -> bool:
    return bool(((y == 0) | (y == 1)).all())


def are_soft(y: np.ndarray) -> bool:
    """Whether they are from 0 to 1, and some lie between."""
    return not ((y < 0) | (y > 1)).any() and bool((y % 1 > 0).any())


def task_of_rows(origin: str, y: np.ndarray, per_step: bool) -> str:
    """For a row of numbers to a sample. `per_step` says that a sample has as many steps."""
    if is_one_hot(y):
        return "classification"
    if is_ticks(y) and not per_step:
        return "multilabel"
    shares = y.min() >= 0 and np.allclose(y.sum(1), 1, atol=1e-3)
    if (y % 1).any() and not shares:
        return "regression"
    possible = {"regression": True, "multilabel": is_ticks(y) or shares, "segmentation": per_step}
    tasks = [task for task, may_be in possible.items() if may_be]
    raise question(origin, f"{y.shape[1]:,} targets for each sample", tasks)


def distinct_values(y: Rows, limit: int) -> np.ndarray | None:
    """None if they are not whole numbers, or more than `limit`."""
    values = np.empty(0)
    for chunk in y.chunks():
        values = np.union1d(values, np.unique(chunk))
        if len(values) > limit or not (np.isfinite(values) & (values == values.round())).all():
            return None
    return values


def check_mask_values(origin: str, values: np.ndarray | None) -> None:
    """Many values that are not numbered through are depths, or masks that were saved as JPEG."""
    classes = np.empty(0) if values is None else values[values >= 0]
    if values is None or len(classes) >= _MOST_MASK_CLASSES or _are_levels(classes):
        count = "very many" if values is None else f"{len(values):,}"
        raise question(origin, f"masks of {count} values", ["segmentation", "regression"])


def _are_levels(classes: np.ndarray) -> bool:
    return bool(len(classes) > 32 and 1.5 * len(classes) < classes[-2] < 1 << 16)


def void_value(values: np.ndarray) -> list[int]:
    """[255] if it marks the pixels to ignore, as in Pascal VOC. In 0, 128, 255 it is a class."""
    others = values[(values >= 0) & (values != 255)]
    numbered = len(others) > 1 and others[-1] < min(250, max(32, 2 * len(others)))
    return [255] if numbered else []
