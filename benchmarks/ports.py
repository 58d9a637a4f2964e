"""Does a translation handicap its framework? `python benchmarks/ports.py [EPOCHS]`, on an idle CPU.

Each generated model takes turns with the library's own model of that architecture, in two processes
and an epoch at a time. The figure is the ratio of their times for one unit of arithmetic. It exits
1 if any is over 1.1.
"""

import contextlib
import sys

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
WORK = Settings(
    contenders=CONTENDERS, data="synthetic:96x96x3:100", samples=32, batch_size=16, device="cpu"
)


def main(epochs: int) -> bool:
    planner, passed = Planner(), True
    for names in PAIRS:
        plans = [planner.plan(WORK.but(model=name, skip_parity=True)) for name in names]
        for number, contender in enumerate(CONTENDERS):
            generated, own = plans[::-1] if contender == "pure_torch" else plans
            with contextlib.ExitStack() as stack:
                workers = []
                for plan in (generated, own):
                    job = TimeEpochs(plan.assignment(plan.contenders[number]), epochs)
                    workers.append(stack.enter_context(contextlib.closing(Worker(job))))
                for worker in workers:
                    worker.wait()
                for _ in range(1 + epochs):
                    for worker in workers:
                        worker.go_on()
                        worker.wait()
            ours, theirs = (worker.epochs[1:] for worker in workers)
            arithmetic = generated.epoch_flops / own.epoch_flops
            times = [a.seconds / b.seconds for a, b in zip(ours, theirs, strict=True)]
            ratio = geometric_mean([time / arithmetic for time in times]).estimate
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
