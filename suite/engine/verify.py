"""Runs the parity check in as few worker processes as it can, which start side by side."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace

from suite.contract import COMPUTE_TYPES, Workload
from suite.contract.code_model import Mismatch
from suite.contract.registry import implementation
from suite.engine.cache_keys import CacheKeys
from suite.engine.parity_cache import ParityCache, Verification
from suite.engine.referee import Referee, Ruling
from suite.parity import checks as parity
from suite.parity import drift, rounding
from suite.parity.jobs import (
    MeasureSlopes,
    Prediction,
    PredictOnce,
    TrainBriefly,
    TrainingResult,
    TrainUserReferences,
)
from suite.parity.reference.slopes import Slopes
from suite.parity.reference.training import Reference, brief_workload, train_reference
from suite.parity.script_checks import check_script
from suite.plan.candidates import plain_script
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.results.schema import Check
from suite.workers import limits
from suite.workers.events import Stage
from suite.workers.handle import WorkerFailed
from suite.workers.listener import Listener
from suite.workers.process import run_job
from suite.workers.replica_group import OtherNodes
from suite.workers.script_jobs import Probed, ProbeScript
from suite.workers.shared_worker import SharedWorker

ParityOutcome = tuple[Contender, Verification | WorkerFailed]
#: What a framework needs before it has a model, with room to spare.
_PROCESS_BYTES = 2 * 10**9


class Verifier:
    def __init__(self, progress: Listener, keys: CacheKeys) -> None:
        self.progress = progress
        self.cache = ParityCache(keys)
        #: The trained references, by their workload, API and jitter.
        self.references: dict[tuple[Workload, str, float], Reference] = {}
        #: What this command has checked already, by `_check_key`.
        self.verified: dict[str, Verification] = {}
        self.probed: dict[str, Probed] = {}
        self.referees: dict[Workload, Referee] = {}

    def verify(
        self,
        plan: Plan,
        contenders: Sequence[Contender],
        reuse: bool,
        nodes: OtherNodes | None = None,
    ) -> Generator[ParityOutcome, None, None]:
        """Yield each contender's outcome. `reuse` accepts a pass from an earlier command."""
        by_process: dict[object, list[Contender]] = {}
        for contender in contenders:
            known = self.mismatch(plan, contender) or self.verified.get(_check_key(plan, contender))
            if reuse and not known:
                known = self.cache.load(plan, contender)
            if known:
                yield contender, known
            elif contender.options.get("script"):
                yield contender, self._verify_script(plan, contender)
            else:
                by_process.setdefault(_process_key(contender), []).append(contender)
        groups, at_once = list(by_process.values()), _workers_that_fit(plan)
        for first in range(0, len(groups), at_once):
            yield from self._side_by_side(plan, groups[first : first + at_once], nodes)

    def _verify_script(self, plan: Plan, contender: Contender) -> Verification | WorkerFailed:
        """The user's own loop, as it is written, is its own reference."""
        self.progress.stage(Stage(f"parity of {contender.name}"))
        try:
            plain, found = (self._probe(plan, c) for c in (plain_script(plan), contender))
        except WorkerFailed as failure:
            return failure
        checks = check_script(found, plain)
        return Verification(checks, parity.explain(checks), found.device, found.versions)

    def _probe(self, plan: Plan, contender: Contender) -> Probed:
        if (key := repr(work := plan.assignment(contender))) not in self.probed:
            self.probed[key] = run_job(ProbeScript(work), contender.python, plan.timeout_s)
        return self.probed[key]

    def mismatch(self, plan: Plan, contender: Contender) -> Verification | None:
        """Return the failure, if any, that inspecting the user's models has already found."""
        code, precision = plan.workload.code(_api(contender)), plan.workload.precision
        if not code or contender.options.get("script"):
            return None
        mismatch = (
            None
            if code.mismatch and self._referee(plan, contender).excuses_ports()
            else code.mismatch
        )
        if not mismatch and code.layer_with_fixed_dtype and COMPUTE_TYPES[precision] != "float32":
            text = (
                f"{code.layer_with_fixed_dtype} in Keras has a type of its own, while its "
                f"counterpart in torch computes in {precision}. Leave out its dtype"
            )
            mismatch = Mismatch("layer_type", code.layer_with_fixed_dtype, text)
        if not mismatch:
            return None
        check = Check(
            check=mismatch.check,
            error=mismatch.error,
            tolerance=mismatch.tolerance,
            where=mismatch.layer,
        )
        return Verification([check], mismatch.explanation, plan.device.id)

    def _side_by_side(
        self, plan: Plan, groups: list[list[Contender]], nodes: OtherNodes | None
    ) -> Iterator[ParityOutcome]:
        """Start a worker for each group. They train in turn, since thread pools fight for cores."""
        self.progress.stage(Stage("parity: starting the frameworks"))
        with contextlib.ExitStack() as stack:
            workers = [
                stack.enter_context(
                    contextlib.closing(
                        SharedWorker(_job(plan, group[0]), group[0].python, plan.timeout_s, nodes)
                    )
                )
                for group in groups
            ]
            try:  # The references are trained while the workers start.
                needed = [
                    (_brief(plan, group[0]), _reference_api(plan, group[0])) for group in groups
                ]
                for brief in dict.fromkeys(brief for brief, _ in needed):
                    self._references(plan, brief, [api for b, api in needed if b == brief])
            except WorkerFailed as failure:
                yield from ((contender, failure) for group in groups for contender in group)
                return
            for worker in workers:
                worker.await_start(beside=len(groups) - 1)
            for worker, group in zip(workers, groups, strict=True):
                for contender in group:
                    yield contender, self._verify(plan, contender, worker)
                worker.close()

    def _verify(
        self, plan: Plan, contender: Contender, worker: SharedWorker
    ) -> Verification | WorkerFailed:
        if (key := _check_key(plan, contender)) in self.verified:
            return self.verified[key]
        evidence: Prediction | TrainingResult
        try:
            ruling = self._referee(plan, contender).ruling(_reference_api(plan, contender))
            if plan.workload.inference:
                evidence, checks = self._compare_outputs(plan, contender, worker)
            else:
                evidence, checks = self._compare_training(plan, contender, worker, ruling)
        except WorkerFailed as failure:
            return failure
        checks += parity.check_options(evidence.readback, plan.named_options(contender))
        device = evidence.readback.device
        self.verified[key] = Verification(
            checks, parity.explain(checks), device, evidence.versions, notice=ruling.notice
        )
        self.cache.store(plan, contender, self.verified[key])
        return self.verified[key]

    def _referee(self, plan: Plan, contender: Contender) -> Referee:
        brief = _brief(plan, contender)

        def slopes(api: str) -> Slopes | None:
            return self._references(plan, brief, [api])[0].slopes

        return self.referees.setdefault(brief, Referee(brief, slopes, plan.timeout_s))

    def _compare_outputs(
        self, plan: Plan, contender: Contender, worker: SharedWorker
    ) -> tuple[Prediction, list[Check]]:
        self.progress.stage(Stage(f"parity of {contender.name}"))
        evidence: Prediction = worker.run(job := _job(plan, contender), self.progress.stage)
        (reference,) = self._references(plan, job.brief, [_reference_api(plan, contender)])
        return evidence, parity.check_prediction(
            evidence, reference, plan.workload, _api(contender)
        )

    def _compare_training(
        self, plan: Plan, contender: Contender, worker: SharedWorker, ruling: Ruling
    ) -> tuple[TrainingResult, list[Check]]:
        api = _api(contender)
        evidence, reference, brief = self._train(plan, contender, worker)
        checks = parity.check_all(evidence, reference, plan.assignment(contender).workload, api)
        if drift.may_be_drift(checks):
            again = self._train(plan, contender, worker, drift.second_try_share(reference))
            tries = (evidence, reference), again[:2]
            checks = drift.merge_second_try(checks, parity.check_training(*again), tries)
        if rounding.may_be_rounding(checks, brief.precision):
            (jittered,) = self._references(plan, brief, [api], rounding.JITTER[brief.precision])
            checks = rounding.widen_tolerances(checks, evidence, reference, jittered, brief)
        if ruling.reference_is_wrong and reference.slopes:
            work = replace(plan.assignment(contender), workload=brief)
            slopes = run_job(
                MeasureSlopes(work, reference.slopes), contender.python, plan.timeout_s
            )
            checks = parity.with_gradient(checks, slopes)
        return evidence, checks

    def _train(
        self, plan: Plan, contender: Contender, worker: SharedWorker, rate_share: float = 1.0
    ) -> tuple[TrainingResult, Reference, Workload]:
        """Train the contender and its reference, at this share of the usual learning rate."""
        brief = _brief(plan, contender, rate_share)
        title = f"parity of {contender.name}"
        if rate_share < 1:
            title += ", with smaller steps"
        evidence = worker.run(
            TrainBriefly(plan.assignment(contender), brief, probe=rate_share == 1),
            lambda stage: self.progress.stage(replace(stage, text=f"{title}: {stage.text}")),
        )
        (reference,) = self._references(plan, brief, [_api(contender)], again=rate_share < 1)
        return evidence, reference, brief

    def _references(
        self,
        plan: Plan,
        brief: Workload,
        apis: Iterable[str],
        jitter: float = 0.0,
        again: bool = False,
    ) -> list[Reference]:
        """Return the reference for each API, after training those that are missing.

        A reference that is trained `again`, or with jitter, has had its gradient checked before.
        """
        keys = {api: (brief, api, jitter) for api in apis}
        missing = tuple(api for api in keys if keys[api] not in self.references)
        on_stage = self.progress.stage
        if missing and (brief.loss or brief.model.code or not brief.optimizer.all_usual):
            # In float64, the weights, gradients and moments take 24 bytes for each parameter.
            # A large model stays in float32, unless there is twice that room.
            fits = _PROCESS_BYTES + 48 * brief.model.parameters < limits.available_bytes()
            float64 = fits or brief.model.parameters < 10**7
            job = TrainUserReferences(brief, missing, jitter, float64, not (again or jitter))
            trained = run_job(job, None, plan.timeout_s, on_stage)
        else:
            trained = [train_reference(brief, api, None, on_stage, jitter) for api in missing]
        self.references.update(zip((keys[api] for api in missing), trained, strict=True))
        return [self.references[key] for key in keys.values()]


