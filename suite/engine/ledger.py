"""A run's results while they are being made: what is known so far, kept on disk."""

from collections.abc import Callable

from suite.engine.disturbance import Pauses
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.results.intervals import summarize
from suite.results.schema import ContenderResult, Results
from suite.workers.listener import Listener
from suite.workers.team import OtherNodes

#: A contender, and its part of the results.
Entry = tuple[Contender, ContenderResult]


class Ledger:
    def __init__(
        self,
        plan: Plan,
        results: Results,
        store: Callable[[Results], None],
        progress: Listener,
        pauses: Pauses,
        nodes: OtherNodes | None = None,
    ) -> None:
        self.nodes = nodes
        self.plan, self.results, self.store, self.progress = plan, results, store, progress
        self.pauses, self.started = pauses, pauses.awake_s() - results.elapsed_s
        for warning in filter(None, [results.unused_gpu, *results.warnings]):
            progress.warn(warning)

    @property
    def elapsed_s(self) -> float:
        return self.pauses.awake_s() - self.started

    def active(self) -> list[Entry]:
        pairs = zip(self.plan.contenders, self.results.contenders, strict=True)
        return [(contender, result) for contender, result in pairs if result.active]

    def save(self) -> None:
        self.results.elapsed_s = self.elapsed_s
        if turns := {trial.turn for result in self.results.contenders for trial in result.trials}:
            self.results.schedule = "serial" if turns == {"serial"} else "turns"
        self.results.work = self.results.parity_outcome()
        summarize(self.results)
        self.store(self.results)

    def warn(self, text: str) -> None:
        if text not in self.results.warnings:
            self.results.warnings.append(text)
            self.progress.warn(text)

    def judge(self, result: ContenderResult, problem: str | None) -> None:
        if problem:
            result.reason = result.reason or problem
            result.status = "ok" if self.plan.settings.unchecked else "parity_failed"

    def place(self, result: ContenderResult, device: str) -> None:
        result.device = device
        if device != self.plan.device.id:
            self.warn(
                f"{result.name} ended up on {device}, not {self.plan.device.id}, so it is not "
                "ranked against the others. Run `epochbench doctor`."
            )
