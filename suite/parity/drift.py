"""Tells drift from a fault. In a very deep network, rounding alone sends two honest runs apart."""

import math
from collections.abc import Sequence

import numpy as np

from suite.parity.checks import change_of
from suite.parity.jobs import Evidence
from suite.parity.reference.training import Reference
from suite.results.schema import Check

_SENSITIVE = {
    "loss",
    "tensor_update_norm",
    "running_statistics",
    "update_norm",
    "update_vector",
    "tensor_update_vector",
}
#: How far a typical weight moves in the second try: a few times float32's resolution.
_SMALL_UPDATE = 5e-7
#: Rounding flips some ReLUs at any rate, which leaves MobileNetV2's update 0.05 off.
_WITH_DRIFT = 0.15
#: Two errors of a fault have a cosine near 1, and two of drift have shown at most 0.3.
_SAME_DIRECTION = 0.6
Try = tuple[Evidence, Reference]


def may_be_drift(checks: Sequence[Check]) -> bool:
    failed = [check for check in checks if not check.passed]
    frozen = any(check.check == "tensor_update_norm" and check.error == 1 for check in failed)
    return bool(failed) and not frozen and {check.check for check in failed} <= _SENSITIVE


def smaller_steps(reference: Reference) -> float:
    """The share of the learning rate for a second try. SGD's steps grow with the gradient."""
    updates = [change_of(reference, name, reference.after[name]) for name in reference.moving]
    typical = math.sqrt(sum(np.sum(u**2) for u in updates) / sum(u.size for u in updates))
    return min(0.01, _SMALL_UPDATE / typical) if typical > 0 else 0.01


def after_second_try(
    first: Sequence[Check], second: Sequence[Check], tries: tuple[Try, Try]
) -> list[Check]:
    """The second try's checks replace the first's. Drift shrinks with the steps and changes its
    direction, while a fault does neither, so an error in a new direction may be a little larger."""
    found = {check.check: check for check in [*first, *second]}
    if (vector := found.get("update_vector")) and _cosine(tries) < _SAME_DIRECTION:
        found[vector.check] = vector.model_copy(
            update={"tolerance": max(vector.tolerance, _WITH_DRIFT)}
        )
    return list(found.values())


def _cosine(tries: tuple[Try, Try]) -> float:
    products = np.zeros((2, 2))
    for name in tries[0][1].moving.keys() & tries[1][1].moving.keys():
        errors = np.stack(
            [
                change_of(wanted, name, found.weights[name]).ravel()
                - change_of(wanted, name, wanted.after[name]).ravel()
                for found, wanted in tries
            ]
        )
        products += errors @ errors.T
    return float(products[0, 1] / (math.sqrt(products[0, 0] * products[1, 1]) or 1))
