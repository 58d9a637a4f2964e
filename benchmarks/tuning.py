"""What does tuning gain? `python benchmarks/tuning.py ROUNDS [WORKLOAD...]`, on an idle machine.

For each workload it times every implementation stock and tuned. Then each take-home script and a
worker with the same options take turns, epoch by epoch, so that the machine's drift affects both.
`own` instead times `convnet` as a user's module against the built-in one, both tuned. Exits 1 if a
tuned contender is over 5% slower than stock, or a script or `own` is off by over 10%.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from runners import started

import suite
from suite.contract.registry import BUILT_IN
from suite.engine.engine import Engine
from suite.engine.turns import run_next_epochs
from suite.plan.candidates import with_choice
from suite.plan.settings import parse_settings
from suite.report.page import ratio_cells, seconds
from suite.workers.jobs import Assignment

MODELS = Path(__file__).with_name("models.py")
PHOTOS = {"data": "synthetic:64x64x3:10", "samples": 128}
TOKENS = {"data": "synthetic:64:4", "inputs": "tokens", "samples": 64, "batch_size": 16}
WORKLOADS: dict[str, dict[str, Any]] = {
    "convnet": {"samples": 2048},
    "mlp": {"model": "mlp"},
    "wide": {"model": "wide", "samples": 1024},
    "resnet20": {"model": "resnet20", "samples": 256},
    "resnet18": {"model": "torchvision:resnet18", **PHOTOS},
    "mobilenet_v2": {"model": "torchvision:mobilenet_v2", **PHOTOS},
    "vit": {"torch_model": f"{MODELS}:ViT", "port": True, **PHOTOS, "data": "synthetic:32x32x3:10"},
    "lstm": {"torch_model": f"{MODELS}:LSTM", "port": True, "samples": 1024},
    "encoder": {"torch_model": f"{MODELS}:Encoder", "port": True, **TOKENS},
    "wide_mlp": {"torch_model": f"{MODELS}:WideMLP", "port": True, "samples": 1024},
}


#: Runs a script unchanged, except that it waits after each line that it prints.
PAUSING = """
import builtins, os, runpy, sys

def pause(*text, write=print, **where):
    write(*text, **where | {"flush": True})
    if str(text[:1]).startswith("('epoch"):
        input()

builtins.print, sys.argv = pause, sys.argv[1:]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def tuned_assignment(name: str, flags: dict[str, Any]) -> Assignment:
    engine = Engine()
    plan = engine.planner.plan(parse_settings(flags | {"contenders": [f"{name}:tuned"]}))
    choice = engine.tuner.choose(plan, plan.contenders[0], may_race=True)
    return plan.assignment(with_choice(plan, plan.contenders[0], choice.options))


def script_against_worker(file: Path, assignment: Assignment, epochs: int = 10) -> float:
    """Return the median ratio of their epoch times, without the first two epochs."""
    command = [sys.executable, "-I", "-c", PAUSING, str(file), str(epochs)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    ratios = []
    with (
        subprocess.Popen(command, text=True, **pipes) as script,
        started([assignment], epochs) as (runner,),
    ):
        for line in script.stdout:
            time.sleep(0.05)  # Idle threads spin for a while.
            runner.try_epoch(600)
            alone = float(re.search(r": (\S+) s", line)[1])
            ratios.append(alone / runner.epochs()[-1].seconds)
            print(file=script.stdin, flush=True)
    return statistics.median(ratios[2:])


def against_stock(workload: str, rounds: int) -> bool:
    contenders = [name + kind for name in BUILT_IN for kind in ("", ":tuned")]
    flags = WORKLOADS[workload] | {"device": "cpu", "skip_parity": True}
    met = True
    with tempfile.TemporaryDirectory() as folder:
        results = suite.run(*contenders, out=folder, rounds=rounds, **flags)
        work = results.workload.model.flops_per_sample * results.workload.data.samples / 1e9
        for name in BUILT_IN:
            tuned = results.contender(f"{name}:tuned")
            gain = results.comparison(name, tuned.name)
            alone = script_against_worker(Path(folder, tuned.script), tuned_assignment(name, flags))
            print(
                f"{workload}, {name}: {seconds(results.contender(name).seconds)} stock and "
                f"{seconds(tuned.seconds)} tuned, a gain of {' in '.join(ratio_cells(gain))}, at "
                f"{work / tuned.seconds / results.ceiling_gflops:.0%} of the ceiling. The script "
                f"takes {alone:.2f} times as long. Options: {tuned.choice.options}",
                flush=True,
            )
            met &= gain.ratio >= 1 / 1.05 and abs(alone - 1) <= 0.1
    return met


def own_against_built_in(rounds: int) -> bool:
    met, flags = True, {"device": "cpu", **WORKLOADS["convnet"]}
    for name in BUILT_IN:
        models = ({"torch_model": f"{MODELS}:ConvNet", "port": True}, {})
        assignments = [tuned_assignment(name, flags | model) for model in models]
        ratios = []
        for _ in range(rounds):
            with started(assignments, 3) as runners:
                for runner in runners:
                    runner.run_epochs()
                for _ in range(3):
                    run_next_epochs(runners, slices=True)
                own, built_in = (sum(e.seconds for e in r.epochs()[1:]) for r in runners)
                ratios.append(own / built_in)
        ratio = statistics.geometric_mean(ratios)
        print(f"own, {name}: {ratio:.2f} times as long as the built-in model.", flush=True)
        met &= abs(ratio - 1) <= 0.1
    return met


if __name__ == "__main__":
    count, names = int(sys.argv[1]), sys.argv[2:] or [*WORKLOADS, "own"]
    outcomes = [
        own_against_built_in(count) if n == "own" else against_stock(n, count) for n in names
    ]
    sys.exit(not all(outcomes))
