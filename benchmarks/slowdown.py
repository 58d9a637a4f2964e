"""Does the default run find a 15% slowdown? `python benchmarks/slowdown.py`, on an idle machine.

It adds a copy of `pure_torch` that sleeps for 15% of each epoch to the default contenders. A sleep
is the hardest slowdown for slices, since it could pass while the worker is suspended. Exits 1
unless the copy is called slower.
"""

import sys
import tempfile
from pathlib import Path

import suite
from suite.contract.registry import DEFAULTS

SLOW_PYTHON = """\
import runpy, sys, time
from pure_torch import training

mean_loss = training.mean_loss

def slowed(step, batches):
    began = time.thread_time()  # The wall clock would count the others' turns.
    loss = mean_loss(step, batches)
    time.sleep(0.15 * (time.thread_time() - began))
    return loss

training.mean_loss = slowed
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        python = Path(folder, "python")
        python.write_text(f"#!{sys.executable}\n{SLOW_PYTHON}")
        python.chmod(0o755)
        contenders = (*DEFAULTS, f"pure_torch:python={python}")
        results = suite.run(*contenders, device="cpu", out=Path(folder, "out"))
    comparison = results.comparison(results.contenders[-1].name, "pure_torch")
    print(
        f"The copy takes {comparison.ratio:.2f} times as long (95% interval {comparison.low:.2f}-"
        f"{comparison.high:.2f}) in {comparison.rounds} rounds: {comparison.verdict}."
    )
    return comparison.verdict == "slower"


if __name__ == "__main__":
    sys.exit(not main())
