"""What does tuning gain? `python benchmarks/tuning.py ROUNDS [WORKLOAD...]`, on an idle machine.

For each workload it times every implementation stock and tuned, and then runs the take-home
scripts. `own` instead times `convnet` as a user's module against the built-in one, both tuned.
Exits 1 if a tuned contender is over 5% slower than stock, or a script or `own` is off by over 10%.
"""

import re
import statistics
import subprocess
import sys
import tempfile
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

MODELS = Path(__file__).with_name("models.py")
PHOTOS = {"data": "synthetic:64x64x3:10", "samples": 128}
WORKLOADS: dict[str, dict[str, Any]] = {
    "convnet": {"samples": 2048},
    "mlp": {"model": "mlp"},
    "wide": {"model": "wide", "samples": 1024},
    "resnet20": {"model": "resnet20", "samples": 256},
    "resnet18": {"model": "torchvision:resnet18", **PHOTOS},
    "mobilenet_v2": {"model": "torchvision:mobilenet_v2", **PHOTOS},
    "vit": {"torch_model": f"{MODELS}:ViT", "port": True, **PHOTOS, "data": "synthetic:32x32x3:10"},
    "lstm": {"torch_model": f"{MODELS}:LSTM", "port": True, "samples": 1024},
}


def script_s(file: Path) -> float:
    done = subprocess.run([sys.executable, file, "4"], capture_output=True, text=True, check=True)
    return statistics.median(map(float, re.findall(r": (\S+) s", done.stdout)[1:]))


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
            alone = script_s(Path(folder, tuned.script)) / tuned.seconds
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
    engine, met = Engine(), True
    for name in BUILT_IN:
        assignments = []
        for model in ({"torch_model": f"{MODELS}:ConvNet", "port": True}, {}):
            flags = {"contenders": [f"{name}:tuned"], "device": "cpu", **WORKLOADS["convnet"]}
            plan = engine.planner.plan(parse_settings(flags | model))
            choice = engine.tuner.choose(plan, plan.contenders[0], may_race=True)
            tuned = with_choice(plan, plan.contenders[0], choice.options)
            assignments.append(plan.assignment(tuned))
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
