"""How preparation scales, and how near `preload` is to a plain copy.

`python benchmarks/preparation.py SOURCE`, where SOURCE has 60,000 grey images. Exits 1 if ten
times the data takes over 12 times as long or over twice its float32 size plus 300 MB, or if
`preload` takes over three times as long as a copy.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from suite.data.prepare import prepare
from suite.data.raw import Flags
from suite.engine.planner import Planner
from suite.engine.process import Worker
from suite.plan.settings import Settings
from suite.worker.jobs import TimeEpochs

PREPARE = """
import sys, time
from suite.data.prepare import Flags, prepare
from suite.worker.host import peak_rss_bytes
started = time.perf_counter()
prepare(sys.argv[1], Flags())
print(time.perf_counter() - started, peak_rss_bytes())
"""


def write(x: np.ndarray, y: np.ndarray, folder: Path) -> dict[str, Path]:
    paths = {kind: folder / f"{len(x)}.{kind}" for kind in ("npz", "csv", "parquet", "pngs")}
    np.savez_compressed(paths["npz"], x_train=x, y_train=y)
    frame = pd.DataFrame(x.reshape(len(x), -1)).add_prefix("pixel").assign(label=y)
    frame.to_csv(paths["csv"], index=False)
    frame.to_parquet(paths["parquet"])
    for row, label in enumerate(y):
        (paths["pngs"] / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[row, ..., 0]).save(paths["pngs"] / str(label) / f"{row}.png")
    return paths


def scaling(x: np.ndarray, y: np.ndarray) -> bool:
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        small, large = (write(x[:n], y[:n], Path(folder)) for n in (len(x) // 10, len(x)))

        def measure(path: Path) -> list[float]:
            environment = os.environ | {"EPOCHBENCH_CACHE": f"{folder}/cache"}
            output = subprocess.check_output([sys.executable, "-c", PREPARE, path], env=environment)
            return [float(word) for word in output.split()]

        for kind in small:
            (small_s, _), (large_s, peak), (again_s, _) = map(
                measure, (small[kind], *[large[kind]] * 2)
            )
            print(
                f"{kind}: {small_s:.2f} s for a tenth, {large_s:.2f} s for all "
                f"({large_s / small_s:.1f}x), {peak / 1e6:.0f} MB, {again_s:.2f} s from the cache",
                flush=True,
            )
            passed = passed and large_s <= 12 * small_s and peak <= 8 * x.size + 300e6
    return passed


def loading(source: str) -> bool:
    contenders = ("pure_torch", "pure_torch:pipeline=per_sample")
    plan = Planner().plan(Settings(contenders=contenders, data=source, device="cpu"))
    x = np.array(plan.workload.data.array("x_train"))
    copy_s = statistics.median(timeit.repeat(x.copy, number=1, repeat=9))
    medians = []
    for contender, epochs in zip(plan.contenders, (9, 1), strict=True):
        job = TimeEpochs(plan.assignment(contender), epochs, train=False)
        with contextlib.closing(Worker(job)) as worker:
            worker.finish()
        medians.append(statistics.median(epoch.seconds for epoch in worker.epochs[1:]))
    preload_s, per_sample_s = medians
    print(f"copy {copy_s:.3f} s, preload {preload_s:.3f} s, per_sample {per_sample_s:.2f} s")
    return preload_s <= 3 * copy_s


if __name__ == "__main__":
    data = prepare(sys.argv[1], Flags()).dataset
    sys.exit(
        not all([scaling(data.array("raw_train"), data.array("y_train")), loading(sys.argv[1])])
    )
