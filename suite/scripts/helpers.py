"""What take-home scripts need and workers do not. It is copied into their `speedups.py`."""

import importlib
import json
import os
import pickle
import runpy
import site
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from suite.contract import Batch
from suite.frameworks.keras.internals import FLATTEN_LAYERS

HERE = Path(__file__).parent


def restart_in(python: Path, variable: str) -> None:
    """That interpreter has the framework's CUDA libraries, and gets to see this one's packages."""
    if variable not in os.environ:
        if not python.exists():
            sys.exit(f"{python} is gone. Name another with the CUDA libraries in {__file__}.")
        folders = [*site.getsitepackages(), site.getusersitepackages()]
        os.environ[variable] = os.pathsep.join(folders)
        sys.exit(subprocess.call([python, *sys.argv]))


def from_file(file: str, name: str) -> Any:
    path = HERE / Path(file).expanduser()
    sys.path.insert(0, str(path.parent))
    del sys.argv[1:]
    return runpy.run_path(str(path))[name]


def from_module(module: str, name: str, folder: str) -> Any:
    sys.path.insert(0, str(HERE / Path(folder).expanduser()))
    del sys.argv[1:]
    return getattr(importlib.import_module(module), name)


def from_pickle(file: str, folder: str) -> Any:
    """What a notebook gave. Reading it needs cloudpickle and the same version of Python."""
    sys.path.append(str(HERE / Path(folder).expanduser()))
    return pickle.loads((HERE / file).read_bytes())


def from_json(file: str) -> Any:
    return json.loads((HERE / file).read_text())


def read_arrays(folder: Path, files: list[str], split: str) -> list[np.ndarray]:
    if not folder.exists():
        sys.exit(f"The prepared data is gone from {folder}. Run the same epochbench command again.")
    return [np.load(folder / f"{name}_{split}.npy", mmap_mode="r") for name in files]


def in_batches(samples: Batch[Any], size: int) -> list[Batch[Any]]:
    starts = range(0, samples.size, size)
    return [samples.take(slice(start, start + size)).map(np.array) for start in starts]


@dataclass
class Progress:
    """Prints each epoch's time and loss. Validation is no part of that time."""

    validate: Callable[[], Any] | None = None
    epoch: int = 0

    def start(self) -> None:
        self.began = time.perf_counter()

    def stop(self, loss: float) -> None:
        self.epoch += 1
        line = f"epoch {self.epoch}: {time.perf_counter() - self.began:.4f} s, loss {loss:.4f}"
        print(f"{line} (validation {float(self.validate()):.4f})" if self.validate else line)


def evaluate(model: Any, batches: Iterable[tuple[Any, Any]]) -> float:
    """Returns a Keras model's mean loss."""
    model.reset_metrics()
    return [model.test_on_batch(x, y, return_dict=True) for x, y in batches][-1]["loss"]


def save_copy(model: Any, plain: Any, script: str) -> None:
    """Saves a Keras model's weights in one that is freshly built, and so has nothing of ours.

    Keras could not load a whole model with classes or functions of its author's.
    """
    if not plain.built:
        plain.build_from_config(model.get_build_config())
    plain.set_weights(model.get_weights())
    kinds = {type(layer) for layer in FLATTEN_LAYERS.of(plain)()}
    if all(kind.__module__.startswith("keras.") and kind.__name__ != "Lambda" for kind in kinds):
        plain.save(Path(script).with_suffix(".keras"))
    else:
        plain.save_weights(Path(script).with_suffix(".weights.h5"))
