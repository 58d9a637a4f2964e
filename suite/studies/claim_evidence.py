"""Finds contenders in a study's runs by their roles, and takes the ratios that claims need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from suite.contract.options import Value
from suite.plan.contenders import Contender
from suite.results.intervals import compare
from suite.results.schema import ContenderResult, Results
from suite.results.study import ClaimVerdict, Finding
from suite.studies.pipelines import loader_workers

#: A verdict and its reason.
Judgement = tuple[ClaimVerdict, str]


@dataclass(frozen=True)
class Role:
    """A contender that an experiment needs. Its results are found again by `name`."""

    name: str
    implementation: str = "pure_torch"
    tuned: bool = False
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
    findings: list[Finding] = field(default_factory=list)
    #: Why a ratio could not be taken.
    gaps: list[str] = field(default_factory=list)

    def ratio(
        self,
        run: str,
        a: Role,
        b: Role,
        what: str,
        looks: int = 1,
        times: Callable[[ContenderResult], Mapping[int, float]] = ContenderResult.by_round,
    ) -> Finding | None:
        """Record and return the time of `a` over that of `b`, or None if it is not known."""
        if not (results := self.runs.get(run)):
            return None
        by_role = {contender.role: contender for contender in results.contenders}
        if a.name not in by_role or b.name not in by_role:
            return None
        first, second = by_role[a.name], by_role[b.name]
        for contender, role in ((first, a), (second, b)):
            if why := _obstacle(contender, role, results.device):
                self.gaps.append(f"{contender.name}: {why}")
                return None
        looks += results.may_stop_early
        pair = compare((a.name, b.name), times(first), times(second), looks, results.resolution)
        if pair is None:
            return None
        fields = pair.model_dump(include={"ratio", "low", "high", "verdict"})
        self.findings.append(
            Finding(what=f"{first.name} / {second.name}, {what}", run=run, **fields)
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
