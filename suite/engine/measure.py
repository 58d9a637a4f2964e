"""Rounds of trials, until the stopping rule is met."""

import math

from suite.engine import forecast
from suite.engine.ledger import Ledger
from suite.engine.process import WorkerFailed, run_job
from suite.engine.record import refusal
from suite.parity import checks as parity
from suite.plan import machine
from suite.plan.contenders import Contender
from suite.plan.rounds import rotation
from suite.results.schema import ContenderResult, Trial
from suite.worker.jobs import Epoch, TimeEpochs

_SLEEP_S = 2.0
_BUSY_SHARE = 0.15


class Measurer:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.plan, self.results = ledger, ledger.plan, ledger.results
        self.forecast_due = not any(result.trials for result in self.results.contenders)

    def measure(self) -> None:
        # A round that an interruption cut short is finished first.
        round = min((len(result.trials) for _, result in self.ledger.active()), default=0)
        while self.ledger.active() and (self.begun(round) or not self.done(round)):
            slept_s = machine.slept_s()
            for contender, result in rotation(self.ledger.active(), round):
                if round not in result.by_round():
                    self.ledger.progress.step(
                        f"round {round + 1}: {contender.name}",
                        self.ledger.elapsed_s,
                        forecast.seconds_left(self.ledger),
                    )
                    self.trial(contender, result, round)
                    self.ledger.save()
            if machine.slept_s() - slept_s > _SLEEP_S:
                self.ledger.warn(f"The machine slept during round {round + 1}, which was redone.")
                for result in self.results.contenders:
                    result.trials = [trial for trial in result.trials if trial.round != round]
                self.ledger.save()
            else:
                round += 1
        self.results.complete = True
        self.ledger.save()

    def begun(self, round: int) -> bool:
        return any(round in result.by_round() for _, result in self.ledger.active())

    def done(self, rounds: int) -> bool:
        results = self.results
        return self.plan.rule.done(
            rounds, results.comparisons, self.ledger.elapsed_s, results.round_s
        )

    def first_epoch(self, epoch: Epoch) -> None:
        if self.forecast_due:
            self.forecast_due = False
            forecast.warn_of_overrun(self.ledger, epoch.seconds)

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
        self.ledger.place(result, found.readback.device)
        checks = parity.check_settings(found.readback, plan.workload, len(found.epochs) * training)
        if problem := parity.explain(checks):
            known = {check.check: check for check in [*result.parity, *checks]}
            result.parity = list(known.values())
            self.ledger.judge(result, f"in a timed trial, {problem}")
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
            self.ledger.warn(
                f"{result.name}'s loss is not finite, which can change its speed. Lower "
                "--learning-rate."
            )
        if other_load > min(1.0, _BUSY_SHARE * machine.cores()):
            self.ledger.warn(
                "Other programs kept the machine busy during trials. Close them and run again."
            )
