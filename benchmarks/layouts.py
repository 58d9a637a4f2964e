"""How preparation scales with the number of files, in each layout.

`python benchmarks/layouts.py [IMAGES]`, with 60,000 by default. Exits 1 if ten times the images
take over 12 times as long, or over 1 GB.
"""

import io
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from PIL import Image
from scipy.io import savemat

# This measures processor time, which other work on the machine disturbs less than wall time.
PREPARE = """
import sys, time
import pandas  # Arrow imports it, and imports would flatter the ratio.
from suite.data.prepare import Flags, prepare
from suite.workers.bootstrap import peak_rss_bytes
started = time.process_time()
prepare(sys.argv[1], Flags())
print(time.process_time() - started, peak_rss_bytes())
"""
FOLDERS = {
    "class folders": ["train/{label}/{row}.png"],
    "file names": ["train/{label}.{row}.png"],
    "label file": ["train/{row}.png"],
    "masks": ["images/{row}.png", "masks/{row}.png"],
}


def sources(count: int, folder: Path) -> Iterator[tuple[str, Path]]:
    """Write `count` images in each layout, and yield its name and its path."""
    x = np.random.default_rng(0).integers(0, 4, (count, 28, 28), np.uint8)
    y = np.arange(count) % 10
    labels = [chr(ord("a") + label) for label in y]
    Image.fromarray(x[0]).save(picture := io.BytesIO(), "PNG")
    for kind, patterns in FOLDERS.items():
        for row, label in enumerate(labels):
            for pattern in patterns:
                path = folder / kind / pattern.format(row=row, label=label)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(picture.getvalue())
        if kind == "label file":
            lines = (f"{row}.png,{label}\n" for row, label in enumerate(labels))
            (folder / kind / "train.csv").write_text("id,label\n" + "".join(lines))
        yield kind, folder / kind
    for kind in ("zip", "gztar"):
        yield kind, Path(shutil.make_archive(str(folder / "set"), kind, folder / "class folders"))
    with h5py.File(folder / "set.h5", "w") as file:
        file["y"] = y
        file.create_dataset("x", data=x, compression="gzip")
    savemat(folder / "set.mat", {"x": np.moveaxis(x, 0, -1), "y": y})
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    yield from (("HDF5", folder / "set.h5"), ("mat", folder / "set.mat"), ("npy", folder / "x.npy"))


def measure(path: Path) -> list[float]:
    """Prepare it in a fresh process, and return the processor seconds and the peak bytes."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"EPOCHBENCH_CACHE": cache}
        output = subprocess.check_output([sys.executable, "-c", PREPARE, path], env=environment)
    return [float(word) for word in output.split()]


if __name__ == "__main__":
    images = int(sys.argv[1]) if sys.argv[1:] else 60_000
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        small, large = (dict(sources(n, Path(folder, str(n)))) for n in (images // 10, images))
        for kind in small:
            # Short runs on both sides of the long one meet the same disturbances.
            before = [measure(small[kind])[0] for _ in range(3)]
            large_s, peak = measure(large[kind])
            small_s = statistics.mean(before + [measure(small[kind])[0] for _ in range(3)])
            print(
                f"{kind}: {small_s:.2f} s for a tenth, {large_s:.2f} s for all "
                f"({large_s / small_s:.1f}x), {peak / 1e6:.0f} MB",
                flush=True,
            )
            passed = passed and large_s <= 12 * small_s and peak < 1e9
    sys.exit(not passed)
