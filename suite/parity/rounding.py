"""Tells the rounding of TF32 and 16 bits from a fault.

A deep network magnifies that rounding until even a correct update points elsewhere. To measure how
far, the reference is trained again from weights that are jittered by as much as the type rounds.
"""

from collections.abc import Sequence
from dataclasses import replace

from suite.contract import Workload
from suite.parity.checks import check_training
from suite.parity.jobs import TrainingResult
from suite.parity.reference.training import Reference
from suite.results.schema import Check

#: The gap between neighbouring numbers of each type, relative to their size.
JITTER = {"tf32": 2.0**-10, "float16": 2.0**-10, "bfloat16": 2.0**-7}
#: The tolerances that may be widened, and their limits. An update in reverse is off by 2.
_WIDEST = {"update_vector": 1.5, "running_statistics": 0.5}
_MARGIN = 1.5


def may_be_rounding(checks: Sequence[Check], precision: str) -> bool:
    failed = {check.check for check in checks if not check.passed}
    return precision in JITTER and bool(failed) and failed <= _WIDEST.keys()


def widen_tolerances(
    checks: Sequence[Check],
    evidence: TrainingResult,
    reference: Reference,
    jittered: Reference,
    brief: Workload,
) -> list[Check]:
    """Raises tolerances to a margin above the errors that the jittered reference itself has."""
    moved = {n: start + jittered.change(n, jittered.after) for n, start in reference.before.items()}
    noise = check_training(replace(evidence, weights=moved), reference, brief)
    allowed = {
        c.check: min(_MARGIN * c.error, _WIDEST[c.check]) for c in noise if c.check in _WIDEST
    }
    return [
        check.model_copy(update={"tolerance": max(check.tolerance, allowed.get(check.check, 0))})
        for check in checks
    ]
