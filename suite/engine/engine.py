"""The engine's entry point: tuning, parity, then rounds until the stopping rule is met."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from suite.engine import forecast, take_home
from suite.engine.cache_keys import CacheKeys
from suite.engine.disturbance import PauseDetector
from suite.engine.measure import RoundScheduler
from suite.engine.nodes import lead
from suite.engine.parity_cache import Verification
from suite.engine.record import (
    new_results,
    reactivate_failed,
    reason_to_store,
    resumed_results,
    with_stored_choices,
)
from suite.engine.retry_policy import RetryPolicy
from suite.engine.state import Entry, RunState
from suite.engine.tuner import Tuner, preset_notice
from suite.engine.verify import Verifier
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.plan.planner import Planner
from suite.results import store
from suite.results.schema import Results
from suite.workers.handle import WorkerFailed
from suite.workers.listener import Listener


class Engine:
    """Carries out plans. A study keeps one engine, so that its runs share what has been learnt."""

    def __init__(self, progress: Listener | None = None) -> None:
        self.progress = progress or Listener()
        self.planner = Planner(self.progress)
        keys = CacheKeys()
        self.verifier, self.tuner = Verifier(self.progress, keys), Tuner(self.progress, keys)
        self.always_busy = False

    def check(self, plan: Plan) -> Results:
        """Check parity without timing anything, and without using the parity cache."""
        results = new_results(plan)
        with self._running(plan, results, lambda results: None) as state:
            self._tune(state, may_race=False)
            if not plan.settings.skip_parity:
                self._verify(state, reuse=False)
        results.complete = True
        return results

    def run(
        self,
        plan: Plan,
        folder: Path | None = None,
        on_save: Callable[[Results], None] = lambda results: None,
    ) -> Results:
        """Run the plan, continuing any results in `folder`, which the caller must have locked."""
        earlier = store.load(folder) if folder and store.find(folder) else None
        if isinstance(earlier, Results):
            plan = with_stored_choices(plan, earlier)
        results = fresh = new_results(plan)
        reactivated = []
        if earlier:
            results = resumed_results(earlier, fresh)
            reactivated = reactivate_failed(results, fresh)

        def save(results: Results) -> None:
            if folder:
                store.save(results, folder)
            on_save(results)

        with self._running(plan, results, save) as state:
            state.folder = folder
            state.save()
            if folder:
                take_home.save_generated_port(plan, folder)
            if not state.has_trials:
                forecast.warn_before_parity(state)
            self.progress.step("preparing", forecast.seconds_left(state))
            policy = RetryPolicy(state, self.always_busy)
            rounds = RoundScheduler(state, policy)
            self._prepare(state, rounds)
            take_home.add_advice_and_scripts(state)
            rounds.run(force_round=any(r.active for r in reactivated))
        self.always_busy = policy.always_busy
        self._forget_bad_choices(state)
        return results

    @contextlib.contextmanager
    def _running(
        self, plan: Plan, results: Results, on_save: Callable[[Results], None]
    ) -> Iterator[RunState]:
        with lead(plan, self.progress) as nodes, (pauses := PauseDetector()).ticking():
            state = RunState(plan, results, on_save, self.progress, pauses, nodes)
            for warning in filter(None, [results.unused_gpu, *results.warnings]):
                self.progress.warn(warning)
            yield state

    def _prepare(self, state: RunState, rounds: RoundScheduler) -> None:
        """Tune and check the contenders. The first trials of an answer run once it has no race."""
        plan, checks = state.plan, not state.plan.settings.skip_parity
        if plan.settings.quick:  # What inspection has found costs no more time, and still counts.
            self._tune(state, may_race=False)
            self._verify(state, reuse=True, only_refuted=True)
            return
        tuned = (contender for contender, _ in state.active() if contender.tuned)
        stock_first = state.results.has_two_answers and not all(
            self.tuner.choose(plan, contender, may_race=False) for contender in tuned
        )
        if stock_first:
            rounds.preview([e for e in self._unrefuted(state) if not e[0].tuned])
        self._tune(state, may_race=not plan.settings.load_only)
        if checks:
            rounds.preview(self._unrefuted(state))
            self._verify(state, reuse=True)

    def _unrefuted(self, state: RunState) -> list[Entry]:
        """Return the active contenders in whose models inspection has found no fault."""
        return [e for e in state.active() if not self.verifier.mismatch(state.plan, e[0])]

    def _tune(self, state: RunState, may_race: bool) -> None:
        for contender, result in state.active():
            undecided = contender.tuned and not (result.choice or result.trials or result.parity)
            if not undecided or self.verifier.mismatch(state.plan, contender):
                continue
            stock = (c for c in state.results.contenders if c.name == result.stock_name)
            if contender.runs_script and (plain := next(stock, result)).status == "unavailable":
                result.status, result.reason = plain.status, plain.reason
                continue
            if choice := self.tuner.choose(state.plan, contender, may_race):
                state.apply_choice(contender, choice)
            elif notice := preset_notice(state.plan, contender):
                state.warn(notice)

    def _forget_bad_choices(self, state: RunState) -> None:
        """Have the next run race again if fresh trials show a choice to be slower than stock."""
        for tuned, result in state.active():
            stock = state.results.comparison(tuned.name, result.stock_name)
            if (
                result.choice
                and tuned.given.keys() <= {"script"}
                and stock
                and stock.verdict == "slower"
            ):
                self.tuner.remember(state.plan, tuned, None)

    def _verify(self, state: RunState, reuse: bool, only_refuted: bool = False) -> None:
        """If a race's winner fails parity, its runner-up is checked instead."""
        unchecked = [contender for contender, result in state.active() if not result.parity]
        if only_refuted:
            unchecked = [c for c in unchecked if self.verifier.mismatch(state.plan, c)]
        outcomes = self.verifier.verify(state.plan, unchecked, reuse, state.nodes)
        replaced = False
        with contextlib.closing(outcomes):
            for contender, outcome in outcomes:
                result = state.results.contender(contender.name)
                if isinstance(outcome, WorkerFailed):
                    reason_to_store(state.results, outcome)  # Its text may reach a warning too.
                if _step_aside(state, contender, outcome):
                    replaced = True
                elif isinstance(outcome, WorkerFailed):
                    result.status, result.reason = outcome.status, outcome.reason
                else:
                    result.parity = list(outcome.checks)
                    result.parity_reused = outcome.reused
                    result.versions = outcome.versions
                    state.record_device(result, outcome.device)
                    if outcome.notice:
                        state.warn(outcome.notice)
                    if outcome.problem:
                        state.record_parity_failure(result, outcome.problem)
                state.save()
        if replaced:
            self._verify(state, reuse, only_refuted)


def _step_aside(
    state: RunState, contender: Contender, outcome: Verification | WorkerFailed
) -> bool:
    """Give a tuned contender that failed its runner-up's options. Return whether there was one."""
    result = state.results.contender(contender.name)
    problem = outcome.reason if isinstance(outcome, WorkerFailed) else outcome.problem
    if not (problem and result.choice and result.choice.runners_up) or result.trials:
        return False
    state.warn(f"{result.name} goes without its fastest options, because {problem}.")
    options, *others = result.choice.runners_up
    changes = {"options": options, "runners_up": others}
    state.apply_choice(contender, result.choice.model_copy(update=changes))
    return True
