"""Rounds of trials, until the stopping rule is met."""

from suite.contract.options import Turn
from suite.engine import forecast, trials
from suite.engine.disturbance import Disturbed, Watch
from suite.engine.ledger import Entry, Ledger
from suite.engine.retry_policy import Setbacks
from suite.engine.runner import TrialFailed
from suite.engine.turns import Crowded, Waited, take_turns
from suite.plan.rounds import rotation

#: Workers start one at a time, so that start-up can be measured, in the first round and in the
#: fifth of every so many. Five rounds thus include a start that finds the files in memory.
_ALONE_EVERY = 16


class Measurer:
    def __init__(self, ledger: Ledger, setbacks: Setbacks) -> None:
        self.ledger, self.setbacks = ledger, setbacks
        self.plan, self.results = ledger.plan, ledger.results
        self.forecast_due = not any(result.trials for result in self.results.contenders)

    def measure(self, owes_round: bool) -> None:
        """`owes_round` is for a contender that gets another try, whatever the rule says."""
        last = max((t.round for c in self.results.contenders for t in c.trials), default=-1)
        # A serial round that an interruption cut short is finished first.
        cut_short = not owes_round and last >= 0 and self.setbacks.turn() == "serial"
        round = last if cut_short and self.lacking(last) else last + 1
        while self.ledger.active() and (owes_round or round == last or not self.done()):
            try:
                while self.lacking(round):
                    self.attempt(round)
            except Disturbed as disturbed:
                self.setbacks.disturbed(disturbed.cause, round)
            else:
                self.setbacks.round_over()
                round, owes_round = round + 1, False
        self.results.complete = True
        self.ledger.save()

    def lacking(self, round: int) -> list[Entry]:
        entries = rotation(self.ledger.active(), round)
        return [entry for entry in entries if round not in entry[1].by_round()]

    def done(self) -> bool:
        active = {result.name: result for _, result in self.ledger.active()}
        rounds = min(len(result.trials) for result in active.values())
        pairs = [pair for pair in self.results.comparisons if {pair.a, pair.b} <= active.keys()]
        return self.plan.rule.done(rounds, pairs, self.ledger.elapsed_s, self.results.round_s)

    def attempt(self, round: int) -> None:
        """All of a round's trials in turns, or its next serial one."""
        ledger, setbacks, turn = self.ledger, self.setbacks, self.setbacks.turn()
        entries = self.lacking(round)[: 1 if turn == "serial" else None]
        names = [result.name for _, result in entries]
        what = names[0] if len(names) == 1 else f"{len(names)} contenders take turns"
        ledger.progress.step(
            f"round {round + 1}: {what}", ledger.elapsed_s, forecast.seconds_left(ledger)
        )
        thorough = setbacks.kept_rounds == 0 or setbacks.kept_rounds % _ALONE_EVERY == 4
        watch = Watch(ledger.pauses, setbacks.redoable(), self.plan.gpus, ledger.nodes)
        try:
            outcomes = take_turns(
                [trials.entrant(ledger, entry, wants_ceiling=thorough) for entry in entries],
                self.plan.device,
                watch,
                slices=turn == "slices",
                start_alone=thorough or self.plan.every_start_alone,
                on_first_epoch=self.first_epoch,
            )
        except TrialFailed as failed:
            setbacks.failed(failed, among_others=len(entries) > 1)
        except Crowded:
            setbacks.no_room()
        except Waited as waited:
            setbacks.waited(waited.name)
        else:
            unsliced: Turn = "serial" if len(entries) == 1 else "epochs"
            for entry, outcome in zip(entries, outcomes, strict=True):
                trials.keep(ledger, entry, round, outcome, unsliced, watch)
            setbacks.kept(names, watch.found)
            ledger.save()

    def first_epoch(self, seconds: float) -> None:
        if self.forecast_due:
            self.forecast_due = False
            forecast.warn_of_overrun(self.ledger, seconds)
