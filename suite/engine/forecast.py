"""How long a run will take."""

from suite.engine.ledger import Ledger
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


def warn_of_overrun(ledger: Ledger, first_epoch_s: float) -> None:
    rule = ledger.plan.rule
    epochs = rule.min_rounds * len(ledger.active()) * (1 + ledger.plan.epochs)
    total_s = ledger.elapsed_s + epochs * first_epoch_s
    if total_s > rule.budget_s and not rule.fixed_rounds:
        ledger.progress.warn(
            f"{rule.min_rounds} rounds always run, and will take about "
            f"{format_duration(total_s)}, which is more than --max-minutes. "
            "For a shorter run, stop this one and lower --samples."
        )
