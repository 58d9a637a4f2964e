"""Decides what follows when a round goes wrong: a retry, or a safer kind of turn."""

from collections import Counter

from suite.contract.options import Turn
from suite.contract.registry import implementation
from suite.engine import disturbance
from suite.engine.record import reason_to_store
from suite.engine.runner import TrialFailed
from suite.engine.state import Entry, RunState
from suite.results.schema import Disturbance
from suite.workers.limits import cpu_quota

#: How many rounds one command may redo in a run, by cause. Five kept rounds earn one more.
_REDOS: dict[Disturbance, int] = {"busy": 3, "paused": 10}
_QUIET_WAIT_S = 20


class RetryPolicy:
    def __init__(self, state: RunState, always_busy: bool) -> None:
        self.state, self.plan = state, state.plan
        #: Redoing rounds found no quiet spell, and none has come since.
        self.always_busy = always_busy
        self.redone: Counter[Disturbance] = Counter()
        self.failures_in_a_row: Counter[str] = Counter()
        self.kept_rounds = 0
        #: How many trials each contender had before a resume. No disturbance can spoil those.
        self.earlier_trials = {c.name: len(c.trials) for c in state.results.contenders}
        self.slices_unsound = self.short_of_memory = False
        #: Only the contenders of one answer fit in memory together.
        self.by_answer = False
        #: The contender whose failures beside the others made the run go serial.
        self.suspect: str | None = None

    def choose_turn(self) -> Turn:
        """Return the finest kind of turn that is sound for all active contenders."""
        plan = self.plan
        if plan.settings.schedule == "serial":
            return "serial"
        finest = []
        for contender, _ in self.state.active():
            finest.append(implementation(contender.implementation).finest_turn(contender.options))
            if finest[-1] == "serial":
                self._warn_serial(f"{contender.name} cannot take turns")
        loaders = (plan.assignment(each).workload.data.loader for each, _ in self.state.active())
        if len(finest) > 1 and any(loader and loader.autotunes for loader in loaders):
            self._warn_serial(
                "turns would lengthen the stalls of your tf.data pipeline's autotuner"
            )
            return "serial"
        if plan.one_process_at_a_time and len(finest) > 1:
            self._warn_serial("the GPU is in exclusive-process mode")
            return "serial"
        if "serial" in finest or self.short_of_memory or self.suspect or len(finest) < 2:
            return "serial"
        needs_whole_epochs = (
            "epochs" in finest
            or self.slices_unsound
            or plan.device.id != "cpu"  # A GPU works on while its host is suspended.
            or plan.workload.inference  # A suspension would count towards a request's latency.
            or plan.also_time_loading  # Epochs of loading and of training differ in length.
            or any(contender.replicas for contender in plan.contenders)  # They wait for each other.
            or cpu_quota()  # It is granted 0.1 s at a time, so a slice could use up the next one's.
        )
        return "epochs" if needs_whole_epochs else "slices"

    def next_group(self, pending: list[Entry], turn: Turn) -> list[Entry]:
        """Return those of the pending contenders that take turns together next."""
        if turn == "serial":
            return pending[:1]
        return [e for e in pending if not self.by_answer or e[1].role == pending[0][1].role]

    def redoable(self) -> set[Disturbance]:
        """Return the causes for which a round would still be thrown away and run again."""
        earned = self.kept_rounds // 5
        causes = {cause for cause, limit in _REDOS.items() if self.redone[cause] < limit + earned}
        return causes - {"busy"} if self.always_busy or self.plan.settings.quick else causes

    def on_trials_kept(self, names: list[str], disturbed: Disturbance | None) -> None:
        for name in names:
            self.failures_in_a_row[name] = 0
        self.always_busy = disturbed == "busy"

    def on_round_kept(self) -> None:
        self.kept_rounds += 1
        if self.suspect:
            self._warn_serial(f"{self.suspect} failed beside the others and ran alone")

    def on_disturbance(self, cause: Disturbance, round: int) -> None:
        """Throw away the round's trials, so that it is run again."""
        self.redone[cause] += 1
        self.state.results.redone.append(cause)
        for result in self.state.results.contenders:
            new_trials = result.trials[self.earlier_trials[result.name] :]
            if new_trials and new_trials[-1].round == round:
                result.trials.pop()
        self.state.save()
        what = "was paused" if cause == "paused" else "was disturbed by other programs"
        self.state.progress.step(f"round {round + 1} {what}, and is thrown away")
        if cause == "busy":
            disturbance.wait_for_quiet(_QUIET_WAIT_S, self.plan.gpus)

    def on_failure(self, failed: TrialFailed, among_others: bool) -> None:
        """Let the contender try again, try alone, or drop out."""
        name, failure = failed.name, failed.failure
        result = self.state.results.contender(name)
        result.failures.append(reason_to_store(self.state.results, failure))
        self.failures_in_a_row[name] += 1
        retry = failure.status == "failed"
        if retry and self.failures_in_a_row[name] == 1:
            self.state.progress.step(f"{name} failed, and is tried again: {failure.reason}")
        elif retry and among_others and (failure.out_of_memory or self.plan.device.id != "cpu"):
            self.suspect = name  # It may only need the memory, or the GPU, to itself.
        else:
            result.gave_up = bool(result.trials)
            if not result.trials:
                result.status, result.reason = failure.status, failure.reason
            if self.suspect == name:
                self.suspect = None
        self.state.save()

    def on_not_enough_memory(self, entries: list[Entry]) -> None:
        if self.state.results.has_two_answers and len({result.role for _, result in entries}) > 1:
            self.by_answer = True
            self.state.warn(
                "Each answer's contenders took turns apart from the other's, which widens the "
                "intervals of what tuning gains: all workers may not fit in memory together."
            )
        else:
            self.short_of_memory = True
            self._warn_serial("the workers may not fit in memory together")

    def on_mostly_waiting(self, name: str) -> None:
        self.slices_unsound = True
        self.state.warn(
            f"{name} spent much of its epochs waiting, which slices could hide, so the workers "
            "went on in turns of whole epochs."
        )

    def _warn_serial(self, why: str) -> None:
        self.state.warn(f"Trials ran one after another, which widens the intervals: {why}.")
