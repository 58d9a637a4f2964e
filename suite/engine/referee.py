"""Decides who is right when the reference's own gradient disagrees with finite differences.

A model may stop or change gradients on purpose, and then every backend gives the reference's. If
another backend follows the finite differences instead, the fault lies in torch, where it runs.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from suite.contract import CodeModel, Workload
from suite.contract.registry import BUILT_IN, implementation
from suite.parity.jobs import MeasureSlopes
from suite.parity.reference.slopes import SLOPE_TOLERANCE, Slopes, relative_error
from suite.plan import environments
from suite.workers.handle import WorkerFailed
from suite.workers.jobs import Assignment
from suite.workers.process import run_job

_UNCHECKED = (
    "The contenders were compared with the gradient that torch computes, which finite differences "
    "could not confirm: the model is too deep for them, or too large for float64 in this memory."
)
_SEVERAL = (
    "The contenders were compared with the gradients that torch computes. Finite differences "
    "cannot confirm those, since each update follows only its own loss."
)


@dataclass(frozen=True)
class Ruling:
    reference_is_wrong: bool = False
    notice: str | None = None


@dataclass
class Referee:
    brief: Workload
    #: Gives the slopes of the reference for an API, if it has any.
    slopes: Callable[[str], Slopes | None]
    timeout_s: float

    def ruling(self, api: str) -> Ruling:
        own, model = self.slopes(api), self.brief.model
        if self.brief.inference or not isinstance(model, CodeModel):
            return Ruling()
        if self.brief.optimizer.updates[1:]:
            return Ruling(notice=_SEVERAL)
        if not own:
            return Ruling(notice=_UNCHECKED)
        if not own.disagree:
            return Ruling()
        alike = model.differs_only_in_gradient or not any(c.mismatch for c in model.code.values())
        return self._on_keras if "keras" in model.code and alike else _undecided(own)

    def excuses_ports(self) -> bool:
        """Whether two ports differ only because Keras' torch backend has a wrong gradient."""
        model = self.brief.model
        if isinstance(model, CodeModel) and model.differs_only_in_gradient:
            with contextlib.suppress(WorkerFailed):
                in_torch = self.slopes("torch")
                return bool(
                    in_torch and not in_torch.disagree and self._on_keras.reference_is_wrong
                )
        return False

    @cached_property
    def _on_keras(self) -> Ruling:
        """Ask the first other backend of Keras that runs, whether or not it is a contender."""
        if not ((own := self.slopes("keras")) and own.disagree):
            return Ruling()
        for name in BUILT_IN:
            if "torch" in (described := implementation(name)).requires:
                continue
            job = MeasureSlopes(Assignment(name, described.defaults(), "cpu", self.brief), own)
            try:
                witness = run_job(job, environments.interpreter(name), self.timeout_s)
            except WorkerFailed:
                continue
            if relative_error(witness.by_gradient, own.by_gradient) <= SLOPE_TOLERANCE:
                return Ruling()
            if witness.disagree:
                break
            return Ruling(
                True,
                f"Keras' torch backend computes a wrong gradient for this model: {own}. {name} "
                "gets it right. The reference runs on torch too, so finite differences judged the "
                "contenders' gradients, and their updates were not compared.",
            )
        return _undecided(own)


def _undecided(slopes: Slopes) -> Ruling:
    return Ruling(
        notice=f"The gradient that torch computes for this model is {slopes}. That is as it should "
        "be if the model changes its gradients or weights on purpose, and otherwise a fault."
    )
