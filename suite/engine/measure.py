"""Runs rounds of trials until the stopping rule is met."""

from suite.contract.options import Turn
from suite.engine import forecast, trials
from suite.engine.disturbance import DisturbanceMonitor, Disturbed
from suite.engine.retry_policy import RetryPolicy
from suite.engine.runner import TrialFailed
from suite.engine.state import Entry, RunState
from suite.engine.turns import MostlyWaiting, NotEnoughMemory, take_turns
from suite.plan.rounds import rotation

#: Workers start one at a time, so that start-up can be measured, in the first round and in the
#: fifth of every so many. Five rounds thus include a start that finds the files in memory.
_START_ALONE_EVERY = 16


class RoundScheduler:
    def __init__(self, state: RunState, policy: RetryPolicy) -> None:
        self.state, self.plan, self.results = state, state.plan, state.results
        self.policy = policy
        self.forecast_due = not state.has_trials
        #: The contenders that sit this round out, because their intervals are narrow enough.
        self.resting: set[str] = set()

    def run(self, force_round: bool) -> None:
        """`force_round` runs a round even if the rule is met, for a contender's second try."""
        last = max((t.round for c in self.results.contenders for t in c.trials), default=-1)
        # A serial round that an interruption cut short is finished first.
        may_finish_last = not force_round and last >= 0 and self.policy.choose_turn() == "serial"
        round = last if may_finish_last and self._pending(last) else last + 1
        while self.state.active() and (force_round or round == last or self._plan_next_round()):
            try:
                while self._pending(round):
                    self._attempt(round)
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
        rule, active = self.plan.rule, {result.name: result for _, result in self.state.active()}
        rounds = min(len(result.trials) for result in active.values())
        pairs = [pair for pair in self.results.comparisons if {pair.a, pair.b} <= active.keys()]
        if self.results.has_two_answers and rule.may_stop_early and rounds >= rule.min_rounds:
            roles = {name: result.role or "" for name, result in active.items()}
            wanted = rule.roles_to_time(pairs, roles)
            self.resting = {name for name in active if roles[name] not in wanted}
        timed = [result for name, result in active.items() if name not in self.resting]
        round_s = self.results.model_copy(update={"contenders": timed}).round_s
        return bool(timed) and not rule.done(rounds, pairs, self.state.elapsed_s, round_s)

    def _attempt(self, round: int) -> None:
        """Run the round's pending trials in turns, or only the next one if the run is serial."""
        state, policy = self.state, self.policy
        turn = policy.choose_turn()
        entries = self._pending(round)[: 1 if turn == "serial" else None]
        names = [result.name for _, result in entries]
        what = names[0] if len(names) == 1 else f"{len(names)} contenders take turns"
        state.progress.step(
            f"round {round + 1}: {what}", state.elapsed_s, forecast.seconds_left(state)
        )
        # These rounds also measure start-up and the ceiling.
        thorough = policy.kept_rounds == 0 or policy.kept_rounds % _START_ALONE_EVERY == 4
        monitor = DisturbanceMonitor(state.pauses, policy.redoable(), self.plan.gpus, state.nodes)
        try:
            outcomes = take_turns(
                [trials.specify(state, entry, thorough) for entry in entries],
                self.plan.device,
                monitor,
                slices=turn == "slices",
                start_alone=thorough or self.plan.always_time_startup,
                on_first_epoch=self._on_first_epoch,
            )
        except TrialFailed as failed:
            policy.on_failure(failed, among_others=len(entries) > 1)
        except NotEnoughMemory:
            policy.on_not_enough_memory()
        except MostlyWaiting as waiting:
            policy.on_mostly_waiting(waiting.name)
        else:
            unsliced: Turn = "serial" if len(entries) == 1 else "epochs"
            for entry, outcome in zip(entries, outcomes, strict=True):
                trials.record(state, entry, round, outcome, unsliced, monitor)
            policy.on_trials_kept(names, monitor.disturbance)
            state.save()

    def _on_first_epoch(self, seconds: float) -> None:
        if self.forecast_due:
            self.forecast_due = False
            forecast.warn_after_first_epoch(self.state, seconds)
