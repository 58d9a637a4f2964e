"""Finds contenders in a study's runs by their roles, and takes the ratios that claims need."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from suite.contract.options import Value
from suite.plan.contenders import Contender
from suite.results.intervals import compare
from suite.results.schema import ContenderResult, Results, Verdict
from suite.results.study import ClaimVerdict, Finding
from suite.studies.pipelines import loader_workers

#: A verdict and its reason.
Judgement = tuple[ClaimVerdict, str]
#: Two contenders are as fast as each other if their whole interval lies within this share.
AS_FAST = 0.05


@dataclass(frozen=True)
class Role:
    """A contender that an experiment needs. Its results are found again by `name`."""

    name: str
    implementation: str = "pure_torch"
    tuned: bool = True
    #: The pipeline that the role stands for. A contender that ran another has not played it.
    pipeline: str | None = None
    workers: bool = False

    def contender(self) -> Contender:
        given: dict[str, Value] = {}
        if self.pipeline and self.pipeline != "preload":  # Preloading is the default.
            given["pipeline"] = self.pipeline
        if self.workers:
            given["workers"] = loader_workers()
        return Contender(self.implementation, self.tuned, given, role=self.name)


@dataclass
class Evidence:
    """Takes ratios from a study's runs, and keeps those that a claim's rule has asked for."""

    runs: Mapping[str, Results]
    #: The names of all experiments, whether or not they have run. Each begins with its kind.
    planned: Sequence[str]
    findings: list[Finding] = field(default_factory=list)
    #: Why a ratio could not be taken.
    gaps: list[str] = field(default_factory=list)
    #: The runs in which more rounds could settle a ratio.
    open: set[str] = field(default_factory=set)

    def named(self, kind: str) -> list[str]:
        return [name for name in self.planned if name.partition("-")[0] == kind]

    def ratio(
        self,
        run: str,
        a: Role,
        b: Role,
        measure: str,
        times: Callable[[ContenderResult], Mapping[int, float]] = ContenderResult.by_round,
        looks: int = 1,
        bar: float | None = 1,
    ) -> Finding | None:
        """Record and return the time of `a` over that of `b`, or None if it is not known.

        The claim turns on which side of `bar` the ratio lies. Without one, it is only shown.
        """
        if not (results := self.runs.get(run)):
            return None
        by_role = {contender.role: contender for contender in results.contenders}
        first, second = by_role[a.name], by_role[b.name]
        for contender, role in ((first, a), (second, b)):
            if why := _obstacle(contender, role, results.device):
                self.gaps.append(f"{contender.name}: {why}")
                return None
        looks *= results.looks
        pair = compare((a.name, b.name), times(first), times(second), looks, results.resolution)
        if pair is None:
            return None
        verdict: Verdict = pair.verdict
        low, high = pair.low or 0, pair.high or math.inf
        if verdict == "tied" and not 1 / (1 + AS_FAST) <= low <= high <= 1 + AS_FAST:
            verdict = "inconclusive"
        if bar and low <= bar <= high and (bar, verdict) != (1, "tied"):
            self.open.add(run)
        self.findings.append(
            Finding(
                what=f"{first.name} / {second.name}, {measure}",
                verdict=verdict,
                run=run,
                cell=f"{results.workload.model.name} at {results.workload.batch_size}",
                measure=measure,
                **pair.model_dump(include={"ratio", "low", "high"}),
            )
        )
        return self.findings[-1]

    def missing(self) -> Judgement:
        """Return the judgement of a claim that lacks a ratio."""
        if self.gaps:
            return "not_testable", self.gaps[0]
        return "inconclusive", "its trials have not run yet"


def _obstacle(contender: ContenderResult, role: Role, device: str) -> str | None:
    """Return why this contender's times say nothing of its role, if that is so."""
    if contender.status != "ok" or contender.device not in (None, device):
        return contender.reason or "on another device"
    if role.pipeline and (ran := contender.options.get("pipeline")) != role.pipeline:
        return f"it ran with pipeline={ran}, not {role.pipeline}"
    return None
