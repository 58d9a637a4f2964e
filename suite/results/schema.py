"""The stored form of a run. Fields may be added; none may be removed or change its meaning."""

from __future__ import annotations

import re
import statistics
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from suite.contract.options import Turn
from suite.contract.profile import Profile
from suite.results.facts import Machine, Record, WorkloadFacts

FORMAT_VERSION = 1
#: Matches the end of a contender's name: "#2" if it was given twice, and "@4" for its replicas.
NAME_SUFFIX = r"(?:#\d+)?(?:@\d+)?$"
Status = Literal["ok", "failed", "parity_failed", "unavailable"]
Verdict = Literal["faster", "slower", "tied", "inconclusive"]
Schedule = Literal["turns", "serial"]
Disturbance = Literal["busy", "paused"]
#: The roles of the default contenders. Each role gets an answer of its own.
AS_WRITTEN, AT_THEIR_BEST = "as written", "at their best"
#: With `--script`, this one takes the place of the first, and the second is about the lifted step.
YOUR_SCRIPT = "your script"
Work = Literal["same", "comparable", "different", "not_checked"]


class Check(Record):
    """The outcome of one parity check."""

    check: str
    error: float
    tolerance: float
    #: The tensor or batch where the error is, when there is one.
    where: str | None = None

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


class Estimate(Record):
    """A value and its 95% interval. One round gives no interval."""

    estimate: PositiveFloat
    low: PositiveFloat | None = None
    high: PositiveFloat | None = None


class Trial(Record):
    """What one fresh process of a contender measured in one round."""

    round: NonNegativeInt
    startup_s: Annotated[float, Field(ge=0)]
    first_epoch_s: PositiveFloat
    epoch_s: Annotated[list[PositiveFloat], Field(min_length=1)]
    peak_rss_bytes: int | None
    test_accuracy: float | None
    #: The task's score on the test split. Where that is the accuracy, both fields hold it.
    test_score: float | None = None
    peak_device_bytes: int | None = None
    #: `peak_rss_bytes` without what the steady allocator merely kept, if that is known.
    needed_bytes: int | None = None
    #: With replicas, the peak of each process and on each GPU. `peak_rss_bytes` is then the sum of
    #: the first list, and `peak_device_bytes` the largest of the second.
    process_rss_bytes: list[int] = []
    replica_device_bytes: list[int] = []
    #: The mean loss of every epoch, the first included. It is null where it was not finite.
    loss: list[float | None] = []
    #: Epochs of the pipeline alone, timed after training.
    load_s: list[PositiveFloat] = []
    #: With the user's loader: epochs on its batches preloaded, and with workers if it had none.
    preloaded_s: list[PositiveFloat] = []
    with_workers_s: list[PositiveFloat] = []
    #: In inference: the latency of up to 400 of its timed batches, and in some rounds the median
    #: latency of each of the framework's ways to predict.
    latency_s: list[PositiveFloat] = []
    alternatives_s: dict[str, PositiveFloat] = {}
    #: The mean power during its timed epochs, of what `Results.energy_source` names.
    watts: PositiveFloat | None = None
    #: In `explain`, where the time went in an epoch after the timed ones.
    profile: Profile | None = None
    #: For the user's own loop: the shares of its time in "loading", "training" and the "rest".
    phases: dict[str, float] = {}
    #: The trial's share of the time that its round took.
    wall_s: float = 0.0
    #: Cores that other programs kept busy meanwhile.
    other_load: float = 0.0
    #: How it was interleaved with the other trials of its round.
    turn: Turn = "serial"
    #: If false, start-up was not measured, and `startup_s` repeats the latest that was.
    started_alone: bool = True
    #: Why its round would have been redone, had the run not used up its retries.
    disturbed: Disturbance | None = None

    @property
    def median_s(self) -> float:
        return statistics.median(self.epoch_s)

    @property
    def job_s(self) -> float:
        """The time from the process's start to the end of its last epoch, without others' turns."""
        return self.startup_s + self.first_epoch_s + sum(self.epoch_s)


class SearchStep(Record):
    """One candidate in a search for the fastest options."""

    change: str
    contender: str
    #: An epoch's time, projected from a few steps.
    epoch_s: PositiveFloat | None = None
    #: The speed against the best candidate before it. So few steps make it only a hint.
    speedup: PositiveFloat | None = None
    outcome: str
    wall_s: float = 0.0
    #: How much longer its first steps took than later ones. Any compilation is in there.
    warm_up_s: float = 0.0


class Choice(Record):
    """What `tuned` came to, and the race that decided it."""

    #: The options that differ from stock.
    options: dict[str, str | int | bool] = {}
    #: The earlier leaders of the race, the latest first. They step in if it fails parity.
    runners_up: list[dict[str, str | int | bool]] = []
    steps: list[SearchStep] = []
    #: Whether the race was run by an earlier command.
    remembered: bool = False


