"""Estimates how long a run will take, and warns if that is more than --max-minutes."""

from suite.engine.state import RunState
from suite.plan.duration import Duration
from suite.text import format_duration


def seconds_left(state: RunState) -> float:
    """Return the time left if the run cannot stop early."""
    rule = state.plan.rule
    active = [result for _, result in state.active()]
    if walls_s := [trial.wall_s for result in active for trial in result.trials]:
        trials_left = sum(max(0, rule.required_rounds - len(result.trials)) for result in active)
        left_s = trials_left * sum(walls_s) / len(walls_s)
    else:
        left_s = _duration(state).total_s(state.plan.timed_samples, rule.required_rounds)
    open_ended = not rule.fixed_rounds and len(active) > 1
    return max(left_s, rule.budget_s - state.elapsed_s) if open_ended else left_s


def _duration(state: RunState) -> Duration:
    plan, workload = state.plan, state.plan.workload
    contenders, epochs = len(state.active()), 1 + plan.epochs
    return Duration(workload.model, plan.device, workload.batch_size, contenders, epochs)


def warn_before_parity(state: RunState) -> None:
    """Judge by the model's size, since a large model's first measured epoch is minutes away."""
    plan, rule, workload = state.plan, state.plan.rule, state.plan.workload
    unforeseen = plan.settings.load_only or workload.inference or not state.active()
    if rule.fixed_rounds or plan.settings.quick or unforeseen:
        return
    duration = _duration(state)
    if (total_s := duration.total_s(plan.timed_samples, rule.min_rounds)) > rule.budget_s:
        estimate = f"by the model's size they will take roughly {format_duration(total_s)}"
        _warn(state, estimate, duration.samples_within(rule.budget_s, rule.min_rounds))


def warn_after_first_epoch(state: RunState, first_epoch_s: float) -> None:
    rule, workload = state.plan.rule, state.plan.workload
    epochs_s = rule.min_rounds * len(state.active()) * (1 + state.plan.epochs) * first_epoch_s
    is_limited = not (rule.fixed_rounds or state.plan.settings.quick)
    if (total_s := state.elapsed_s + epochs_s) > rule.budget_s and is_limited:
        # A quarter of the budget is left for the workers' start-ups.
        steps = state.plan.timed_steps or workload.steps_per_epoch
        batches = steps * (0.75 * rule.budget_s - state.elapsed_s) / epochs_s
        samples = workload.batch_size * max(0, int(batches))
        _warn(state, f"will take about {format_duration(total_s)}", samples)


def _warn(state: RunState, estimate: str, samples_that_fit: int) -> None:
    remedy = f"For a run that keeps to it, stop this one and give --samples {samples_that_fit}."
    if not samples_that_fit:
        remedy = "For a shorter run, stop this one and lower both --batch-size and --samples."
    state.progress.warn(
        f"{state.plan.rule.min_rounds} rounds always run, and {estimate}, which is more than "
        f"--max-minutes. {remedy}"
    )
