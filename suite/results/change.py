"""Did it get slower? Compares two stored runs, or two contenders of one run."""

from dataclasses import dataclass, field

from suite.errors import BadInput
from suite.results.facts import FINGERPRINT_DIFFERENCE, describe_differences
from suite.results.intervals import compare_unpaired, verdict
from suite.results.schema import Document, Results

_DRIFT_WARNING = (
    "Separate runs also differ by the machine's drift, which these intervals do not cover. "
    "To interleave two environments, run IMPLEMENTATION:python=OLD IMPLEMENTATION:python=NEW."
)


@dataclass(frozen=True)
class Change:
    """The change in one contender's epoch time. `ratio` is the new time over the old."""

    contender: str
    old_s: float
    new_s: float
    ratio: float
    low: float | None
    high: float | None
    verdict: str

    def as_percentages(self) -> tuple[str, str]:
        """Return the change and its interval as text."""
        bounds = (
            f"{self.low - 1:+.1%} to {self.high - 1:+.1%}" if self.low and self.high else "none"
        )
        return f"{self.ratio - 1:+.1%}", bounds


@dataclass
class Changes:
    """The outcome of a comparison. `report OLD NEW --json` prints these fields."""

    changes: list[Change] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    #: Contenders that failed in the new run, and that the old one had not ranked either.
    failed: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: What `--fail-slower` objects to.
    failures: list[str] = field(default_factory=list)

    def record_failures(self, percent: float) -> None:
        """Record as a failure whatever is, or may be, more than `percent` slower."""
        limit = 1 + percent / 100
        self.failures = [f"{name} has gone missing." for name in self.missing]
        self.failures += [f"{name} failed in the new run." for name in self.failed]
        if not self.changes and not self.failures:
            self.failures.append("Nothing was compared, so a slowdown cannot be ruled out.")
        for change in self.changes:
            size, bounds = change.as_percentages()
            if change.low and change.low > limit:
                self.failures.append(
                    f"{change.contender} is more than {percent:g}% slower: {size} (95% "
                    f"interval {bounds})."
                )
            elif not change.high or change.high > limit:
                self.failures.append(
                    f"The run was too noisy to tell whether {change.contender} is {percent:g}% "
                    f"slower (95% interval {bounds}). Use more --rounds."
                )


def between_runs(old: Document, new: Document) -> Changes:
    if not isinstance(old, Results) or not isinstance(new, Results):
        raise BadInput("Only single runs can be compared. Give one subfolder of each study.")
    if differences := old.workload.differences(new.workload, allow_upgrades=True):
        raise BadInput(
            f"The runs have different workloads: {'; '.join(differences)}. "
            f"Repeat the old one with: {old.command or 'the same flags'}"
        )
    before, after = ({c.name: c for c in run.contenders if c.ranked} for run in (old, new))
    shared = [name for name in before if name in after]
    differences = old.machine.differences(new.machine)
    differences += [f"{name} is ranked in the new run only" for name in after if name not in before]
    if old.workload.ran_other_operations(new.workload):
        differences.append(FINGERPRINT_DIFFERENCE)
    differences += describe_differences({"schedule": old.schedule}, {"schedule": new.schedule})
    changes = []
    for name in shared:
        a, b = before[name], after[name]
        ratio = compare_unpaired(b.round_times(), a.round_times(), looks=len(shared))
        outcome = verdict(ratio, new.resolution)
        changes.append(
            Change(name, a.seconds, b.seconds, ratio.estimate, ratio.low, ratio.high, outcome)
        )
        setups = ({**c.versions, **c.options, "device": c.device} for c in (a, b))
        differences += [f"{name}'s {text}" for text in describe_differences(*setups)]
    failed = [c.name for c in new.contenders if c.status in ("failed", "parity_failed")]
    return Changes(
        changes,
        missing=[name for name in before if name not in after],
        failed=[name for name in failed if name not in before],
        differences=differences,
        warnings=[_DRIFT_WARNING],
    )


def within_run(results: Results) -> Changes:
    """Compare every later contender with the first."""
    old, *later = results.contenders
    changes, missing = [], []
    for new in later:
        if pair := results.comparison(new.name, old.name):
            estimate = pair.ratio, pair.low, pair.high
            changes.append(Change(new.name, old.seconds, new.seconds, *estimate, pair.verdict))
        else:
            missing.append(new.name if old.ranked else old.name)
    return Changes(changes, list(dict.fromkeys(missing)))
