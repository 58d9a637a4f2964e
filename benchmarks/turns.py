"""Do turns bias the result? `python benchmarks/turns.py [SETS]`, on an idle Linux machine.

Each set of fresh workers alternates between epochs in slices and epochs that follow each
other without a break, as under `--schedule serial`.

Both kinds come from the same processes within seconds, so neither the variation between
processes nor the machine's drift hides a difference. Exits 1 if slices change a contender's epoch
time, or a ratio, by more than 5%.
"""

import statistics
import sys
from itertools import combinations

from runners import started

from suite.engine.turns import run_next_epochs
from suite.plan.plan import Plan
from suite.plan.planner import Planner
from suite.plan.rounds import rotation
from suite.plan.settings import Settings
from suite.results.intervals import geometric_mean

#: A sliced epoch, two serial ones and a sliced one. The symmetry cancels a steady drift.
BLOCK = 4
BLOCKS_IN_A_SET = 4


def one_set(plan: Plan, first_block: int) -> dict[str, list[float]]:
    """Return each contender's sliced time over its serial time, in each block."""
    assignments = [plan.assignment(contender) for contender in plan.contenders]
    with started(assignments, BLOCK * BLOCKS_IN_A_SET) as runners:
        for runner in runners:
            runner.run_epochs()
        for block in range(BLOCKS_IN_A_SET):
            run_next_epochs(runners, slices=True)
            for runner in rotation(runners, first_block + block):
                runner.run_epochs(at_least=2)
            run_next_epochs(runners, slices=True)
    biases = {}
    for contender, runner in zip(plan.contenders, runners, strict=True):
        seconds = [epoch.seconds for epoch in runner.epochs()[1:]]
        blocks = (seconds[i : i + BLOCK] for i in range(0, len(seconds), BLOCK))
        biases[contender.name] = [
            statistics.geometric_mean([a / b, d / c]) for a, b, c, d in blocks
        ]
    return biases


def main(sets: int) -> bool:
    plan = Planner().plan(Settings(device="cpu"))
    measured = [one_set(plan, number * BLOCKS_IN_A_SET) for number in range(sets)]
    biases = {name: [bias for one in measured for bias in one[name]] for name in measured[0]}
    for a, b in combinations(measured[0], 2):
        biases[f"{a} / {b}"] = [x / y for x, y in zip(biases[a], biases[b], strict=True)]
    passed = True
    for name, values in biases.items():
        bias = geometric_mean(values)
        print(f"{name}: {bias.estimate:.3f} times serial ({bias.low:.3f}-{bias.high:.3f})")
        passed = passed and abs(bias.estimate - 1) <= 0.05
    return passed


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 8))
