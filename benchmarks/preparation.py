"""How preparation scales, and how near `preload` is to a plain copy.

`python benchmarks/preparation.py [SOURCE]`. Exits 1 if a CSV file of a million rows takes over
three times as long as in `pandas.read_csv`, or if ten times the rows, columns or image files take
over 12 times as long, or over 1 GB. With a SOURCE of 60,000 grey images, it also exits 1 if they
take over twice their float32 size plus 300 MB in any format, or if `preload` takes over three times
as long as a copy.
"""

import contextlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from suite.data.prepare import prepare
from suite.data.raw import Flags
from suite.plan.planner import Planner
from suite.plan.settings import Settings
from suite.workers.jobs import TimeEpochs
from suite.workers.process import Worker

PREPARE = """
import sys, time
import pandas  # Arrow imports it, and imports would flatter the ratio.
from suite.data.prepare import Flags, prepare
from suite.workers.bootstrap import peak_rss_bytes
started = time.perf_counter()
pandas.read_csv(sys.argv[1]) if sys.argv[2:] else prepare(sys.argv[1], Flags())
print(time.perf_counter() - started, peak_rss_bytes())
"""


def measure(path: Path, folder: str, *only_read: str) -> list[float]:
    """Prepare it in a fresh process, and return the seconds and the peak bytes."""
    environment = os.environ | {"EPOCHBENCH_CACHE": f"{folder}/cache"}
    command = [sys.executable, "-c", PREPARE, str(path), *only_read]
    output = subprocess.check_output(command, env=environment)
    return [float(word) for word in output.split()]


def table(rows: int, columns: int) -> pd.DataFrame:
    """Return a table of numbers with gaps, with a few words in every fifth column."""
    random = np.random.default_rng(0)
    cells = {}
    for column in range(columns):
        numbers = np.where(random.random(rows) < 0.01, np.nan, random.normal(0, 9, rows).round(4))
        words = random.choice(["north", "south", "west"], rows)
        cells[f"c{column}"] = numbers if column % 5 else words
    return pd.DataFrame(cells | {"label": np.resize(["cat", "dog"], rows)})


def long_label(rows: int) -> pd.DataFrame:
    frame = table(rows, 5)
    frame.loc[rows // 2, "label"] = "x" * 5000
    return frame


def images(count: int) -> pd.DataFrame:
    files = []
    for pixels in np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), np.uint8):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue())
    return pd.DataFrame({"image": files, "label": np.arange(count) % 10})


def save(frame: pd.DataFrame, path: Path) -> None:
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        for row, image, label in frame.itertuples():
            (path / str(label)).mkdir(parents=True, exist_ok=True)
            (path / str(label) / f"{row}.png").write_bytes(image)


#: What grows, its larger count, the data of a count, and the formats to save it in.
GROWING: list[tuple[str, int, Callable[[int], pd.DataFrame], tuple[str, ...]]] = [
    ("rows of 20 columns", 1_000_000, lambda count: table(count, 20), ("csv", "parquet")),
    ("columns of 500 rows", 10_000, lambda count: table(500, count), ("csv", "parquet")),
    ("rows with one long label", 100_000, long_label, ("csv", "parquet")),
    ("images", 50_000, images, ("pngs", "parquet")),
]


def check_growth() -> bool:
    passed = True
    for noun, count, make, kinds in GROWING:
        frames = make(count // 10), make(count)
        for kind in kinds:
            with tempfile.TemporaryDirectory() as folder:
                paths = [Path(folder, f"{size}.{kind}") for size in ("small", "large")]
                for frame, path in zip(frames, paths, strict=True):
                    save(frame, path)
                # In turns, and three times, since the machine's speed drifts.
                tries = [[measure(path, f"{folder}/{n}") for path in paths] for n in range(3)]
                (small_s, _), (large_s, peak) = np.median(tries, axis=0)
            print(
                f"{count:,} {noun}, {kind}: {small_s:.2f} s for a tenth, {large_s:.2f} s for all "
                f"({large_s / small_s:.1f}x), {peak / 1e6:.0f} MB",
                flush=True,
            )
            passed = passed and large_s <= 12 * small_s and peak < 1e9
    return passed


def check_against_pandas() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        save(table(1_000_000, 20), path := Path(folder, "table.csv"))
        tries = [(measure(path, f"{folder}/{n}"), measure(path, folder, "read")) for n in range(5)]
    (ours_s, peak), (pandas_s, _) = np.median(tries, axis=0)
    print(
        f"A million rows as CSV: {ours_s:.2f} s to prepare, {pandas_s:.2f} s for pandas.read_csv "
        f"({ours_s / pandas_s:.1f}x), {peak / 1e6:.0f} MB",
        flush=True,
    )
    return bool(ours_s <= 3 * pandas_s and peak < 1e9)


def save_in_each_format(x: np.ndarray, y: np.ndarray, folder: Path) -> dict[str, Path]:
    paths = {kind: folder / f"{len(x)}.{kind}" for kind in ("npz", "csv", "parquet", "pngs")}
    np.savez_compressed(paths["npz"], x_train=x, y_train=y)
    frame = pd.DataFrame(x.reshape(len(x), -1)).add_prefix("pixel").assign(label=y)
    frame.to_csv(paths["csv"], index=False)
    frame.to_parquet(paths["parquet"])
    for row, label in enumerate(y):
        (paths["pngs"] / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[row, ..., 0]).save(paths["pngs"] / str(label) / f"{row}.png")
    return paths


def check_formats(x: np.ndarray, y: np.ndarray) -> bool:
    passed = True
    sizes = len(x) // 10, len(x)
    with tempfile.TemporaryDirectory() as folder:
        small, large = (save_in_each_format(x[:n], y[:n], Path(folder)) for n in sizes)
        for kind in small:
            (small_s, _), (large_s, peak), (again_s, _) = (
                measure(path, folder) for path in (small[kind], large[kind], large[kind])
            )
            print(
                f"{kind}: {small_s:.2f} s for a tenth, {large_s:.2f} s for all "
                f"({large_s / small_s:.1f}x), {peak / 1e6:.0f} MB, {again_s:.2f} s from the cache",
                flush=True,
            )
            passed = passed and large_s <= 12 * small_s and peak <= 8 * x.size + 300e6
    return passed


def check_preload(source: str) -> bool:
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
    outcomes = [check_against_pandas(), check_growth()]
    for source in sys.argv[1:]:
        data = prepare(source, Flags()).dataset
        outcomes += [
            check_formats(data.array("raw_train"), data.array("y_train")),
            check_preload(source),
        ]
    sys.exit(not all(outcomes))
