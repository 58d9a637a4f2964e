"""Runs the parity check for a contender, once for each workload."""

from dataclasses import dataclass, field, replace

from suite.contract import Workload
from suite.contract.options import implementation
from suite.engine.process import run_job
from suite.parity import checks as parity
from suite.parity.jobs import TrainBriefly, TrainUserReference
from suite.parity.reference.training import Reference, brief_workload, train_reference
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.results.schema import Check


@dataclass(frozen=True)
class Verification:
    checks: list[Check]
    #: Why it failed, or None.
    problem: str | None
    device: str
    versions: dict[str, str] = field(default_factory=dict)


class Verifier:
    def __init__(self) -> None:
        self.references: dict[tuple[Workload, str], Reference] = {}
        self.verified: dict[object, Verification] = {}
        #: GFLOP/s of matrix products, by device, precision and implementation.
        self.ceilings: dict[tuple[str, str, str], float] = {}

    def ceiling_gflops(self, plan: Plan) -> float | None:
        """The best that any framework reached."""
        wanted = (plan.device.id, plan.workload.precision)
        return max((rate for key, rate in self.ceilings.items() if key[:2] == wanted), default=None)

    def verify(self, plan: Plan, contender: Contender) -> Verification:
        options = tuple(contender.options.items())
        key = (contender.implementation, options, contender.python, plan.device.id, plan.workload)
        if key not in self.verified:
            self.verified[key] = self._verify(plan, contender)
        return self.verified[key]

    def _verify(self, plan: Plan, contender: Contender) -> Verification:
        api = implementation(contender.implementation).api
        code = plan.workload.model.code.get(api)
        if code and (found := code.mismatch):
            check = Check(
                check=found.check, error=found.error, tolerance=found.tolerance, where=found.layer
            )
            return Verification([check], found.explanation, plan.device.id)
        first = self._train(plan, contender, brief_workload(plan.workload))
        if not parity.may_be_drift(first.checks):
            return first
        second = self._train(plan, contender, brief_workload(plan.workload, gentle=True))
        checks = parity.after_gentle_steps(first.checks, second.checks)
        return replace(second, checks=checks, problem=parity.explain(checks))

    def _train(self, plan: Plan, contender: Contender, brief: Workload) -> Verification:
        api = implementation(contender.implementation).api
        ceiling = (plan.device.id, brief.precision, contender.implementation)
        job = TrainBriefly(plan.assignment(contender), brief, ceiling not in self.ceilings)
        evidence = run_job(job, contender.python, plan.patience_s).answer
        if evidence.ceiling_gflops:
            self.ceilings[ceiling] = evidence.ceiling_gflops
        if (brief, api) not in self.references:
            self.references[brief, api] = (
                run_job(TrainUserReference(brief, api), None, plan.patience_s).answer
                if brief.model.code
                else train_reference(brief, api)
            )
        checks = parity.check_training(evidence, self.references[brief, api], brief)
        checks += parity.check_settings(evidence.readback, plan.workload)
        device = evidence.readback.device
        return Verification(checks, parity.explain(checks), device, evidence.versions)
