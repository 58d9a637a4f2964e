"""The stored form of a study. Fields may be added; none may be removed or change its meaning."""

from typing import Literal

from pydantic import PositiveFloat

from suite.results.facts import Record
from suite.results.schema import Document, Results, SearchStep, Verdict

ClaimVerdict = Literal["reproduced", "not_reproduced", "inconclusive", "not_testable"]


class Finding(Record):
    """One measured ratio behind a claim."""

    what: str
    ratio: PositiveFloat
    low: PositiveFloat | None
    high: PositiveFloat | None
    verdict: Verdict
    run: str


class ClaimResult(Record):
    id: str
    verdict: ClaimVerdict
    reason: str
    claim: str
    source: str
    rule: str
    #: How this machine and workload differ from the author's.
    differences: str
    evidence: list[Finding] = []


class Tuning(Record):
    implementation: str
    steps: list[SearchStep] = []
    #: The search's winner, and the contender that fresh trials support.
    candidate: str | None = None
    recommended: str | None = None


class Study(Document):
    """Several runs that answer one question."""

    kind: Literal["sweep", "pipelines", "claims", "tune"]
    runs: dict[str, Results] = {}
    claims: list[ClaimResult] = []
    tuning: list[Tuning] = []

    def all_runs(self) -> dict[str, Results]:
        return self.runs
