"""Tells drift from a fault. In a very deep network, rounding alone sends correct runs apart."""

import math
from collections.abc import Sequence

import numpy as np

from suite.parity.checks import UPDATES, shows_frozen_layer
from suite.parity.jobs import TrainingResult
from suite.parity.reference.training import Reference
from suite.results.schema import Check

_AFFECTED_BY_DRIFT = {"loss", "running_statistics", *UPDATES}
#: How far a typical weight moves in the second try: a few times float32's resolution.
_SMALL_UPDATE = 5e-7
#: Rounding flips some ReLUs at any rate, which leaves MobileNetV2's update 0.05 off.
_DRIFT_TOLERANCE = 0.15
#: The two tries' errors have a cosine near 1 after a fault, and have shown at most 0.3 for drift.
_SAME_DIRECTION = 0.6
Try = tuple[TrainingResult, Reference]


def may_be_drift(checks: Sequence[Check]) -> bool:
    failed = [check for check in checks if not check.passed]
    only_affected = all(check.check in _AFFECTED_BY_DRIFT for check in failed)
    return bool(failed) and only_affected and not any(map(shows_frozen_layer, failed))


def second_try_share(reference: Reference) -> float:
    """Returns the learning rate's share for a second try. Large steps, as SGD takes, get less."""
    updates = [reference.change(name, reference.after) for name in reference.moving]
    median_of = math.sqrt(sum(np.sum(u**2) for u in updates) / sum(u.size for u in updates))
    return min(0.01, _SMALL_UPDATE / median_of) if median_of > 0 else 0.01


def merge_second_try(
    first: Sequence[Check], second: Sequence[Check], tries: tuple[Try, Try]
) -> list[Check]:
    """Replaces the first try's checks with the second's.

    Drift shrinks with the steps and changes its direction, while a fault does neither. So an error
    in a new direction may be a little larger.
    """
    checks = {check.check: check for check in [*first, *second]}
    if (vector := checks.get("update_vector")) and _cosine_of_errors(tries) < _SAME_DIRECTION:
        tolerance = max(vector.tolerance, _DRIFT_TOLERANCE)
        checks[vector.check] = vector.model_copy(update={"tolerance": tolerance})
    return list(checks.values())


def _cosine_of_errors(tries: tuple[Try, Try]) -> float:
    (_, first), (_, second) = tries
    products = np.zeros((2, 2))
    for name in first.moving.keys() & second.moving.keys():
        errors = np.array(
            [
                reference.change(name, evidence.weights) - reference.change(name, reference.after)
                for evidence, reference in tries
            ]
        ).reshape(2, -1)
        products += errors @ errors.T
    return float(products[0, 1] / (math.sqrt(products[0, 0] * products[1, 1]) or 1))
