"""Is any implementation handicapped?

Run `python benchmarks/overhead.py [ROUNDS [NAME...]] [--replicas]` on an idle CPU.
It exits 1 if an implementation's epoch is over 10% slower than
`standalone.py`'s, or if the parent uses 2% of a core during a trial. With `--replicas`, two
replicas are held against `standalone_replicas.py`.
"""

import contextlib
import statistics
import subprocess
import sys
import time
from pathlib import Path

from suite.contract.registry import BUILT_IN
from suite.engine.planner import Planner
from suite.engine.team import hire
from suite.plan.rounds import rotation
from suite.plan.settings import Settings
from suite.results.intervals import geometric_mean
from suite.worker.jobs import TimeEpochs


def main(rounds: int, names: tuple[str, ...], replicas: int) -> bool:
    plan, passed = Planner().plan(Settings(contenders=names, device="cpu", replicas=replicas)), True
    script = [
        sys.executable,
        Path(__file__).with_name(f"standalone{'_replicas' * (replicas > 1)}.py"),
    ]
    for contender in plan.contenders:
        ratios, shares = [], []
        for round in range(rounds):
            seconds = {}
            for side in rotation(["ours", "standalone"], round):
                if side == "ours":
                    cpu_s, began = time.process_time(), time.perf_counter()
                    job = TimeEpochs(plan.assignment(contender), 3)
                    with contextlib.closing(hire(job, None, 600, None)) as w:
                        w.finish()
                    shares.append((time.process_time() - cpu_s) / (time.perf_counter() - began))
                    seconds[side] = statistics.median(epoch.seconds for epoch in w.epochs[1:])
                else:
                    command = [*script, contender.name, plan.workload.data.folder]
                    seconds[side] = float(
                        subprocess.check_output(command, stderr=subprocess.DEVNULL)
                    )
            ratios.append(seconds["ours"] / seconds["standalone"])
        ratio = geometric_mean(ratios)
        print(
            f"{contender.name}: {ratio.estimate:.2f} times the script's epoch (95% interval "
            f"{ratio.low:.2f}-{ratio.high:.2f}); the parent used {max(shares):.2%} of a core",
            flush=True,
        )
        passed = passed and ratio.estimate <= 1.1 and max(shares) < 0.02
    return passed


if __name__ == "__main__":
    rounds, *names = [word for word in sys.argv[1:] if word != "--replicas"] or ["6"]
    sys.exit(not main(int(rounds), tuple(names) or BUILT_IN, 1 + ("--replicas" in sys.argv)))
