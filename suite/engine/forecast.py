"""How long a run will take."""

from suite.engine.ledger import Ledger
from suite.plan.duration import Duration
from suite.text import format_duration


def seconds_left(ledger: Ledger) -> float | None:
    """If the intervals stay too wide to stop early. None before the first trial."""
    rule, active = ledger.plan.rule, [result for _, result in ledger.active()]
    walls = [trial.wall_s for result in active for trial in result.trials]
    if not walls:
        return None
    left_s = (
        sum(max(0, rule.certain_rounds - len(r.trials)) for r in active) * sum(walls) / len(walls)
    )
    open_ended = not rule.fixed_rounds and len(active) > 1
    return max(left_s, rule.budget_s - ledger.elapsed_s if open_ended else 0, 0)


def warn_before_parity(ledger: Ledger) -> None:
    """From the model's size. With a large model, the first measured epoch is minutes away."""
    plan, rule, samples = ledger.plan, ledger.plan.rule, ledger.plan.workload.data.samples
    if rule.fixed_rounds or plan.settings.load_only or not ledger.active():
        return
    duration = Duration(
        plan.workload.model,
        plan.device,
        plan.workload.batch_size,
        len(ledger.active()),
        1 + plan.epochs,
    )
    if (total_s := duration.total_s(samples, rule.min_rounds)) > rule.budget_s:
        fitting = duration.samples_within(rule.budget_s, rule.min_rounds)
        _warn(
            ledger,
            f"by the model's size they will take roughly {format_duration(total_s)}",
            fitting,
        )


def warn_of_overrun(ledger: Ledger, first_epoch_s: float) -> None:
    rule, workload = ledger.plan.rule, ledger.plan.workload
    epochs_s = rule.min_rounds * len(ledger.active()) * (1 + ledger.plan.epochs) * first_epoch_s
    if (total_s := ledger.elapsed_s + epochs_s) > rule.budget_s and not rule.fixed_rounds:
        # A quarter is left for the workers' start-ups.
        batches = workload.steps_per_epoch * (0.75 * rule.budget_s - ledger.elapsed_s) / epochs_s
        fitting = workload.batch_size * max(0, int(batches))
        _warn(ledger, f"will take about {format_duration(total_s)}", fitting)


def _warn(ledger: Ledger, estimate: str, samples: int) -> None:
    remedy = f"For a run that keeps to it, stop this one and give --samples {samples}."
    if not samples:
        remedy = "For a shorter run, stop this one and lower both --batch-size and --samples."
    ledger.progress.warn(
        f"{ledger.plan.rule.min_rounds} rounds always run, and {estimate}, which is more than "
        f"--max-minutes. {remedy}"
    )
