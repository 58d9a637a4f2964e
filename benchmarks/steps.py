"""Is a model's own step timed fairly? `python benchmarks/steps.py [KIND...]`, on an idle machine.

A stock contender takes turns by epochs with a plain loop around the model's own code. Exits 1 if
the median ratio of their times is off by over 10%.
"""

import os
import statistics
import sys
import time

import step_models
from runners import started

from suite.contract.allocator import hold_steady
from suite.plan.planner import Planner
from suite.plan.settings import parse_settings

EPOCHS = 24
#: Each kind's model, loader and contender.
KINDS = {
    "autoencoder": ("Autoencoder", "unlabelled", "pure_torch"),
    "two_heads": ("TwoHeads", "two_targets", "pure_torch"),
    "gan": ("Adversarial", "unlabelled", "pure_torch"),
    "t5": ("translator", "sentence_pairs", "pure_torch"),
    "distilled": ("distilled", "labelled", "keras_torch"),
}


def ratio(build: str, data: str, name: str) -> float:
    flag, file = "torch_model" if name == "pure_torch" else "keras_model", step_models.__file__
    flags = {flag: f"{file}:{build}", "data": f"{file}:{data}", "device": "cpu"}
    plan = Planner().plan(parse_settings(flags | {"contenders": [name], "loss": "model"}))
    epoch = step_models.plain_epoch(getattr(step_models, build)(), getattr(step_models, data)())
    ratios = []
    with started([plan.assignment(plan.contenders[0])], EPOCHS) as (runner,):
        for _ in range(EPOCHS):
            runner.try_epoch(600)
            time.sleep(0.05)  # Idle threads spin for a while.
            began = time.perf_counter()
            epoch()
            ratios.append(runner.epochs()[-1].seconds / (time.perf_counter() - began))
            time.sleep(0.05)
    return statistics.median(ratios[2:])


if __name__ == "__main__":
    os.environ["KERAS_BACKEND"] = "torch"
    hold_steady()
    met = True
    for kind in sys.argv[1:] or KINDS:
        found = ratio(*KINDS[kind])
        print(f"{kind}: {found:.2f} times as long as the plain loop.", flush=True)
        met &= abs(found - 1) <= 0.1
    sys.exit(not met)
