"""Runs rounds of trials until the stopping rule is met."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from suite.contract.options import Options, Turn
from suite.engine import forecast, trials
from suite.engine.disturbance import DisturbanceMonitor, Disturbed
from suite.engine.retry_policy import RetryPolicy
from suite.engine.runner import TrialFailed
from suite.engine.state import Entry, RunState
from suite.engine.turns import MostlyWaiting, NotEnoughMemory, take_turns
from suite.plan.rounds import rotation
from suite.workers.listener import Listener

#: Workers start one at a time, so that start-up can be measured, in the first round and in the
#: second of every so many. That start finds the files in memory, and shows whether all fit.
_START_ALONE_EVERY = 16
#: A contender's name, the options of its trial, and the call that adds that trial to a run.
Measured = tuple[str, Options, Callable[[RunState], None]]


class RoundScheduler:
    def __init__(self, state: RunState, policy: RetryPolicy) -> None:
        self.state, self.results = state, state.results
        self.policy = policy
        self.forecast_due = not state.has_trials
        #: The contenders that sit this round out, because their intervals are narrow enough.
        self.resting: set[str] = set()
        #: Trials that ran before parity. They enter the results only after it.
        self.held: list[Measured] = []

    def preview(self, entries: list[Entry]) -> None:
        """Run the first trials of these contenders ahead of parity, and show their times."""
        state, turn, shown = self.state, self.policy.choose_turn(), [name for name, *_ in self.held]
        entries = [entry for entry in entries if entry[1].name not in shown]
        if turn == "serial" or len(entries) < 2 or state.has_trials:
            return
        try:
            self.held += self._attempt(0, self.policy.next_group(entries, turn), turn)
        except Disturbed as disturbed:
            self.policy.on_disturbance(disturbed.cause, 0)
        if len(self.held) > len(shown):
            copy = state.results.model_copy(deep=True)
            trial_run = replace(state, results=copy, on_save=lambda _: None, progress=Listener())
            for *_, record in self.held:
                record(trial_run)
            trial_run.save()
            state.progress.round_done(copy)

    def run(self, force_round: bool) -> None:
        """`force_round` runs a round even if the rule is met, for a contender's second try."""
        last = max((t.round for c in self.results.contenders for t in c.trials), default=-1)
        # A serial round that an interruption cut short is finished first.
        may_finish_last = not force_round and last >= 0 and self.policy.choose_turn() == "serial"
        round = last if may_finish_last and self._pending(last) else last + 1
        options = {result.name: contender.options for contender, result in self.state.active()}
        for name, timed_with, record in self.held:
            if options.get(name) == timed_with:
                record(self.state)
        self.state.save()
        while self.state.active() and (force_round or round == last or self._plan_next_round()):
            try:
                while pending := self._pending(round):
                    turn = self.policy.choose_turn()
                    group = self.policy.next_group(pending, turn)
                    for *_, record in self._attempt(round, group, turn):
                        record(self.state)
                    self.state.save()
            except Disturbed as disturbed:
                self.policy.on_disturbance(disturbed.cause, round)
            else:
                self.policy.on_round_kept()
                round += 1
                force_round = False
                self.state.progress.round_done(self.results)
        self.results.complete = True
        self.state.save()

    def _pending(self, round: int) -> list[Entry]:
        """Return the contenders that have no trial in this round yet, in the round's order."""
        entries = rotation([e for e in self.state.active() if e[1].name not in self.resting], round)
        return [entry for entry in entries if round not in entry[1].by_round()]

    def _plan_next_round(self) -> bool:
        """Choose who rests in the next round, and return whether there is to be one."""
        rule, active = (
            self.state.plan.rule,
            {result.name: result for _, result in self.state.active()},
        )
        rounds = min(len(result.trials) for result in active.values())
        pairs = [pair for pair in self.results.comparisons if {pair.a, pair.b} <= active.keys()]
        if self.results.has_two_answers and rule.may_stop_early and rounds >= rule.min_rounds:
            roles = {name: result.role or "" for name, result in active.items()}
            wanted = rule.roles_to_time(pairs, roles)
            self.resting = {name for name in active if roles[name] not in wanted}
        timed = [result for name, result in active.items() if name not in self.resting]
        round_s = self.results.model_copy(update={"contenders": timed}).round_s
        return bool(timed) and not rule.done(rounds, pairs, self.state.elapsed_s, round_s)

    def _attempt(self, round: int, entries: list[Entry], turn: Turn) -> list[Measured]:
        """Run a trial of each in turns. Return nothing if that has to be tried again."""
        state, policy = self.state, self.policy
        names = [result.name for _, result in entries]
        what = names[0] if len(names) == 1 else f"{len(names)} contenders take turns"
        state.progress.step(f"round {round + 1}: {what}", forecast.seconds_left(state))
        # These rounds also measure start-up and the ceiling.
        again = policy.kept_rounds % _START_ALONE_EVERY == 1 and not state.plan.settings.quick
        thorough = policy.kept_rounds == 0 or again
        monitor = DisturbanceMonitor(state.pauses, policy.redoable(), state.plan.gpus, state.nodes)
        try:
            outcomes = take_turns(
                [trials.specify(state, entry, thorough) for entry in entries],
                state.plan.device,
                monitor,
                slices=turn == "slices",
                start_alone=thorough or state.plan.always_time_startup,
                on_first_epoch=self._on_first_epoch,
            )
        except TrialFailed as failed:
            policy.on_failure(failed, among_others=len(entries) > 1)
        except NotEnoughMemory:
            policy.on_not_enough_memory(entries)
        except MostlyWaiting as waiting:
            policy.on_mostly_waiting(waiting.name)
        else:
            unsliced: Turn = "serial" if len(entries) == 1 else "epochs"
            policy.on_trials_kept(names, monitor.disturbance)
            record = partial(trials.record, round=round, unsliced=unsliced, monitor=monitor)
            return [
                (
                    contender.name,
                    contender.options,
                    partial(record, contender=contender, outcome=outcome),
                )
                for (contender, _), outcome in zip(entries, outcomes, strict=True)
            ]
        return []

    def _on_first_epoch(self, seconds: float) -> None:
        if self.forecast_due:
            self.forecast_due = False
            forecast.warn_after_first_epoch(self.state, seconds)
