"""Runs the parity check in as few processes as it can, which start side by side."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace

from suite.contract import COMPUTE_TYPES, CodeModel, Workload
from suite.contract.code_model import Mismatch
from suite.contract.registry import implementation
from suite.engine.parity_cache import Passes, Verification
from suite.parity import checks as parity
from suite.parity import drift, rounding
from suite.parity.jobs import Evidence, TrainBriefly, TrainUserReferences
from suite.parity.reference.training import Reference, brief_workload, train_reference
from suite.plan import machine
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.results.schema import Check
from suite.workers.events import Stage
from suite.workers.listener import Listener
from suite.workers.peer import OnStage, Peer, WorkerFailed
from suite.workers.process import run_job
from suite.workers.team import OtherNodes, hire

Finding = tuple[Contender, Verification | WorkerFailed]
#: What a framework needs before it has a model, with room to spare.
_PROCESS_BYTES = 2 * 10**9


class Verifier:
    def __init__(self, progress: Listener) -> None:
        self.progress, self.passes = progress, Passes()
        self.references: dict[tuple[Workload, str, float], Reference] = {}
        self.verified: dict[str, Verification] = {}
        self.nodes: OtherNodes | None = None

    def verify(
        self, plan: Plan, contenders: Sequence[Contender], reuse: bool
    ) -> Generator[Finding, None, None]:
        """`reuse` accepts a pass from an earlier command."""
        groups: dict[object, list[Contender]] = {}
        for contender in contenders:
            found = _mismatch(plan, contender) or self.verified.get(_identity(plan, contender))
            if found := found or (self.passes.find(plan, contender) if reuse else None):
                yield contender, found
            else:
                groups.setdefault(_process_of(contender), []).append(contender)
        each = _PROCESS_BYTES + 48 * plan.workload.model.parameters
        each *= max(plan.settings.replicas)
        at_once = max(1, min(machine.available_bytes(), plan.device.free_bytes or 2**62) // each)
        at_once = 1 if plan.one_process_at_a_time else at_once
        waiting = list(groups.values())
        for first in range(0, len(waiting), at_once):
            yield from self._side_by_side(plan, waiting[first : first + at_once])

    def _side_by_side(self, plan: Plan, groups: list[list[Contender]]) -> Iterator[Finding]:
        """They start together and then train in turn, since thread pools fight over the cores."""
        self.progress.stage(Stage("parity: starting the frameworks"))
        with contextlib.ExitStack() as stack:
            checkers = [
                stack.enter_context(contextlib.closing(_Checker(plan, self.nodes))) for _ in groups
            ]
            for checker, group in zip(checkers, groups, strict=True):
                checker.start(group[0])
            try:
                firsts = [(_brief(plan, group[0]), _api(group[0])) for group in groups]
                for brief in dict.fromkeys(brief for brief, _ in firsts):
                    self._train_references(plan, brief, (a for b, a in firsts if b == brief))
            except WorkerFailed as failure:
                yield from ((contender, failure) for group in groups for contender in group)
                return
            for checker in checkers:
                checker.await_start(beside=len(groups) - 1)
            for checker, group in zip(checkers, groups, strict=True):
                for contender in group:
                    yield contender, self._verify(plan, contender, checker)
                checker.close()

    def _verify(
        self, plan: Plan, contender: Contender, checker: "_Checker"
    ) -> Verification | WorkerFailed:
        if (identity := _identity(plan, contender)) in self.verified:
            return self.verified[identity]
        try:
            evidence, reference, brief = self._train(plan, contender, checker)
            workload = plan.assignment(contender).workload
            checks = parity.check_all(evidence, reference, workload, _api(contender))
            if drift.may_be_drift(checks):
                again = self._train(plan, contender, checker, drift.smaller_steps(reference))
                tries = (evidence, reference), again[:2]
                checks = drift.after_second_try(checks, parity.check_training(*again), tries)
            if rounding.may_be_rounding(checks, brief.precision):
                api, jitter = _api(contender), rounding.JITTER[brief.precision]
                self._train_references(plan, brief, [api], jitter)
                jittered = self.references[brief, api, jitter]
                checks = rounding.widened(checks, evidence, reference, jittered, brief)
        except WorkerFailed as failure:
            return failure
        checks += parity.check_options(evidence.readback, plan.named_options(contender))
        device = evidence.readback.device
        found = Verification(checks, parity.explain(checks), device, evidence.versions)
        self.verified[identity] = found
        self.passes.note(plan, contender, found)
        return found

    def _train(
        self, plan: Plan, contender: Contender, checker: "_Checker", share: float = 1.0
    ) -> tuple[Evidence, Reference, Workload]:
        """`share` is that of the usual learning rate."""
        brief, api = _brief(plan, contender, share), _api(contender)
        title = f"parity of {contender.name}" + ", with smaller steps" * (share < 1)
        job = TrainBriefly(plan.assignment(contender), brief, probe=share == 1)
        evidence = checker.train(
            contender, job, lambda s: self.progress.stage(replace(s, text=f"{title}: {s.text}"))
        )
        self._train_references(plan, brief, [api])
        return evidence, self.references[brief, api, 0.0], brief

    def _train_references(
        self, plan: Plan, brief: Workload, apis: Iterable[str], jitter: float = 0.0
    ) -> None:
        stage = self.progress.stage
        missing = tuple(a for a in dict.fromkeys(apis) if (brief, a, jitter) not in self.references)
        if missing and isinstance(brief.model, CodeModel):
            job = TrainUserReferences(brief, missing, jitter)
            trained = run_job(job, None, plan.patience_s, stage)
        else:
            trained = [train_reference(brief, api, None, stage, jitter) for api in missing]
        self.references |= {(brief, a, jitter): r for a, r in zip(missing, trained, strict=True)}


class _Checker:
    """One process for contenders that can share it. After a failure, a fresh one tries again."""

    def __init__(self, plan: Plan, nodes: OtherNodes | None) -> None:
        self.plan, self.nodes, self.started = plan, nodes, False
        self.worker: Peer | None = None

    def start(self, contender: Contender) -> None:
        job = TrainBriefly(self.plan.assignment(contender), _brief(self.plan, contender))
        with contextlib.suppress(WorkerFailed):  # `train` tries again, and says why.
            self.worker = hire(job, contender.python, self.plan.patience_s, self.nodes)
            self.started = True

    def await_start(self, beside: int) -> None:
        try:
            if self.worker:
                self.worker.wait(beside=beside)
        except WorkerFailed:
            self.close()

    def train(self, contender: Contender, job: TrainBriefly, on_stage: OnStage) -> Evidence:
        """The first call must be for the job that `start` was given."""
        while True:
            last_try = self.worker is None or self.plan.hint
            try:
                if self.worker is None:
                    self.worker = hire(job, contender.python, self.plan.patience_s, self.nodes)
                elif not self.started:
                    self.worker.submit(job)
                self.started = False
                evidence: Evidence = self.worker.finish(on_stage)
                return evidence
            except WorkerFailed:
                self.close()
                if last_try:
                    raise

    def close(self) -> None:
        if self.worker:
            self.worker.close()
        self.worker, self.started = None, False


def _brief(plan: Plan, contender: Contender, share: float = 1.0) -> Workload:
    return brief_workload(plan.assignment(contender).workload, share)


def _api(contender: Contender) -> str:
    return implementation(contender.implementation).api


def _identity(plan: Plan, contender: Contender) -> str:
    return repr((plan.assignment(contender), contender.python, plan.named_options(contender)))


def _process_of(contender: Contender) -> object:
    options = implementation(contender.implementation).options
    settings = tuple(contender.options[option.name] for option in options if option.whole_process)
    return contender.implementation, contender.python, contender.replicas, settings


def _mismatch(plan: Plan, contender: Contender) -> Verification | None:
    """What examining the user's models has found already."""
    code, precision = plan.workload.code(_api(contender)), plan.workload.precision
    found = code.mismatch if code else None
    if code and code.keeps_its_type and COMPUTE_TYPES[precision] != "float32":
        text = (
            f"{code.keeps_its_type} in Keras has a type of its own, while its counterpart in torch "
            f"computes in {precision}. Leave out its dtype"
        )
        found = found or Mismatch("layer_type", code.keeps_its_type, text)
    if not found:
        return None
    check = Check(
        check=found.check, error=found.error, tolerance=found.tolerance, where=found.layer
    )
    return Verification([check], found.explanation, plan.device.id)
