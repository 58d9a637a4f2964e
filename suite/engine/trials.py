"""What a contender is asked to do in a trial, and what is kept of it."""

import math

from suite.contract.options import Turn
from suite.contract.registry import implementation
from suite.contract.task import SCORES
from suite.engine.disturbance import Watch
from suite.engine.ledger import Entry, Ledger
from suite.engine.record import refusal
from suite.engine.runner import Entrant, Outcome
from suite.parity import checks as parity
from suite.plan import machine
from suite.plan.contenders import Contender, spell_option
from suite.plan.fitting import within_quota
from suite.results.schema import Trial
from suite.workers.jobs import TimeEpochs


def entrant(ledger: Ledger, entry: Entry, wants_ceiling: bool) -> Entrant:
    (contender, result), plan = entry, ledger.plan
    training = not plan.settings.load_only
    ceiling = wants_ceiling and training and not plan.hint and _has_whole_device(contender)
    job = TimeEpochs(plan.assignment(contender), plan.epochs, training, plan.also_load, ceiling)
    patience_s = plan.patience_s
    if result.trials and not plan.settings.timeout:
        patience_s = 60 + 10 * max(trial.wall_s for trial in result.trials)
    expected_s = result.trials[-1].median_s if result.trials else None
    return Entrant(result.name, job, contender.python, patience_s, expected_s, ledger.nodes)


def _has_whole_device(contender: Contender) -> bool:
    options = implementation(contender.implementation).options
    whole = {o.name: o.default for o in options if o.throttles} | within_quota(contender)
    return not contender.replicas and whole.items() <= contender.options.items()


def keep(
    ledger: Ledger, entry: Entry, round: int, outcome: Outcome, turn: Turn, watch: Watch
) -> None:
    (contender, result), plan, found = entry, ledger.plan, outcome.found
    if result.versions and found.versions != result.versions:
        raise refusal([f"{result.name}'s versions ({result.versions} against {found.versions})"])
    result.versions, result.compiled = found.versions, found.readback.compiled
    ledger.place(result, found.readback.device)
    epochs, loading = outcome.epochs[: 1 + plan.epochs], outcome.epochs[2 + plan.epochs :]
    trained = 0 if plan.settings.load_only else len(epochs)
    checks = parity.check_settings(
        found.readback, plan.assignment(contender).workload, trained, len(outcome.epochs) - trained
    )
    checks += parity.check_options(found.readback, named := plan.named_options(contender))
    if problem := parity.explain(checks):
        result.parity = list({check.check: check for check in [*result.parity, *checks]}.values())
        ledger.judge(result, f"in a timed trial, {problem}")
    result.options_in_effect = found.readback.options
    for name in parity.not_in_effect(found.readback, contender.options):
        if name not in named:
            actual = spell_option(name, found.readback.options[name])
            ledger.warn(f"{result.name} ran with {actual}, which is not its usual setting.")
    if found.readback.fallback:
        ledger.warn(f"{result.name} {found.readback.fallback}.")
    losses = [epoch.loss for epoch in epochs if epoch.loss is not None]
    trial = Trial(
        round=round,
        startup_s=outcome.startup_s or result.trials[-1].startup_s,
        started_alone=outcome.startup_s is not None,
        first_epoch_s=epochs[0].seconds,
        epoch_s=[epoch.seconds for epoch in epochs[1:]],
        peak_rss_bytes=found.peak_rss_bytes,
        peak_device_bytes=found.peak_device_bytes,
        test_accuracy=found.test_score if SCORES[plan.workload.task.name] == "accuracy" else None,
        process_rss_bytes=list(found.process_rss_bytes),
        replica_device_bytes=list(found.replica_device_bytes),
        test_score=found.test_score,
        loss=[loss if math.isfinite(loss) else None for loss in losses],
        load_s=[epoch.seconds for epoch in loading],
        wall_s=outcome.wall_s,
        other_load=watch.other_load,
        turn="slices" if outcome.sliced else turn,
        disturbed=watch.found,
    )
    result.trials.append(trial)
    if found.ceiling_gflops and not watch.found and result.device == plan.device.id:
        # A quota below one core lets a short product run at the speed of a whole one.
        sustained = min(1, machine.cpu_quota() or 1) if plan.device.id == "cpu" else 1
        results = ledger.results
        results.ceiling_gflops = max(results.ceiling_gflops or 0, sustained * found.ceiling_gflops)
