"""What happens when a round goes wrong: it is redone, or the run goes on in a safer way."""

from collections import Counter

from suite.contract.options import Turn
from suite.contract.registry import implementation
from suite.engine import disturbance
from suite.engine.ledger import Ledger
from suite.engine.runner import TrialFailed
from suite.plan.machine import cpu_quota
from suite.results.schema import Disturbance

#: How many rounds one command may redo in a run, by cause. Five kept rounds earn one more.
REDOS: dict[Disturbance, int] = {"busy": 3, "paused": 10}
QUIET_WAIT_S = 20
_FINEST_FIRST: tuple[Turn, ...] = ("slices", "epochs", "serial")


class Setbacks:
    def __init__(self, ledger: Ledger, always_busy: bool) -> None:
        self.ledger, self.plan = ledger, ledger.plan
        #: Redoing did not find a quiet spell, and none has come since.
        self.always_busy = always_busy
        self.redone: Counter[Disturbance] = Counter()
        self.failures_in_a_row: Counter[str] = Counter()
        self.kept_rounds = 0
        #: How many trials each had before a resume. Nothing that happens now can spoil those.
        self.inherited = {c.name: len(c.trials) for c in ledger.results.contenders}
        self.waits = self.crowded = False
        #: The contender whose failures among others made the run go serial.
        self.suspect: str | None = None

    def turn(self) -> Turn:
        """The finest interleaving that is sound for all who take part."""
        plan, limits = self.plan, []
        for contender, _ in self.ledger.active():
            limits.append(implementation(contender.implementation).finest_turn(contender.options))
            if limits[-1] == "serial" and plan.settings.schedule != "serial":
                self._go_serial(f"{contender.name} cannot take turns")
        if plan.one_process_at_a_time and plan.settings.schedule != "serial" and len(limits) > 1:
            limits.append("serial")
            self._go_serial("the GPU is in exclusive-process mode")
        if plan.settings.schedule == "serial" or self.crowded or self.suspect or len(limits) < 2:
            return "serial"
        # A GPU works on while its host is suspended. Loading alone follows training in one trial,
        # with epochs of quite another length. Replicas wait for each other. A CPU quota is
        # granted for a tenth of a second at a time, so one slice could use up the next one's.
        replicas = any(contender.replicas for contender in plan.contenders)
        if self.waits or plan.device.id != "cpu" or plan.also_load or replicas or cpu_quota():
            limits.append("epochs")
        return max(limits, key=_FINEST_FIRST.index)

    def redoable(self) -> set[Disturbance]:
        earned = self.kept_rounds // 5
        causes = {cause for cause, limit in REDOS.items() if self.redone[cause] < limit + earned}
        return causes - {"busy"} if self.always_busy or self.plan.hint else causes

    def kept(self, names: list[str], disturbed: Disturbance | None) -> None:
        for name in names:
            self.failures_in_a_row[name] = 0
        self.always_busy = disturbed == "busy" and (self.always_busy or not self.plan.hint)

    def disturbed(self, cause: Disturbance, round: int) -> None:
        self.redone[cause] += 1
        self.ledger.results.redone.append(cause)
        for result in self.ledger.results.contenders:
            if result.trials[self.inherited[result.name] :] and result.trials[-1].round == round:
                result.trials.pop()
        self.ledger.save()
        what = "was paused" if cause == "paused" else "was disturbed by other programs"
        self.ledger.progress.step(f"round {round + 1} {what}, and is thrown away")
        if cause == "busy":
            disturbance.wait_for_quiet(QUIET_WAIT_S, self.plan.gpus)

    def failed(self, failed: TrialFailed, among_others: bool) -> None:
        result, failure = self.ledger.results.contender(failed.name), failed.failure
        result.failures.append(failure.reason)
        self.failures_in_a_row[result.name] += 1
        again = failure.status == "failed" and not self.plan.hint
        if again and self.failures_in_a_row[result.name] == 1:
            self.ledger.progress.step(f"{result.name} failed, and is tried again: {failure.reason}")
        elif again and among_others and (failure.out_of_memory or self.plan.device.id != "cpu"):
            self.suspect = result.name  # It may only need the memory, or the GPU, to itself.
        else:
            result.gave_up = bool(result.trials)
            if not result.trials:
                result.status, result.reason = failure.status, failure.reason
            self.suspect = None if self.suspect == result.name else self.suspect
        self.ledger.save()

    def round_over(self) -> None:
        self.kept_rounds += 1
        if self.suspect:
            self._go_serial(f"{self.suspect} failed beside the others and ran alone")

    def no_room(self) -> None:
        self.crowded = True
        self._go_serial("the workers may not fit in memory together")

    def waited(self, name: str) -> None:
        self.waits = True
        self.ledger.warn(
            f"{name} spent much of its epochs waiting, which slices could hide, so the workers "
            "went on in turns of whole epochs."
        )

    def _go_serial(self, why: str) -> None:
        self.ledger.warn(f"Trials ran one after another, which widens the intervals: {why}.")
