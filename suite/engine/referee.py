"""Decides who is right when the reference's own gradient disagrees with finite differences.

A model may stop or change gradients on purpose, and then every backend gives the reference's. If
another backend follows the finite differences instead, the fault lies in torch, where it runs.
"""

import contextlib
from dataclasses import dataclass

from suite.contract import Workload
from suite.contract.registry import BUILT_IN, implementation
from suite.parity.jobs import MeasureSlopes
from suite.parity.reference.slopes import SLOPE_TOLERANCE, Slopes, relative_error
from suite.plan import environments
from suite.workers.handle import WorkerFailed
from suite.workers.jobs import Assignment
from suite.workers.process import run_job


@dataclass(frozen=True)
class Ruling:
    reference_is_wrong: bool = False
    notice: str | None = None


def undecided(slopes: Slopes) -> Ruling:
    return Ruling(
        notice=f"The gradient that torch computes for this model is {slopes}. That is as it should "
        "be if the model changes its gradients or weights on purpose, and otherwise a fault."
    )


def rule(in_keras: Slopes, brief: Workload, timeout_s: float) -> Ruling:
    """Ask the first other backend of Keras that runs, whether or not it is a contender."""
    if not in_keras.disagree:
        return Ruling()
    for name in BUILT_IN:
        if "torch" in (described := implementation(name)).requires:
            continue
        with contextlib.suppress(WorkerFailed):
            job = MeasureSlopes(Assignment(name, described.defaults(), "cpu", brief), in_keras)
            witness = run_job(job, environments.interpreter(name), timeout_s)
            if not witness.disagree:
                return Ruling(
                    True,
                    f"Keras' torch backend computes a wrong gradient for this model: {in_keras}. "
                    f"{name} gets it right. The reference runs on torch too, so each contender's "
                    "gradient was held against finite differences, and its updates were not "
                    "compared.",
                )
            if relative_error(witness.by_gradient, in_keras.by_gradient) <= SLOPE_TOLERANCE:
                return Ruling()
            break
    return undecided(in_keras)
