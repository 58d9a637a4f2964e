"""Does a translation handicap its framework? `python benchmarks/ports.py [EPOCHS]`, on an idle CPU.

Each generated model takes turns with the library's own model of that architecture, in two processes
and an epoch at a time. The figure is the ratio of their times for one unit of arithmetic. It exits
1 if any is over 1.1.
"""

import contextlib
import sys

from suite.plan.plan import Plan
from suite.plan.planner import Planner
from suite.plan.settings import Settings
from suite.results.intervals import geometric_mean
from suite.workers.jobs import TimeEpochs
from suite.workers.process import Worker

PAIRS = (
    ("torchvision:resnet50", "keras:ResNet50"),
    ("torchvision:mobilenet_v2", "keras:MobileNetV2"),
)
CONTENDERS = ("pure_torch", "keras_torch", "keras_tf")
SETTINGS = Settings(
    contenders=CONTENDERS, data="synthetic:96x96x3:100", samples=32, batch_size=16, device="cpu"
)


def epoch_seconds(plans: list[Plan], contender: int, epochs: int) -> list[list[float]]:
    """Runs that contender of each plan, in turns. Returns their epoch times without the warm-up."""
    with contextlib.ExitStack() as stack:
        jobs = [TimeEpochs(plan.assignment(plan.contenders[contender]), epochs) for plan in plans]
        workers = [stack.enter_context(contextlib.closing(Worker(job))) for job in jobs]
        for worker in workers:
            worker.wait()
        for _ in range(1 + epochs):
            for worker in workers:
                worker.go_on()
                worker.wait()
    return [[epoch.seconds for epoch in worker.epochs[1:]] for worker in workers]


def main(epochs: int) -> bool:
    planner, passed = Planner(), True
    for names in PAIRS:
        plans = [planner.plan(SETTINGS.replace(model=name, skip_parity=True)) for name in names]
        for number, contender in enumerate(CONTENDERS):
            generated, own = plans[::-1] if contender == "pure_torch" else plans
            generated_s, own_s = epoch_seconds([generated, own], number, epochs)
            arithmetic = generated.epoch_flops / own.epoch_flops
            ratios = [a / b / arithmetic for a, b in zip(generated_s, own_s, strict=True)]
            ratio = geometric_mean(ratios).estimate
            print(
                f"{contender}: the port of {generated.workload.model.name} takes {ratio:.2f} times "
                f"as long as {own.workload.model.name} for its arithmetic, of which it has "
                f"{arithmetic:.2f} times as much",
                flush=True,
            )
            passed = passed and ratio <= 1.1
    return passed


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 8))
