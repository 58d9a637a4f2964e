"""Takes ratios from a study's runs for a claim's rule, and notes those that are missing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from suite.results.intervals import compare
from suite.results.schema import ContenderResult, Results
from suite.results.study import ClaimVerdict, Finding
from suite.studies.claim_roles import Role

Times = Callable[[ContenderResult], Mapping[int, float]]
Judgement = tuple[ClaimVerdict, str]


@dataclass
class Evidence:
    """Takes ratios from the runs, and keeps those that a rule asked for."""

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
        times: Times = ContenderResult.by_round,
    ) -> Finding | None:
        if run not in self.runs:
            return None
        results = self.runs[run]
        cast = {contender.role: contender for contender in results.contenders}
        if a.name not in cast or b.name not in cast:
            return None
        pair = cast[a.name], cast[b.name]
        for contender, role in zip(pair, (a, b), strict=True):
            if why := _obstacle(contender, role, results.device):
                self.gaps.append(f"{contender.name}: {why}")
                return None
        looks += results.may_stop_early
        found = compare((a.name, b.name), times(pair[0]), times(pair[1]), looks, results.resolution)
        if found is None:
            return None
        fields = found.model_dump(include={"ratio", "low", "high", "verdict"})
        label = f"{pair[0].name} / {pair[1].name}, {what}"
        self.findings.append(Finding(what=label, run=run, **fields))
        return self.findings[-1]

    def missing(self) -> Judgement:
        if self.gaps:
            return "not_testable", self.gaps[0]
        return "inconclusive", "its trials have not run yet"


def _obstacle(contender: ContenderResult, role: Role, device: str) -> str | None:
    """Why this contender's times say nothing of its role."""
    if contender.status != "ok" or contender.device not in (None, device):
        return contender.reason or "on another device"
    if role.pipeline and (ran := contender.options.get("pipeline")) != role.pipeline:
        return f"it ran with pipeline={ran}, not {role.pipeline}"
    return None
