"""The stored form of a study. Fields may be added; none may be removed or change its meaning."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from suite.results.facts import Record
from suite.results.schema import Choice, Document, Results, SearchStep, Verdict

ClaimVerdict = Literal["reproduced", "not_reproduced", "as_fast", "inconclusive", "not_testable"]


class Finding(Record):
    """One measured ratio behind a claim."""

    what: str
    ratio: PositiveFloat
    low: PositiveFloat | None
    high: PositiveFloat | None
    verdict: Verdict
    run: str
    #: The model and batch size, such as "mlp at 32", and what was timed, such as "an epoch".
    cell: str = ""
    measure: str = ""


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


class BatchTry(Record):
    """A few steps at one batch size, in a process of its own."""

    size: PositiveInt
    #: On the run's device, and with all of the data that it keeps there.
    peak_bytes: int | None = None
    step_s: PositiveFloat | None = None
    #: Why it does not fit, or None if it does.
    problem: str | None = None


class BatchSearch(Record):
    contender: str
    tries: list[BatchTry] = []
    complete: bool = False

    @property
    def largest(self) -> BatchTry | None:
        return max((t for t in self.tries if not t.problem), key=lambda t: t.size, default=None)

    @property
    def too_large(self) -> BatchTry | None:
        return min((t for t in self.tries if t.problem), key=lambda t: t.size, default=None)


class Study(Document):
    """Several runs that answer one question."""

    kind: Literal["sweep", "pipelines", "claims", "tune", "largest_batch", "explain"]
    runs: dict[str, Results] = {}
    claims: list[ClaimResult] = []
    tuning: list[Tuning] = []
    #: For `explain`: what an earlier race found, by the implementation's name.
    races: dict[str, Choice] = {}
    batches: list[BatchSearch] = []
    #: The limit of those searches. None is all of a GPU's memory.
    memory_limit_bytes: int | None = None

    def all_runs(self) -> dict[str, Results]:
        return self.runs
