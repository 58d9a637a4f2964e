"""The data that `--data` knows by name: public datasets with their download, and seeded noise."""

import math
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from suite.cache import cache_entry, cache_folder
from suite.contract.layers import Shape, describe
from suite.data.raw import Flags, Rows, refuse_oversized
from suite.errors import BadInput
from suite.storage import user_path

_SYNTHETIC_SAMPLES, _MAX_CLASSES, _MAX_SAMPLES = 1024, 10**6, 10**8
SAMPLE = "sample"
_FASHION = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


@dataclass(frozen=True)
class Named:
    title: str
    #: The class in torchvision.datasets, and the folder that it makes in a root.
    torchvision: str = ""
    folder: str = ""
    classes: tuple[str, ...] = ()
    #: Where a package of Debian and Ubuntu installs its files.
    installed: str = ""


DATASETS = {
    SAMPLE: Named("fashion-mnist-sample", classes=_FASHION),
    "fashion-mnist": Named(
        "fashion-mnist",
        "FashionMNIST",
        "FashionMNIST/raw",
        _FASHION,
        "/usr/share/datasets/fashion-mnist",
    ),
    "mnist": Named("mnist", "MNIST", "MNIST/raw"),
    "kmnist": Named("kmnist", "KMNIST", "KMNIST/raw"),
    "cifar10": Named("cifar10", "CIFAR10", "cifar-10-batches-py"),
}
#: Those that are recognised in a torchvision root, but are not downloaded.
ROOTS_ONLY = (
    Named("cifar100", folder="cifar-100-python"),
    Named("emnist", folder="EMNIST/raw"),
    Named("qmnist", folder="QMNIST/raw"),
)


def find(name: str) -> Named | None:
    def letters(text: str) -> str:
        return text.lower().replace("-", "").replace("_", "")

    spellings = {letters(n): known for key, known in DATASETS.items() for n in (key, known.title)}
    return spellings.get(letters(name))


def on_this_machine(known: Named) -> Path | None:
    """The folder of the dataset's files, if they need no download."""
    if not known.torchvision:
        return Path(__file__).with_name("sample")
    folders = [_download_root(known) / known.folder, *map(Path, filter(None, [known.installed]))]
    return next(filter(Path.is_dir, folders), None)


def _download_root(known: Named) -> Path:
    return cache_folder() / "downloads" / known.title


def fetch(known: Named) -> Path:
    """The folder of the dataset's files. torchvision runs in a child, and shows its progress."""
    root = _download_root(known)
    if not root.exists() and (folder := on_this_machine(known)):
        return folder
    with cache_entry(root) as partial:
        if partial:
            print(f"Downloading {known.title} to {root}", file=sys.stderr)
            script = Path(__file__).with_name("downloader.py")
            child = subprocess.run(
                [sys.executable, "-P", script, known.torchvision, partial],
                stdout=subprocess.PIPE,
                text=True,
            )
            if child.returncode:
                raise BadInput(
                    f"Could not download {known.title}: {child.stdout.strip() or 'no answer'}. "
                    "Check the network, set EPOCHBENCH_MIRROR, or give --data a folder with "
                    "its files."
                )
    return root / known.folder


def names_built_in_data(text: str) -> bool:
    return text.lower().startswith("synthetic:") or find(text) is not None


def is_public(source: object) -> bool:
    """Whether `--data` gives built-in data. A file of the user's with such a name comes first."""
    built_in = isinstance(source, str) and names_built_in_data(source)
    return source is None or (built_in and not user_path(str(source)).exists())


@dataclass(frozen=True)
class Synthetic:
    shape: Shape
    classes: int

    @property
    def name(self) -> str:
        return f"synthetic:{describe(self.shape)}:{self.classes}"

    def draw(self, flags: Flags) -> tuple[Rows, Rows]:
        """The samples and their targets."""
        if flags.image_size or flags.channels or flags.label:
            raise BadInput(
                f"{self.name} says its own shape. Leave out --image-size, --channels and --label."
            )
        if (samples := flags.samples or _SYNTHETIC_SAMPLES) > _MAX_SAMPLES:
            raise BadInput(f"Synthetic data has at most {_MAX_SAMPLES:,} samples. Lower --samples.")

        def sample(row: int) -> np.ndarray:
            random = np.random.default_rng([flags.seed, 3, row])
            if flags.task == "next_token":
                return random.integers(0, self.classes, self.shape)
            if len(self.shape) == 1 and flags.inputs != "tokens":
                return random.standard_normal(self.shape)
            return random.integers(0, 256, self.shape, np.uint8)

        if self.classes == 1 and flags.task != "regression":
            raise BadInput(f"{self.name} has one class. Give two or more, or --task regression.")
        # Every class must exist, even if --samples then leaves some out.
        count = max(samples, self.classes) if flags.task in (None, "classification") else samples
        return _drawn(count, sample), self._targets(count, flags)

    def _targets(self, count: int, flags: Flags) -> Rows:
        def target(row: int) -> np.ndarray:
            random = np.random.default_rng([flags.seed, 4, row])
            if flags.task == "regression":
                return random.standard_normal(self.classes)
            if flags.task == "multilabel":
                return random.integers(0, 2, self.classes)
            places = self.shape[: 2 if flags.inputs in (None, "images") else 1]
            return random.integers(0, self.classes, places)

        if flags.task in ("regression", "multilabel", "segmentation", "next_token"):
            return _drawn(count, target)
        return Rows.of(np.random.default_rng([flags.seed, 4]).permutation(count) % self.classes)


def _drawn(count: int, draw: Callable[[int], np.ndarray]) -> Rows:
    first = draw(0)
    return Rows((count, *first.shape), first.dtype, lambda rows: np.stack([*map(draw, rows)]))


def synthetic(source: Any) -> Synthetic | None:
    """None for any other source. A file or a folder of that name wins."""
    if not isinstance(source, str) or not re.match(r"synthetic(:|$)", source, re.IGNORECASE):
        return None
    if os.path.exists(source):  # noqa: PTH110 (Path.exists raises for a name that is too long.)
        return None
    found = re.fullmatch(
        r"synthetic:(\d{1,9}(?:x\d{1,9}){0,2}):(\d{1,9})", source.lower(), re.ASCII
    )
    shape = tuple(map(int, found[1].split("x"))) if found else (0,)
    if not found or min(shape) < 1 or not 1 <= int(found[2]) <= _MAX_CLASSES:
        raise BadInput(
            f"--data {source} is not understood. Give a shape and 2 to {_MAX_CLASSES:,} classes: "
            "synthetic:224x224x3:1000 for images, or synthetic:32:10 for a table."
        )
    refuse_oversized(source, math.prod(shape))
    return Synthetic((*shape, 1) if len(shape) == 2 else shape, int(found[2]))
