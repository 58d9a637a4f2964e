"""Specifies a contender's trial, and afterwards checks its outcome and adds it to the results."""

import math
import statistics

from suite.contract import Readback
from suite.contract.options import Turn
from suite.contract.registry import implementation
from suite.contract.task import SCORES
from suite.engine.disturbance import DisturbanceMonitor
from suite.engine.record import cannot_resume
from suite.engine.runner import TrialOutcome, TrialSpec
from suite.engine.state import Entry, RunState
from suite.engine.take_home import save_trace, start_file
from suite.parity import checks as parity
from suite.plan.contenders import Contender, format_option
from suite.plan.resolve_options import quota_options
from suite.results.schema import Trial
from suite.workers import limits
from suite.workers.script_jobs import trial_kind


def specify(state: RunState, entry: Entry, thorough: bool) -> TrialSpec:
    contender, result = entry
    plan = state.plan
    thorough = thorough and not plan.settings.quick
    training = not plan.settings.load_only
    ceiling = thorough and training and not contender.runs_script and _has_whole_device(contender)
    work = plan.trial_assignment(contender)
    job = trial_kind(work)(
        work,
        plan.epochs,
        training,
        plan.also_time_loading,
        ceiling,
        time_alternatives=thorough and not plan.profile,
        profile=plan.profile,
        # The provisional times wait for the first trial, so the second scores if there is one.
        score=not plan.timed_steps and len(result.trials) == min(1, plan.rule.required_rounds - 1),
        start_file=start_file(state, contender) if result.script else None,
    )
    timeout_s = plan.timeout_s
    if result.trials and not plan.settings.timeout:
        timeout_s = 60 + 10 * max(trial.wall_s for trial in result.trials)
    expected_s = result.trials[-1].median_s / plan.epoch_scale if result.trials else None
    return TrialSpec(
        result.name, job, contender.python, timeout_s, expected_s, state.nodes, plan.meter
    )


def _has_whole_device(contender: Contender) -> bool:
    options = implementation(contender.implementation).options
    unthrottled = {o.name: o.default for o in options if o.throttles} | quota_options(contender)
    return not contender.replicas and unthrottled.items() <= contender.options.items()


def record(
    state: RunState,
    contender: Contender,
    round: int,
    outcome: TrialOutcome,
    unsliced: Turn,
    monitor: DisturbanceMonitor,
) -> None:
    """Add a trial to the results. `unsliced` is its kind of turn if it was not sliced."""
    plan, results = state.plan, state.results
    result, measured = results.contender(contender.name), outcome.measurement
    entry = contender, result
    if result.versions and measured.versions != result.versions:
        raise cannot_resume(
            [f"{result.name}'s versions ({result.versions} against {measured.versions})"]
        )
    result.versions = measured.versions
    job = specify(state, entry, False).job
    # Epochs of loading alone follow the others, and begin with a first epoch of their own.
    end = job.all_epochs - len(job.variants) * job.variant_epochs
    epochs, loading = outcome.epochs[: 1 + plan.epochs], outcome.epochs[2 + plan.epochs : end]
    varied = [epoch.seconds for epoch in outcome.epochs[end:]]
    stepped = 0 if plan.settings.load_only else len(epochs)
    trained = 0 if plan.workload.inference else stepped
    _check_readback(state, entry, measured.readback, trained, end - stepped)
    losses = [epoch.loss for epoch in epochs if epoch.loss is not None]
    is_accuracy = SCORES.get(plan.workload.task.name) == "accuracy"
    first_s, *timed_s = (epoch.seconds for epoch in epochs)
    trial = Trial(
        round=round,
        startup_s=outcome.startup_s or result.trials[-1].startup_s,
        started_alone=outcome.startup_s is not None,
        first_epoch_s=first_s + (plan.epoch_scale - 1) * statistics.median(timed_s),
        epoch_s=[plan.epoch_scale * seconds for seconds in timed_s],
        peak_rss_bytes=measured.peak_rss_bytes,
        needed_bytes=measured.needed_bytes,
        peak_device_bytes=measured.peak_device_bytes,
        test_accuracy=measured.test_score if is_accuracy else None,
        process_rss_bytes=list(measured.process_rss_bytes),
        replica_device_bytes=list(measured.replica_device_bytes),
        test_score=measured.test_score,
        loss=[loss if math.isfinite(loss) else None for loss in losses],
        load_s=[epoch.seconds for epoch in loading],
        preloaded_s=varied[: job.variant_epochs],
        with_workers_s=varied[job.variant_epochs :],
        latency_s=list(measured.latency_s),
        alternatives_s=measured.alternatives_s,
        watts=outcome.watts,
        profile=measured.profile,
        phases=measured.phases,
        wall_s=outcome.wall_s,
        other_load=monitor.other_load,
        turn="slices" if outcome.sliced else unsliced,
        disturbed=monitor.disturbance,
    )
    result.trials.append(trial)
    if measured.trace and state.folder:
        save_trace(result, measured.trace, state.folder)
    if plan.meter and trial.watts:
        results.energy_source = plan.meter.source
    if measured.ceiling_gflops and not monitor.disturbance and result.device == plan.device.id:
        # A quota below one core lets a short product run at the speed of a whole core.
        share = min(1, limits.cpu_quota() or 1) if plan.device.id == "cpu" else 1
        results.ceiling_gflops = max(results.ceiling_gflops or 0, share * measured.ceiling_gflops)


def _check_readback(
    state: RunState, entry: Entry, readback: Readback, epochs_trained: int, epochs_loaded: int
) -> None:
    """Record what the live model said of itself, and whether that is what the plan asked for."""
    contender, result = entry
    result.compiled = readback.compiled
    result.options_in_effect = readback.options
    state.record_device(result, readback.device)
    if contender.runs_script:  # Its settings are the user's own.
        result.compiled = None
        return
    workload = state.plan.trial_assignment(contender).workload
    named = state.plan.named_options(contender)
    api = implementation(contender.implementation).api
    checks = parity.check_settings(readback, workload, api, epochs_trained, epochs_loaded)
    checks += parity.check_options(readback, named)
    if problem := parity.explain(checks):
        result.parity = list({check.check: check for check in [*result.parity, *checks]}.values())
        state.record_parity_failure(result, f"in a timed trial, {problem}")
    for name in parity.options_not_in_effect(readback, contender.options):
        if name not in named:
            actual = format_option(name, readback.options[name])
            state.warn(f"{result.name} ran with {actual}, which is not its usual setting.")
            if name in contender.written and not contender.tuned:
                lost = f"{format_option(name, contender.written[name])} in {result.name}"
                state.results.left_out = [*dict.fromkeys([*state.results.left_out, lost])]
    for name in sorted(named.keys() & readback.idle):
        state.warn(f"In {result.name}, {name} found nothing to change in this model.")
    if readback.fallback:
        state.warn(f"{result.name} {readback.fallback}.")
