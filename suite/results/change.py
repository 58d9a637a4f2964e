"""Did it get slower? Compares two stored runs, or two contenders of one run."""

from dataclasses import dataclass, field

from suite.errors import BadInput
from suite.results.intervals import compare_unpaired, verdict
from suite.results.schema import Document, Results


@dataclass(frozen=True)
class Change:
    """`ratio` is the new time over the old."""

    contender: str
    old_s: float
    new_s: float
    ratio: float
    low: float | None
    high: float | None
    verdict: str

    def words(self) -> tuple[str, str]:
        bounds = (
            f"{self.low - 1:+.1%} to {self.high - 1:+.1%}" if self.low and self.high else "none"
        )
        return f"{self.ratio - 1:+.1%}", bounds


@dataclass
class Changes:
    changes: list[Change] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    #: Contenders that failed in the new run, and that the old one had not ranked either.
    failed: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: What `--fail-slower` objects to.
    failures: list[str] = field(default_factory=list)

    def gate(self, percent: float) -> None:
        limit = 1 + percent / 100
        self.failures = [f"{name} has gone missing." for name in self.missing]
        self.failures += [f"{name} failed in the new run." for name in self.failed]
        if not self.changes and not self.failures:
            self.failures.append("Nothing was compared, so a slowdown cannot be ruled out.")
        for change in self.changes:
            size, bounds = change.words()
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
    if differences := old.workload.differences(new.workload):
        raise BadInput(
            f"The runs have different workloads: {'; '.join(differences)}. "
            f"Repeat the old one with: {old.command or 'the same flags'}"
        )
    found = Changes(differences=old.machine.differences(new.machine))
    found.warnings.append(
        "Separate runs also differ by the machine's drift, which these intervals do not cover. "
        "To interleave two environments, run IMPLEMENTATION:python=OLD IMPLEMENTATION:python=NEW."
    )
    before, after = ({c.name: c for c in run.contenders if c.ranked} for run in (old, new))
    found.missing = [name for name in before if name not in after]
    broken = [c.name for c in new.contenders if c.status in ("failed", "parity_failed")]
    found.failed = [name for name in broken if name not in before]
    found.differences += [
        f"{name} is ranked in the new run only" for name in after if name not in before
    ]
    if len({old.workload.model.fingerprint, new.workload.model.fingerprint} - {None}) > 1:
        found.differences.append("the model's operations, or a file that its code imports")
    if old.schedule != new.schedule:
        found.differences.append(f"schedule ({old.schedule} against {new.schedule})")
    shared = [name for name in before if name in after]
    for name in shared:
        a, b = before[name], after[name]
        times = (list(contender.by_round().values()) for contender in (b, a))
        ratio = compare_unpaired(next(times), next(times), len(shared))
        outcome = verdict(ratio, new.resolution)
        found.changes.append(
            Change(name, a.seconds, b.seconds, ratio.estimate, ratio.low, ratio.high, outcome)
        )
        was, now = ({**c.versions, **c.options, "device": c.device} for c in (a, b))
        found.differences += [
            f"{name}'s {key} ({was[key]} against {now[key]})"
            for key in was
            if key in now and was[key] != now[key]
        ]
    return found


def within_run(results: Results) -> Changes:
    """Every later contender against the first."""
    old, found = results.contenders[0], Changes()
    for new in results.contenders[1:]:
        if pair := results.comparison(new.name, old.name):
            found.changes.append(
                Change(
                    new.name,
                    old.seconds,
                    new.seconds,
                    pair.ratio,
                    pair.low,
                    pair.high,
                    pair.verdict,
                )
            )
        else:
            found.missing = list(dict.fromkeys([*found.missing, (new if old.ranked else old).name]))
    return found
