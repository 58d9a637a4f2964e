"""What does augmenting cost? `python benchmarks/augmentation.py [ROUNDS]`, on an idle CPU.

In each round, two fresh workers of a tuned implementation take turns in slices, one of them with
`--augment flip,crop`. It exits 1 if that adds over 15% to an epoch of any implementation.
"""

import contextlib
import statistics
import sys

from suite.contract.registry import BUILT_IN
from suite.engine.runner import Entrant, Runner
from suite.engine.turns import lap
from suite.plan.plan import Plan
from suite.plan.planner import Planner
from suite.plan.settings import Settings
from suite.results.intervals import geometric_mean
from suite.workers.jobs import TimeEpochs

EPOCHS = 4


def one_round(plans: list[Plan]) -> float:
    """The second plan's epoch time, divided by the first's."""
    with contextlib.ExitStack() as stack:
        runners = []
        for plan in plans:
            job = TimeEpochs(plan.assignment(plan.contenders[0]), EPOCHS)
            runners.append(Runner(Entrant("", job, None, 600), shares_machine=True))
            stack.callback(runners[-1].worker.close)
        for runner in runners:
            runner.await_start(beside=1)
        for runner in runners:
            runner.run_epochs()
        for _ in range(EPOCHS):
            lap(runners, slices=True)
    plain, augmented = (statistics.median(e.seconds for e in r.epochs()[1:]) for r in runners)
    return augmented / plain


def main(rounds: int) -> bool:
    planner, passed = Planner(), True
    for name in BUILT_IN:
        work = Settings(contenders=(f"{name}:tuned",), device="cpu")
        plans = [planner.plan(work.but(augment=how)) for how in (None, "flip,crop")]
        ratio = geometric_mean([one_round(plans) for _ in range(rounds)])
        print(f"{name}: {ratio.estimate:.2f} ({ratio.low:.2f}-{ratio.high:.2f})", flush=True)
        passed = passed and ratio.estimate <= 1.15
    return passed


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 5))
