"""The one engine: parity, then rounds of trials until the stopping rule is met."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from suite.engine.listener import Listener
from suite.engine.planner import Planner
from suite.engine.process import WorkerFailed, run_job
from suite.engine.record import continued, new_results, refusal
from suite.engine.verify import Verifier
from suite.parity import checks as parity
from suite.plan import machine
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.plan.rounds import rotation
from suite.results import store
from suite.results.intervals import summarize
from suite.results.schema import ContenderResult, Results, Trial
from suite.text import format_duration
from suite.worker.jobs import Epoch, TimeEpochs

_SLEEP_S = 2.0
_BUSY_SHARE = 0.15


class Engine:
    def __init__(self, progress: Listener | None = None) -> None:
        self.progress = progress or Listener()
        self.planner, self.verifier = Planner(), Verifier()

    def check(self, plan: Plan) -> Results:
        """Parity alone."""
        run = _Run(self, plan, new_results(plan), lambda results: None)
        run.verify()
        run.results.complete = True
        return run.results

    def run(
        self,
        plan: Plan,
        folder: Path | None = None,
        on_save: Callable[[Results], None] = lambda results: None,
    ) -> Results:
        """Continues the results in `folder`, if there are any. The caller holds the folder."""
        results = new_results(plan)
        if folder and store.find(folder):
            results = continued(store.load(folder), results)

        def save(results: Results) -> None:
            if folder:
                store.save(results, folder)
            on_save(results)

        run = _Run(self, plan, results, save)
        run.verify()
        run.measure()
        return results


class _Run:
    def __init__(
        self, engine: Engine, plan: Plan, results: Results, save: Callable[[Results], None]
    ) -> None:
        self.verifier, self.progress = engine.verifier, engine.progress
        self.plan, self.results, self.store = plan, results, save
        self.started = time.perf_counter() - results.elapsed_s
        self.forecast_due = not any(result.trials for result in results.contenders)
        for warning in results.warnings:
            self.progress.warn(warning)

    @property
    def elapsed_s(self) -> float:
        return time.perf_counter() - self.started

    def active(self) -> list[tuple[Contender, ContenderResult]]:
        pairs = zip(self.plan.contenders, self.results.contenders, strict=True)
        return [(contender, result) for contender, result in pairs if result.status == "ok"]

    def save(self) -> None:
        self.results.elapsed_s = self.elapsed_s
        summarize(self.results)
        self.store(self.results)

    def warn(self, text: str) -> None:
        if text not in self.results.warnings:
            self.results.warnings.append(text)
            self.progress.warn(text)

    def verify(self) -> None:
        self.save()
        for contender, result in self.active():
            if result.parity:
                continue
            self.progress.step(f"parity of {contender.name}")
            try:
                found = self.verifier.verify(self.plan, contender)
            except WorkerFailed as failure:
                result.status, result.reason = failure.status, failure.reason
            else:
                result.parity, result.versions = list(found.checks), found.versions
                self.place(result, found.device)
                self.judge(result, found.problem)
            ceilings = (self.results.ceiling_gflops, self.verifier.ceiling_gflops(self.plan))
            self.results.ceiling_gflops = max(filter(None, ceilings), default=None)
            self.save()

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

    def measure(self) -> None:
        # A round that an interruption cut short is finished first.
        round = min((len(result.trials) for _, result in self.active()), default=0)
        while self.active() and (self.begun(round) or not self.done(round)):
            slept_s = machine.slept_s()
            for contender, result in rotation(self.active(), round):
                if round not in result.by_round():
                    self.progress.step(f"round {round + 1}: {contender.name}", *self.forecast())
                    self.trial(contender, result, round)
                    self.save()
            if machine.slept_s() - slept_s > _SLEEP_S:
                self.warn(f"The machine slept during round {round + 1}, which was redone.")
                for result in self.results.contenders:
                    result.trials = [trial for trial in result.trials if trial.round != round]
                self.save()
            else:
                round += 1
        self.results.complete = True
        self.save()

    def begun(self, round: int) -> bool:
        return any(round in result.by_round() for _, result in self.active())

    def done(self, rounds: int) -> bool:
        results = self.results
        return self.plan.rule.done(rounds, results.comparisons, self.elapsed_s, results.round_s)

    def forecast(self) -> tuple[float, float | None]:
        """Seconds spent, and seconds left if the intervals stay too wide to stop early."""
        rule, active = self.plan.rule, [result for _, result in self.active()]
        walls = [trial.wall_s for result in active for trial in result.trials]
        if not walls:
            return self.elapsed_s, None
        left_s = (rule.certain_rounds * len(active) - len(walls)) * sum(walls) / len(walls)
        open_ended = not rule.fixed_rounds and len(active) > 1
        return self.elapsed_s, max(left_s, rule.budget_s - self.elapsed_s if open_ended else 0, 0)

    def first_epoch(self, epoch: Epoch) -> None:
        rule, due, self.forecast_due = self.plan.rule, self.forecast_due, False
        if due and not rule.fixed_rounds:
            trials = rule.min_rounds * len(self.active())
            total_s = self.elapsed_s + trials * (1 + self.plan.epochs) * epoch.seconds
            if total_s > rule.budget_s:
                self.progress.warn(
                    f"{rule.min_rounds} rounds always run, and will take about "
                    f"{format_duration(total_s)}, which is more than --max-minutes. "
                    "For a shorter run, stop this one and lower --samples."
                )

    def trial(self, contender: Contender, result: ContenderResult, round: int) -> None:
        plan, training = self.plan, not self.plan.settings.load_only
        job = TimeEpochs(plan.assignment(contender), plan.epochs, training, plan.also_load)
        limit_s = plan.patience_s
        if result.trials and not plan.settings.timeout:
            limit_s = 60 + 10 * max(trial.wall_s for trial in result.trials)
        busy_s = machine.busy_cpu_s()
        try:
            outcome = run_job(job, contender.python, limit_s, self.first_epoch)
        except WorkerFailed as failure:
            result.status, result.reason = failure.status, failure.reason
            return
        other_load = max(0.0, machine.busy_cpu_s() - busy_s - outcome.cpu_s) / outcome.wall_s
        found = outcome.answer
        if result.versions and found.versions != result.versions:
            raise refusal(
                [f"{result.name}'s versions ({result.versions} against {found.versions})"]
            )
        result.versions, result.compiled = found.versions, found.readback.compiled
        self.place(result, found.readback.device)
        checks = parity.check_settings(found.readback, plan.workload, len(found.epochs) * training)
        if problem := parity.explain(checks):
            known = {check.check: check for check in [*result.parity, *checks]}
            result.parity = list(known.values())
            self.judge(result, f"in a timed trial, {problem}")
        losses = [epoch.loss for epoch in found.epochs if epoch.loss is not None]
        result.trials.append(
            Trial(
                round=round,
                startup_s=outcome.startup_s,
                first_epoch_s=found.epochs[0].seconds,
                epoch_s=[epoch.seconds for epoch in found.epochs[1:]],
                peak_rss_bytes=found.peak_rss_bytes or outcome.windows_peak_bytes,
                peak_device_bytes=found.peak_device_bytes,
                test_accuracy=found.test_accuracy,
                loss=[loss if math.isfinite(loss) else None for loss in losses],
                load_s=[epoch.seconds for epoch in found.load_epochs],
                wall_s=outcome.wall_s,
                other_load=other_load,
            )
        )
        if None in result.trials[-1].loss:
            self.warn(
                f"{result.name}'s loss is not finite, which can change its speed. Lower "
                "--learning-rate."
            )
        if other_load > min(1.0, _BUSY_SHARE * machine.cores()):
            self.warn(
                "Other programs kept the machine busy during trials. Close them and run again."
            )