def _workers_that_fit(plan: Plan) -> int:
    if plan.one_process_at_a_time:
        return 1
    process_bytes = _PROCESS_BYTES + 48 * plan.workload.model.parameters
    free_bytes = min(limits.available_bytes(), plan.device.free_bytes or 2**62)
    return max(1, free_bytes // (process_bytes * max(plan.settings.replicas)))


def _brief(plan: Plan, contender: Contender, rate_share: float = 1.0) -> Workload:
    return brief_workload(plan.assignment(contender).workload, rate_share)


def _api(contender: Contender) -> str:
    return implementation(contender.implementation).api


def _job(plan: Plan, contender: Contender) -> TrainBriefly:
    kind = PredictOnce if plan.workload.inference else TrainBriefly
    return kind(plan.assignment(contender), _brief(plan, contender))


def _reference_api(plan: Plan, contender: Contender) -> str:
    """Two ports were compared in training mode only, so in inference one is the other's test."""
    model = plan.workload.model
    if len(model.code) == 2 and not model.unpaired and plan.workload.inference:
        return "keras" if model.generated == "torch" else "torch"
    return _api(contender)


def _check_key(plan: Plan, contender: Contender) -> str:
    """Contenders with the same key need only one check between them."""
    return repr((plan.assignment(contender), contender.python, plan.named_options(contender)))


def _process_key(contender: Contender) -> object:
    """Contenders with the same key can share a worker."""
    options = implementation(contender.implementation).options
    settings = tuple(contender.options[option.name] for option in options if option.whole_process)
    return contender.implementation, contender.python, contender.replicas, settings