class ContenderResult(Record):
    name: str
    status: Status
    device: str | None
    versions: dict[str, str] = {}
    options: dict[str, str | int | bool] = {}
    #: The options that were read back in the latest trial. They show what `auto` and 0 came to.
    options_in_effect: dict[str, str | int | bool] = {}
    parity: list[Check] = []
    epoch_s: Estimate | None = None
    trials: list[Trial] = []
    implementation: str = ""
    #: Why the status is not "ok", or under --unchecked why parity failed.
    reason: str | None = None
    #: The part that it plays in a study's experiment.
    role: str | None = None
    #: The number of replicas on all nodes together.
    replicas: PositiveInt = 1
    #: Whether torch.compile or XLA was in use.
    compiled: bool | None = None
    #: Whether `parity` is from an earlier run of the same work with the same software.
    parity_reused: bool = False
    #: Why each trial that failed did so.
    failures: list[str] = []
    #: Whether it failed twice in a row, and so took no further part. Earlier trials still count.
    gave_up: bool = False
    #: For a tuned contender, once its race is over.
    choice: Choice | None = None
    #: The name of its stand-alone training script in the results folder, and what that changes.
    script: str | None = None
    advice: list[str] = []
    #: The name of its latest profile's trace file in the results folder.
    trace: str | None = None

    @property
    def ranked(self) -> bool:
        return self.status == "ok" and self.epoch_s is not None

    @property
    def stock_name(self) -> str:
        """The name of the contender that it would be without tuning or options."""
        items = re.sub(NAME_SUFFIX, "", self.name).partition(":")[2].split(",")
        return self.implementation + ":script" * ("script" in items)

    @property
    def active(self) -> bool:
        """Whether it takes part in further rounds."""
        return self.status == "ok" and not self.gave_up

    @property
    def seconds(self) -> float:
        """The estimated epoch time. Only a ranked contender has one."""
        assert self.epoch_s is not None
        return self.epoch_s.estimate

    def median_of(self, field: str) -> float | None:
        """Return the median of a trial's field, over the trials that measured it."""
        trials = [trial for trial in self.trials if trial.started_alone or field != "startup_s"]
        values = [getattr(trial, field) for trial in trials]
        known = [value for value in values if value is not None]
        if known and len(trials) < len(self.trials):
            return statistics.median_low(known)  # Of so few start-ups, one may have read the disk.
        return statistics.median(known) if known else None

    @property
    def memory_bytes(self) -> float | None:
        """The host's memory that it needs, or the process's whole peak where that is not known."""
        return self.median_of("needed_bytes") or self.median_of("peak_rss_bytes")

    def job_s(self, epochs: int) -> float:
        """Return the projected time from the start of the process to the end of `epochs`."""
        fixed_s = sum(self.median_of(field) or 0 for field in ("startup_s", "first_epoch_s"))
        return fixed_s + (epochs - 1) * self.seconds

    def load_by_round(self) -> dict[int, float]:
        return {t.round: statistics.median(t.load_s) for t in self.trials if t.load_s}

    def job_by_round(self) -> dict[int, float]:
        return {trial.round: trial.job_s for trial in self.trials if trial.started_alone}

    def by_round(self) -> dict[int, float]:
        return {trial.round: trial.median_s for trial in self.trials}

    def round_times(self) -> list[float]:
        return list(self.by_round().values())


class Comparison(Record):
    """The time of `a` divided by that of `b`, with its 95% interval and the verdict on `a`."""

    a: str
    b: str
    ratio: PositiveFloat
    low: PositiveFloat | None
    high: PositiveFloat | None
    verdict: Verdict
    rounds: int = 0
    #: For an inconclusive one: about how many rounds in all would reach the resolution.
    rounds_needed: int | None = None
    #: From how many epochs on the faster one wins the whole job, start-up included.
    break_even_epochs: int | None = None

    def faster_first(self) -> Comparison:
        return self.flipped() if self.ratio > 1 else self

    def flipped(self) -> Comparison:
        opposite: dict[Verdict, Verdict] = {"faster": "slower", "slower": "faster"}
        return self.model_copy(
            update={
                "a": self.b,
                "b": self.a,
                "ratio": 1 / self.ratio,
                "low": self.high and 1 / self.high,
                "high": self.low and 1 / self.low,
                "verdict": opposite.get(self.verdict, self.verdict),
            }
        )


class ScriptFacts(Record):
    """What is known of the script that `--script` names."""

    #: The implementation that it is written for.
    implementation: str
    #: The steps in one of its own epochs, or 0 if that is not known.
    epoch_steps: NonNegativeInt = 0
    #: Why the other frameworks have no lifted step to train, if they have none.
    problem: str | None = None


