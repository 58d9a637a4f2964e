"""From what a reader found to the prepared files, a chunk at a time."""

from __future__ import annotations

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike

from suite.contract.dataset import Dataset, sample_type
from suite.contract.task import SCORES, Task
from suite.data.inputs import read_inputs
from suite.data.raw import Flags, Raw, Rows
from suite.data.scaling import Statistics, choose_scaling, measure
from suite.data.targets import read_targets
from suite.errors import BadInput
from suite.text import format_bytes

#: `--samples` also limits the test split, which every trial evaluates, but not below this.
_TEST_SAMPLES = 1024


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    #: Of the training samples as read.
    statistics: Statistics


def convert(raw: Raw, name: str, flags: Flags, folder: Path) -> Prepared:
    notices = list(raw.notices)
    splits = [split for split in (raw.train, raw.test) if split]
    for split in splits:
        if split.x.dtype.kind not in "buif" or len(split.x.shape) < 2 or 0 in split.x.shape:
            raise BadInput(
                f"{split.origin} holds {split.x.dtype} values of the shape {split.x.shape}. "
                "Give numbers, with one image or one row of features for each sample."
            )
    if flags.drop and not raw.had_columns:
        raise BadInput(f"--drop is for a table's columns, and {name} has none. Leave it out.")
    inputs = read_inputs(raw, flags, notices)
    targets = read_targets(raw, flags.task, inputs.geometry, notices)
    rows = _choose_rows(targets.rows, flags, notices)
    if "test" not in rows:
        score = SCORES[targets.task.name]
        notices.append(f"There is no labelled test split, so there is no {score}.")
    shape, dtype = inputs.samples[0].shape[1:], inputs.samples[0].dtype
    wanted = max(len(rows["train"]), flags.samples or 0) if flags.repeat else len(rows["train"])
    test_samples = len(rows.get("test", ()))
    each = math.prod(shape) * (dtype.itemsize + np.dtype(sample_type(inputs.kind)).itemsize)
    each += 8 * math.prod(targets.task.target_shape)
    _refuse_full_disk(name, folder, (wanted + test_samples) * each)
    rows["train"] = np.resize(rows["train"], wanted)
    statistics, stored = {}, {}
    for key, split, x in zip(rows, splits, inputs.samples, strict=False):
        if x.shape[1:] != shape:
            raise BadInput(
                f"{split.origin} has samples of the shape {x.shape[1:]} and the training "
                f"split of {shape}. Check that they belong together, or add --image-size N."
            )
        path, count = folder / f"raw_{key}.npy", len(rows[key])
        _save(path, x.chunks(rows[key]), dtype, (count, *shape))
        stored[key] = Rows((count, *shape), dtype, _reader(path))
        statistics[key] = measure(stored[key].chunks(), split.origin)
    if test_samples >= 100 and inputs.kind == "images":
        _compare_splits(statistics["train"], statistics["test"], notices)
    scaling = choose_scaling(statistics["train"], dtype, inputs.kind, flags.normalize, notices)
    if raw.train.files and inputs.kind == "images":
        files = (raw.train.files[row] for row in rows["train"])
        listed = [(str(path.absolute()), plain) for path, plain in files]
        (folder / "files.json").write_text(json.dumps(listed))
    largest = max(seen.high for seen in statistics.values())
    dataset = Dataset(
        folder=folder,
        name=name,
        sha256="",
        samples=len(rows["train"]),
        test_samples=test_samples,
        shape=shape,
        raw_type=dtype.name,
        classes=targets.names,
        scaling=scaling,
        task=targets.task,
        inputs=inputs.kind,
        readings=inputs.readings,
        vocabulary=int(largest) + 1 if inputs.kind == "tokens" else 0,
        notices=tuple(dict.fromkeys(notices)),
    )
    digest = hashlib.sha256(repr(shape).encode())
    for (key, x), y in zip(stored.items(), targets.values, strict=False):
        scaled = map(dataset.scale, x.chunks())
        digest.update(_save(folder / f"x_{key}.npy", scaled, dataset.sample_type, x.shape))
        digest.update(_save_targets(folder, key, y, rows[key], targets.task))
    return Prepared(replace(dataset, sha256=digest.hexdigest()), statistics["train"])


def _refuse_full_disk(name: str, folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise BadInput(
            f"Preparing {name} needs {format_bytes(needed)} in {folder.parent}, and "
            f"{format_bytes(free)} is free. Lower --samples or --image-size, or set "
            "EPOCHBENCH_CACHE to a larger disk."
        )


def _choose_rows(
    labelled: Sequence[np.ndarray], flags: Flags, notices: list[str]
) -> dict[str, np.ndarray]:
    """For each split that has any."""
    rows = {key: own for key, own in zip(("train", "test"), labelled, strict=False) if len(own)}
    if flags.samples is None:
        return rows
    random = np.random.default_rng([flags.seed, 2])
    for key, limit in (("train", flags.samples), ("test", max(flags.samples, _TEST_SAMPLES))):
        if limit < len(rows.get(key, ())):
            rows[key] = np.sort(random.choice(rows[key], limit, replace=False))
    if flags.samples > len(rows["train"]):
        if flags.repeat:
            notices.append(f"{len(rows['train']):,} samples are repeated to {flags.samples:,}.")
        else:
            notices.append(f"--samples is more than the {len(rows['train']):,} there are.")
    return rows


def _save_targets(folder: Path, split: str, y: Rows, rows: np.ndarray, task: Task) -> bytes:
    shape, chunks = (len(rows), *y.shape[1:]), y.chunks(rows)
    if task.name == "regression":
        _save(folder / f"targets_{split}.npy", y.chunks(rows), np.float64, shape)
        chunks = ((chunk - np.array(task.mean)) / np.array(task.std) for chunk in chunks)
    return _save(folder / f"y_{split}.npy", chunks, task.target_type, shape)


def _compare_splits(train: Statistics, test: Statistics, notices: list[str]) -> None:
    ours, theirs = np.mean(train.mean), np.mean(test.mean)
    if abs(ours - theirs) > 0.3 * math.sqrt(np.mean(np.square(train.std))):
        notices.append(
            f"The mean pixel is {ours:.3g} in training and {theirs:.3g} in the test split. "
            "Check that both come from one dataset."
        )


def _reader(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    return lambda rows: np.load(path, mmap_mode="r")[rows]


def _save(
    path: Path, chunks: Iterable[np.ndarray], dtype: DTypeLike, shape: tuple[int, ...]
) -> bytes:
    """Write a .npy file, and return the digest of its values."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        descr = npy.dtype_to_descr(np.dtype(dtype))
        header = {"descr": descr, "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(file, header)
        for chunk in chunks:
            content = np.ascontiguousarray(chunk, dtype).data
            digest.update(content)
            file.write(content)
    return digest.digest()
