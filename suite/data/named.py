"""The datasets that `--data` knows by name, and their one download."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from suite.cache import cache_entry, cache_folder
from suite.errors import BadInput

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


DATASETS = {
    SAMPLE: Named("fashion-mnist-sample", classes=_FASHION),
    "fashion-mnist": Named("fashion-mnist", "FashionMNIST", "FashionMNIST/raw", _FASHION),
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


def fetch(known: Named) -> Path:
    """The folder of the dataset's files. torchvision runs in a child, and shows its progress."""
    if not known.torchvision:
        return Path(__file__).with_name("sample")
    root = cache_folder() / "downloads" / known.title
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