class Document(Record):
    """What a run and a study both have."""

    format_version: Literal[1] = 1
    #: The name under which the cache keeps the hidden flags for --resume.
    id: Annotated[str, Field(pattern=r"^[0-9a-f]*$")] = ""
    created: str = ""
    #: The command that repeats it, and the flags that were given, which --resume reuses.
    command: str = ""
    flags: dict[str, Any] = {}
    #: The flags that are stored with a placeholder, because they are private.
    hidden_flags: list[str] = []
    #: The flags whose values were Python objects, and so are not stored.
    object_flags: list[str] = []
    complete: bool = True
    machine: Machine

    def all_runs(self) -> dict[str, Results]:
        """Return the runs by subfolder. A single run has the empty name."""
        raise NotImplementedError


class Results(Document):
    """One run: every contender on one workload."""

    workload: WorkloadFacts
    contenders: list[ContenderResult]
    comparisons: list[Comparison] = []
    device: str = "cpu"
    #: If the machine has a GPU and the run used the CPU: why, and the remedy.
    unused_gpu: str | None = None
    epochs: int = 0
    #: If it is not 0, a trial's epochs were cut to so many steps, and their times scaled up.
    timed_steps: int = 0
    resolution: PositiveFloat = 0.05
    #: If set, contenders are compared with this one alone.
    baseline: str | None = None
    elapsed_s: float = 0.0
    ceiling_gflops: PositiveFloat | None = None
    energy_source: str | None = None
    unchecked: bool = False
    warnings: list[str] = []
    #: The notices that most runs of its kind have.
    remarks: list[str] = []
    #: It is "turns" if any round was run that way.
    schedule: Schedule = "serial"
    #: One cause for each round that was thrown away and run again.
    redone: list[Disturbance] = []
    #: Whether narrow intervals may end the run, which the intervals must allow for.
    may_stop_early: bool = False
    #: How many intervals of its study share the risk of each of its own.
    looks: PositiveInt = 1
    skip_parity: bool = False
    #: Whether it was a quick look, which skips parity and races too.
    quick: bool = False
    #: Parity's outcome. None until it has one.
    work: Work | None = None
    #: Why the user's two ports could not be compared layer by layer to their end.
    unpaired: str | None = None
    #: What the user's code asks for and the run does not do.
    left_out: list[str] = []
    #: Whether the two ports' outputs are equal only without a last softmax or the like.
    compared_as_logits: bool = False
    script: ScriptFacts | None = None

    def all_runs(self) -> dict[str, Results]:
        return {"": self}

    def contender(self, name: str) -> ContenderResult:
        return next(contender for contender in self.contenders if contender.name == name)

    def ranking(self) -> list[ContenderResult]:
        """Return the ranked contenders that are on the run's device, fastest first."""
        ranked = [c for c in self.contenders if c.ranked and c.device == self.device]
        return sorted(ranked, key=lambda contender: contender.seconds)

    def comparison(self, a: str, b: str) -> Comparison | None:
        for pair in self.comparisons:
            if {pair.a, pair.b} == {a, b}:
                return pair if pair.a == a else pair.flipped()
        return None

    def answers(self) -> dict[str, Results]:
        """Return the part of the run behind each answer, by role. Most runs are one, unnamed."""
        if not self.has_two_answers:
            return {"": self}
        parts = {}
        for role in (YOUR_SCRIPT if self.script else AS_WRITTEN, AT_THEIR_BEST):
            own = {c.name: c for c in self.contenders if c.role == role}
            pairs = [pair for pair in self.comparisons if {pair.a, pair.b} <= own.keys()]
            changes = {"contenders": list(own.values()), "comparisons": pairs}
            parts[role] = self.model_copy(update=changes)
        return parts

    @property
    def has_two_answers(self) -> bool:
        first = YOUR_SCRIPT if self.script else AS_WRITTEN
        return {contender.role for contender in self.contenders} == {first, AT_THEIR_BEST}

    @property
    def unproven(self) -> bool:
        """Whether parity was skipped, or --unchecked has let in a contender that failed it."""
        return self.skip_parity or any(c.status == "ok" and c.reason for c in self.contenders)

    @property
    def tf32_disabled(self) -> bool:
        """Whether the run holds a CUDA device to true float32, unlike the frameworks' defaults."""
        return self.workload.precision == "float32" and self.device.startswith("cuda")

    def parity_outcome(self) -> Work | None:
        if self.skip_parity:
            return "not_checked"
        if self.unproven or any(c.status == "parity_failed" for c in self.contenders):
            return "different"
        if not any(c.status == "ok" and c.parity for c in self.contenders):
            return None
        return "comparable" if self.unpaired else "same"

    @property
    def round_s(self) -> float:
        """How long one round takes."""
        timed = [c.trials for c in self.contenders if c.active and c.trials]
        return sum(statistics.fmean(trial.wall_s for trial in trials) for trials in timed)
