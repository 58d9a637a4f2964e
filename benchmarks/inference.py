"""Is inference timed as a minimal script would time it?

Run `python benchmarks/inference.py [ROUNDS]` on an idle machine. In each round, a fresh worker and
a fresh script take turns by epochs. It exits 1 if their epochs differ by over 10%.
"""

import contextlib
import os
import signal
import statistics
import subprocess
import sys
import time
from typing import Any

import numpy as np

EPOCHS = 12


def script(name: str, size: int, folder: str, samples: int) -> None:
    """It uses none of epochbench's code, and suspends itself before each epoch."""
    images, stack = np.load(f"{folder}/x_train.npy")[:samples], contextlib.ExitStack()
    if name == "pure_torch":
        import torch
        from standalone import torch_convnet

        model = torch_convnet().eval()
        batches = torch.tensor(images).reshape(-1, 1, 28, 28).split(size)
        stack.enter_context(torch.inference_mode())

        def predict(batch: Any) -> np.ndarray:
            return model(batch).numpy()

    else:
        os.environ["KERAS_BACKEND"] = name.removeprefix("keras_").replace("tf", "tensorflow")
        from standalone import keras_convnet

        batches, predict = np.split(images, samples // size), keras_convnet().predict_on_batch
    for _ in range(EPOCHS):
        os.kill(os.getpid(), signal.SIGSTOP)
        predict(batches[0])
        began = time.perf_counter()
        for batch in batches:
            predict(batch)
        print(time.perf_counter() - began, flush=True)


def one_round(plan: Any, contender: Any) -> float:
    """Return the contender's median epoch over the script's, without their first epochs."""
    from runners import started

    from suite.contract.allocator import steady_environment

    data = plan.workload.data
    arguments = contender.name, plan.workload.batch_size, data.folder, data.samples
    command = [sys.executable, __file__, *map(str, arguments)]
    environment = os.environ | steady_environment()
    with contextlib.ExitStack() as stack:
        other = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
        )
        stack.enter_context(other)
        stack.callback(other.kill)
        (runner,) = stack.enter_context(started([plan.assignment(contender)], EPOCHS - 1))
        theirs = []
        for _ in range(EPOCHS):
            os.waitid(os.P_PID, other.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            runner.try_epoch(600)
            other.send_signal(signal.SIGCONT)
            theirs.append(float(other.stdout.readline()))
    ours = [epoch.seconds for epoch in runner.epochs()]
    return statistics.median(ours[1:]) / statistics.median(theirs[1:])


def main(rounds: int) -> bool:
    from suite.contract.registry import BUILT_IN
    from suite.plan.planner import Planner
    from suite.plan.settings import Settings
    from suite.results.intervals import geometric_mean

    passed = True
    for size, samples in (1, 128), (128, 1024):
        flags = {"mode": "inference", "batch_size": size, "samples": samples}
        plan = Planner().plan(Settings(contenders=BUILT_IN, device="cpu", **flags))
        for contender in plan.contenders:
            ratio = geometric_mean([one_round(plan, contender) for _ in range(rounds)])
            bounds = f"95% interval {ratio.low:.2f}-{ratio.high:.2f}"
            print(
                f"batch {size}, {contender.name}: {ratio.estimate:.2f} times the script ({bounds})",
                flush=True,
            )
            passed &= abs(ratio.estimate - 1) <= 0.1
    return passed


if __name__ == "__main__":
    if sys.argv[2:]:
        script(sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
    else:
        sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 4))
