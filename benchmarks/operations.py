"""Where is a framework far behind on one operation? `python benchmarks/operations.py`, when idle.

It times common operations, forward and backward, in contenders that take turns. An operation's
share is that of a real model's step in this contender, and its gap is the time that it loses to
the best contender, as a share of the best possible step. Exits 1 if an operation with a share of
a tenth takes over twice as long as in the best contender.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

import operation_steps
from operation_cases import MODELS, Case

from suite.contract import allocator
from suite.contract.optimizer import USUAL
from suite.contract.registry import BUILT_IN
from suite.workers.bootstrap import start
from suite.workers.jobs import Assignment

TURNS, TURN_S = 3, 0.04
#: In a contender's process, the case that was built last.
BUILT: list[operation_steps.Step] = []


def prepare(work: Assignment, model: str, large: bool, number: int) -> None:
    case = [*MODELS[model](large)][number]
    workload = replace(work.workload, optimizer=operation_steps.recipe(case))
    start(work.implementation, workload, "cpu", work.options)
    BUILT[:] = [operation_steps.build(work.implementation, case, workload, work.options)]
    BUILT[0]()


def turn() -> float:
    """Return the fastest of the calls that fit into a turn."""
    times: list[float] = []
    while sum(times) < TURN_S:
        began = time.perf_counter()
        BUILT[0]()
        times.append(time.perf_counter() - began)
    return min(times)


@dataclass(frozen=True)
class Gap:
    share_of_best_step: float
    text: str
    misses_target: bool


def gaps(title: str, names: list[str], times: dict[Case, list[float]]) -> Iterator[Gap]:
    for case, seconds in times.items():
        optimizer = case.name if case.name in USUAL else "adam"  # A step has only one.
        step = [c for c in times if c.name not in USUAL or c.name == optimizer]
        best_s = sum(c.count * min(times[c]) for c in step)
        for number, name in enumerate(names):
            ratio = seconds[number] / min(seconds)
            share = case.count * seconds[number] / sum(c.count * times[c][number] for c in step)
            gap = case.count * (seconds[number] - min(seconds)) / best_s
            text = f"{name}, {case.name}, {title}: {ratio:.1f} times the best, share {share:.0%}"
            yield Gap(gap, text, ratio > 2 and share >= 0.1)


def main() -> int:
    from suite.plan.planner import Planner
    from suite.plan.settings import parse_settings

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contenders", nargs="*", default=[f"{name}:tuned" for name in BUILT_IN])
    parser.add_argument("--model", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--size", nargs="+", choices=("small", "large"), default=["small", "large"])
    parser.add_argument("--precision", nargs="+", default=["float32", "bfloat16"])
    given = parser.parse_args()
    plan = Planner().plan(parse_settings({"contenders": given.contenders, "device": "cpu"}))
    os.environ.update(allocator.steady_environment())
    context, found = multiprocessing.get_context("spawn"), list[Gap]()
    workers = {ProcessPoolExecutor(1, context): plan.assignment(each) for each in plan.contenders}
    for precision, size, model in itertools.product(given.precision, given.size, given.model):
        title, times = f"{size} {model} model in {precision}", dict[Case, list[float]]()
        print(f"\n{title}, in ms:", *given.contenders)
        for number, case in enumerate(MODELS[model](size == "large")):
            building = [
                worker.submit(
                    prepare,
                    replace(work, workload=replace(work.workload, precision=precision)),
                    *(model, size == "large", number),
                )
                for worker, work in workers.items()
            ]
            for each in building:
                each.result()
            turns = []
            for worker in [*workers] * TURNS:
                time.sleep(0.02)  # The other's threads spin for a while.
                turns.append(worker.submit(turn).result())
            times[case] = [min(turns[first :: len(workers)]) for first in range(len(workers))]
            print(f"{case.name:24}", *(f"{1e3 * s:9.2f}" for s in times[case]), flush=True)
        found += gaps(title, given.contenders, times)
    print("\nThe largest gaps, and all that miss the target (*):")
    for place, gap in enumerate(sorted(found, key=lambda gap: -gap.share_of_best_step)):
        if place < 10 or gap.misses_target:
            print(f"{gap.share_of_best_step:6.0%} {'*' if gap.misses_target else ' '} {gap.text}")
    return any(gap.misses_target for gap in found)


if __name__ == "__main__":
    sys.exit(main())
