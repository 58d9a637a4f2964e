"""A prepared dataset as workers see it: NumPy files in a folder."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from suite.contract.batch import Array, Batch
from suite.contract.loader import Loader
from suite.contract.task import Task

INPUTS = ("images", "table", "sequence", "tokens")


def sample_type(inputs: str) -> str:
    return "int64" if inputs == "tokens" else "float32"


@dataclass(frozen=True)
class Scaling:
    """`(value / divisor - mean) / std`, with a mean and deviation for each channel or column."""

    divisor: float
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def apply(self, values: np.ndarray) -> np.ndarray:
        # Pixels are scaled in float32, which is bit-equal to ToTensor and Normalize. A table's
        # float64 keeps the digits of a column that is large and varies little.
        dtype = np.float64 if values.dtype == np.float64 else np.float32
        scaled: np.ndarray = values.astype(dtype)
        scaled /= dtype(self.divisor)
        scaled -= np.array(self.mean, dtype)
        scaled /= np.array(self.std, dtype)
        return scaled.astype(np.float32, copy=False)


@dataclass(frozen=True)
class Dataset:
    """The folder holds `raw_SPLIT.npy` as read, `x_SPLIT.npy` scaled and `y_SPLIT.npy`.

    For regression, `y_SPLIT.npy` is standardised, and `targets_SPLIT.npy` is as read.
    """

    folder: Path
    name: str
    sha256: str
    samples: int
    test_samples: int
    #: The shape of one sample of `x`.
    shape: tuple[int, ...]
    raw_type: str
    #: The names of the classes, or else of the model's outputs.
    classes: tuple[str, ...]
    scaling: Scaling
    task: Task
    #: The kind of sample: images (H, W, C), table (F,), sequence (steps, F) or tokens (steps,).
    inputs: str
    #: The other kinds of input that the source could be read as, each with its shape.
    readings: tuple[tuple[str, tuple[int, ...]], ...] = ()
    #: For tokens, one more than the largest id.
    vocabulary: int = 0
    notices: tuple[str, ...] = ()
    #: Use every `stride`-th training sample of the files. With 0, the first stands for all.
    stride: int = 1
    #: The arrays of a batch, each in `NAME_SPLIT.npy`. `x` holds the samples that `shape`
    #: describes. A further input, such as an attention mask, reaches the model as it is stored.
    input_names: tuple[str, ...] = ("x",)
    target_names: tuple[str, ...] = ("y",)
    #: The source's other arrays, which become inputs if a model has arguments of their names.
    possible_inputs: tuple[str, ...] = ()
    #: Each array that has no file of its own, with the one that it equals.
    aliases: tuple[tuple[str, str], ...] = ()
    #: The user's loader, if the arrays are one epoch that was recorded from it.
    loader: Loader | None = None
    #: For arrays that a model gets as they are: their names as the user's batches nest them, in a
    #: Python literal, and why no task of ours fits them, if that is the reason.
    structure: str = ""
    no_task: str = ""

    @property
    def nesting(self) -> str:
        """The structure of a batch for a model's own step. By default it is (inputs, labels)."""
        inputs = [name for name in self.input_names if name != "labels"]
        named = dict(zip(self.argument_names, self.input_names, strict=True))
        x = {key: name for key, name in named.items() if name in inputs} if inputs[1:] else "x"
        return self.structure or repr([x, "labels"] if "labels" in self.input_names else [x])

    @property
    def argument_names(self) -> tuple[str, ...]:
        """The inputs' names as a model knows them. Only `x` may have another there."""
        return ("input_ids" if self.inputs == "tokens" else "x", *self.input_names[1:])

    @property
    def varies(self) -> bool:
        """Whether the batches that are trained on differ in more than their number of samples."""
        return bool(self.loader and self.loader.varies and not self.loader.pads)

    @property
    def sample_type(self) -> str:
        return sample_type(self.inputs)

    @property
    def preload_bytes(self) -> int:
        return self.samples * sum(array[:1].nbytes for array in self.split("train").arrays.values())

    def scale(self, raw: np.ndarray) -> np.ndarray:
        """Turns raw samples into those that training gets. Token ids stay as they are."""
        return raw if self.inputs == "tokens" else self.scaling.apply(raw)

    @cached_property
    def black_pixel(self) -> np.ndarray:
        """A black pixel, after scaling."""
        return self.scaling.apply(np.zeros(self.shape[-1], self.raw_type))

    @property
    def fits_image_files(self) -> bool:
        """Whether the samples are pictures that Pillow and PNG files hold without loss."""
        return len(self.shape) == 3 and self.shape[2] in (1, 3) and self.raw_type == "uint8"

    def stored_as(self, name: str) -> str:
        return dict(self.aliases).get(name, name)

    def array(self, name: str) -> np.ndarray:
        """Maps one file into memory, read-only. The memory is freed when the array is dropped."""
        kind, _, split = name.rpartition("_")
        file = self.folder / f"{self.stored_as(kind)}_{split}.npy"
        mapped = np.asarray(np.load(file, mmap_mode="r"))
        return self._kept(mapped) if name.endswith("train") else mapped

    def _kept(self, rows: np.ndarray) -> np.ndarray:
        if not self.stride:
            return np.broadcast_to(rows[:1], (self.samples, *rows.shape[1:]))
        return rows[:: self.stride][: self.samples]

    @property
    def array_names(self) -> tuple[str, ...]:
        return self.input_names + self.target_names

    def batch_of(self, arrays: Iterable[Array]) -> Batch[Array]:
        """Gives names to arrays that are in the order of `array_names`."""
        return Batch.named(self.input_names, self.target_names, arrays)

    def split(self, split: str) -> Batch[np.ndarray]:
        """All of "train" or "test" as one batch, mapped from disk."""
        return self.batch_of(self.array(f"{name}_{split}") for name in self.array_names)

    def read_batch(self, rows: np.ndarray | list[int]) -> Batch[np.ndarray]:
        """Reads these training samples from disk, and keeps nothing else in memory."""
        return self.split("train").take(rows)

    def image_files(self) -> list[tuple[str, bool]]:
        """Lists each training sample's file, once `provide_files` has run, and whether it is plain.

        A plain file is an upright grey or RGB PNG or JPEG, of any size.
        """
        listed = json.loads((self.folder / "files.json").read_text())
        kept = (listed[row] for row in self._kept(np.arange(len(listed))))
        return [(str(self.folder / path), plain) for path, plain in kept]

    def subsampled(self, samples: int) -> Dataset:
        """Keeps so many training samples, evenly spread because they may be sorted by class.

        If that is more than there are, all of them are copies of the first.
        """
        stride = self.stride * (self.samples // samples)
        return replace(self, samples=samples, stride=stride, loader=None)
