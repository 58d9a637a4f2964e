"""Is a loader's time reported rightly? `python benchmarks/loaders.py [ROUNDS [CASE...]]`.

For each loader, `epochbench run` and a plain loop with a stopwatch take turns, both with the steady
allocator. It needs an idle machine, and exits 1 if their times differ by over 10%.
"""

import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SAMPLES, SIDE, EPOCHS, FOLDER = 512, 32, 12, "BENCHMARK_JPEGS"
CASES = {"sleepy": "pure_torch", "sleepy_with_workers": "pure_torch", "jpegs": "keras_tf"}
CASES |= {"jpegs_without_autotuner": "keras_tf"}


class Sleepy:
    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, row: int) -> Any:
        time.sleep(0.002)
        return np.full((3, SIDE, SIDE), row / SAMPLES, "float32"), row % 10


def sleepy(workers: int = 0) -> Any:
    from torch.utils.data import DataLoader

    return DataLoader(Sleepy(), 32, shuffle=True, num_workers=workers)


def sleepy_with_workers() -> Any:
    return sleepy(2)


def jpegs() -> Any:
    import tensorflow as tf

    def load(file: Any, label: Any) -> Any:
        image = tf.io.decode_jpeg(tf.io.read_file(file), 3)
        return tf.image.resize(image, (SIDE, SIDE)) / 255, label

    files = sorted(map(str, Path(os.environ[FOLDER]).glob("*.jpg")))
    samples = tf.data.Dataset.from_tensor_slices((files, np.arange(SAMPLES) % 10))
    return samples.shuffle(SAMPLES).map(load, 2).batch(32).prefetch(2)


def jpegs_without_autotuner() -> Any:
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    return jpegs().with_options(options)


def in_torch() -> Any:
    from torch import nn

    return nn.Sequential(nn.Flatten(), nn.Linear(3 * SIDE**2, 10))


def in_keras() -> Any:
    import keras

    layers = keras.layers
    return keras.Sequential([keras.Input((SIDE, SIDE, 3)), layers.Flatten(), layers.Dense(10)])


def stopwatch(case: str) -> float:
    loader, marks = globals()[case](), []
    if CASES[case] == "keras_tf":
        import keras

        model = in_keras()
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        mark = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: marks.append(time.time()))
        model.fit(loader, epochs=1 + EPOCHS, verbose=0, callbacks=[mark])
    else:
        import torch

        optimizer = torch.optim.Adam((model := in_torch()).parameters())
        for _ in range(1 + EPOCHS):
            for x, y in loader:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()
            marks.append(time.time())
    return float(np.median(np.diff(marks)))


def main(rounds: int, cases: list[str], folder: Path) -> bool:
    import suite
    from suite.contract.allocator import steady_environment

    random, passed = np.random.default_rng(0), True
    picture = Image.fromarray(random.integers(256, size=(60, 80, 3), dtype=np.uint8))
    picture.resize((640, 480)).save(content := io.BytesIO(), "JPEG")
    for number in range(SAMPLES):
        (folder / f"{number}.jpg").write_bytes(content.getvalue())
    os.environ.update({FOLDER: str(folder), "KERAS_BACKEND": "tensorflow"} | steady_environment())
    for case in cases or CASES:
        name = CASES[case]
        api, ratios = "keras" if name == "keras_tf" else "torch", []
        flags = {"data": f"{__file__}:{case}", f"{api}_model": f"{__file__}:in_{api}"}
        for number in range(rounds):
            out = folder / f"{case}-{number}"
            results = suite.run(
                name, out=out, rounds=1, epochs=EPOCHS, device="cpu", skip_parity=True, **flags
            )
            plain_s = float(subprocess.check_output([sys.executable, __file__, case]))
            ratios.append(results.contenders[0].seconds / plain_s)
        ratio = statistics.median(ratios)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{case}: reported as {ratio:.2f} times a plain loop's epoch ({spread})", flush=True)
        passed = passed and abs(ratio - 1) <= 0.1
    return passed


if __name__ == "__main__":
    argument, *cases = sys.argv[1:] or ["3"]
    if argument in CASES:
        print(stopwatch(argument))
    else:
        with tempfile.TemporaryDirectory() as work:
            sys.exit(not main(int(argument), cases, Path(work)))
