"""Is any implementation handicapped?

Run `python benchmarks/overhead.py [ROUNDS [NAME...]] [--replicas|--recipe]` on an idle Linux
machine. In each round, a fresh worker and a fresh `standalone.py` take turns by epochs. The script
gets the workers' allocator settings through its environment.

It exits 1 if an implementation's epoch is over 10% slower than the script's, or if the parent uses
2% of a core. With `--replicas`, two replicas are compared with `standalone_replicas.py`.
With `--recipe`, both sides train with a full recipe.
"""

import contextlib
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from runners import started
from standalone import EPOCHS

from suite.contract.allocator import steady_environment
from suite.contract.registry import BUILT_IN
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.plan.planner import Planner
from suite.plan.settings import Settings
from suite.results.intervals import geometric_mean

#: `standalone.py` has the same.
RECIPE = {"weight_decay": 0.05, "no_bias_decay": True, "clip_norm": 1, "accumulate": 2}
RECIPE |= {"lr_schedule": "cosine", "warmup_steps": 10, "decay_steps": 100}
RECIPE |= {"label_smoothing": 0.1, "class_weights": [2] + [1] * 9}


def one_round(plan: Plan, contender: Contender) -> float:
    """Return the contender's median epoch over the script's, without their first epochs."""
    file = Path(__file__).with_name(f"standalone{'_replicas' if contender.replicas else ''}.py")
    recipe = [] if plan.workload.optimizer.is_basic else ["recipe"]
    with contextlib.ExitStack() as stack:
        script = subprocess.Popen(
            [sys.executable, file, contender.name, plan.workload.data.folder, *recipe],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | steady_environment(),
            start_new_session=True,
        )
        stack.enter_context(script)
        stack.callback(os.killpg, script.pid, signal.SIGKILL)
        (runner,) = stack.enter_context(started([plan.assignment(contender)], EPOCHS - 1))
        theirs = []
        for _ in range(EPOCHS):
            os.waitid(os.P_PID, script.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            runner.run_epochs()
            os.killpg(script.pid, signal.SIGCONT)
            theirs.append(float(script.stdout.readline()))
    ours = [epoch.seconds for epoch in runner.epochs()]
    return statistics.median(ours[1:]) / statistics.median(theirs[1:])


def main(rounds: int, names: tuple[str, ...], flags: dict[str, object]) -> bool:
    plan = Planner().plan(Settings(contenders=names, device="cpu", **flags))
    passed = True
    for contender in plan.contenders:
        cpu_s, began = time.process_time(), time.perf_counter()
        ratio = geometric_mean([one_round(plan, contender) for _ in range(rounds)])
        share = (time.process_time() - cpu_s) / (time.perf_counter() - began)
        print(
            f"{contender.name}: {ratio.estimate:.2f} times the script's epoch (95% interval "
            f"{ratio.low:.2f}-{ratio.high:.2f}); the parent used {share:.2%} of a core",
            flush=True,
        )
        passed = passed and ratio.estimate <= 1.1 and share < 0.02
    return passed


if __name__ == "__main__":
    rounds, *names = [word for word in sys.argv[1:] if not word.startswith("--")] or ["6"]
    flags = (
        {"replicas": 2} if "--replicas" in sys.argv else RECIPE if "--recipe" in sys.argv else {}
    )
    sys.exit(not main(int(rounds), tuple(names) or BUILT_IN, flags))
