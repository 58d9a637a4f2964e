"""What does augmenting cost? `python benchmarks/augmentation.py [ROUNDS]`, on an idle CPU.

In each round, two fresh workers of a tuned implementation take turns in slices, one of them with
`--augment flip,crop`. It exits 1 if that adds over 15% to an epoch of any implementation.
"""

import statistics
import sys

from runners import started

from suite.contract.registry import BUILT_IN
from suite.engine.turns import run_next_epochs
from suite.plan.plan import Plan
from suite.plan.planner import Planner
from suite.plan.settings import Settings
from suite.results.intervals import geometric_mean

EPOCHS = 4


def one_round(plans: list[Plan]) -> float:
    """Return the second plan's epoch time, divided by the first's."""
    with started([plan.assignment(plan.contenders[0]) for plan in plans], EPOCHS) as runners:
        for runner in runners:
            runner.run_epochs()
        for _ in range(EPOCHS):
            run_next_epochs(runners, slices=True)
    plain, augmented = (statistics.median(e.seconds for e in r.epochs()[1:]) for r in runners)
    return augmented / plain


def main(rounds: int) -> bool:
    planner = Planner()
    passed = True
    for name in BUILT_IN:
        settings = Settings(contenders=(f"{name}:tuned",), device="cpu")
        plans = [planner.plan(settings.replace(augment=how)) for how in (None, "flip,crop")]
        ratio = geometric_mean([one_round(plans) for _ in range(rounds)])
        print(f"{name}: {ratio.estimate:.2f} ({ratio.low:.2f}-{ratio.high:.2f})", flush=True)
        passed = passed and ratio.estimate <= 1.15
    return passed


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 5))
