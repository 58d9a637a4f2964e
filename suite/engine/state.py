"""The state of a run in progress, which all parts of the engine share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from suite.engine.disturbance import PauseDetector
from suite.plan.candidates import with_choice
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.results.intervals import summarize
from suite.results.schema import Choice, ContenderResult, Results
from suite.workers.listener import Listener
from suite.workers.replica_group import OtherNodes

#: A contender, and its part of the results.
Entry = tuple[Contender, ContenderResult]


@dataclass
class RunState:
    plan: Plan
    results: Results
    on_save: Callable[[Results], None]
    progress: Listener
    pauses: PauseDetector
    nodes: OtherNodes | None
    folder: Path | None = None

    def __post_init__(self) -> None:
        self.started_s = self.pauses.awake_s() - self.results.elapsed_s

    @property
    def elapsed_s(self) -> float:
        """The run's time so far, including that before a resume and excluding pauses."""
        return self.pauses.awake_s() - self.started_s

    @property
    def has_trials(self) -> bool:
        return any(result.trials for result in self.results.contenders)

    def active(self) -> list[Entry]:
        pairs = zip(self.plan.contenders, self.results.contenders, strict=True)
        return [(contender, result) for contender, result in pairs if result.active]

    def save(self) -> None:
        """Bring the results' summary up to date, and hand them to `on_save`."""
        self.results.elapsed_s = self.elapsed_s
        if turns := {trial.turn for result in self.results.contenders for trial in result.trials}:
            self.results.schedule = "serial" if turns == {"serial"} else "turns"
        self.results.work = self.results.parity_outcome()
        summarize(self.results)
        self.on_save(self.results)

    def apply_choice(self, contender: Contender, choice: Choice) -> None:
        chosen = with_choice(self.plan, contender, choice.options)
        contenders = (chosen if c.name == chosen.name else c for c in self.plan.contenders)
        self.plan = replace(self.plan, contenders=tuple(contenders))
        result = self.results.contender(chosen.name)
        result.choice, result.options = choice, dict(chosen.options)
        self.save()

    def warn(self, text: str) -> None:
        if text not in self.results.warnings:
            self.results.warnings.append(text)
            self.progress.warn(text)

    def record_parity_failure(self, result: ContenderResult, problem: str) -> None:
        result.reason = result.reason or problem
        result.status = "ok" if self.plan.settings.unchecked else "parity_failed"

    def record_device(self, result: ContenderResult, device: str) -> None:
        result.device = device
        if device != self.plan.device.id:
            self.warn(
                f"{result.name} ended up on {device}, not {self.plan.device.id}, so it is not "
                "ranked against the others. Run `epochbench doctor`."
            )
