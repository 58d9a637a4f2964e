"""From a source's tables to the prepared files, a chunk at a time."""

from __future__ import annotations

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike

from suite.contract.dataset import Dataset, sample_type
from suite.contract.task import SCORES, Task
from suite.data.extra_inputs import stored_type
from suite.data.images import holds_files
from suite.data.inputs import read_inputs
from suite.data.next_token import with_next_tokens
from suite.data.raw import Reading, Rows
from suite.data.samples import read_samples
from suite.data.scaling import Statistics, choose_scaling, measure
from suite.data.table import Part
from suite.data.targets import TargetReader
from suite.data.text_pairs import read_pairs
from suite.errors import BadInput
from suite.text import format_bytes

#: `--samples` also limits the test split, which every trial evaluates, but not below this.
#: That floor is not for text, whose samples are many tokens for a large model.
_TEST_SAMPLES = 1024


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    #: Of the training samples as read.
    statistics: Statistics
    #: Where the labels come from, such as the name of their column.
    labelled_by: str


def convert(parts: Sequence[Part], name: str, reading: Reading, folder: Path) -> Prepared:
    if pairs := read_pairs(parts, name, reading, folder):
        return Prepared(pairs, measure([pairs.array("x_train")], name), "the target texts")
    samples = read_samples(with_next_tokens(parts, reading), reading)
    flags, notices = reading.flags, reading.notices
    inputs = read_inputs(samples, reading)
    targets = TargetReader(samples, inputs, reading).read()
    reading.refuse_if_needed()
    is_text = bool(inputs.vocabulary) or targets.task.name == "next_token"
    rows = _choose_rows(np.flatnonzero(targets.usable), samples.trained, reading, is_text)
    if "test" not in rows:
        reading.note(
            f"There is no labelled test split, so there is no {SCORES[targets.task.name]}."
        )
    shape, dtype = inputs.x.shape[1:], inputs.x.dtype
    wanted = max(len(rows["train"]), flags.samples or 0) if flags.repeat else len(rows["train"])
    test_samples = len(rows.get("test", ()))
    each = math.prod(shape) * (dtype.itemsize + np.dtype(sample_type(inputs.kind)).itemsize)
    each += 8 * math.prod(targets.task.target_shape)
    _refuse_full_disk(name, folder, (wanted + test_samples) * each)
    rows["train"] = np.resize(rows["train"], wanted)
    statistics, stored = {}, {}
    for split, table in zip(rows, (samples.first, samples.tables[-1]), strict=False):
        path, own = folder / f"raw_{split}.npy", (len(rows[split]), *shape)
        statistics[split] = measure(
            _saved(path, inputs.x.chunks(rows[split]), dtype, own), table.origin
        )
        stored[split] = Rows(own, dtype, _reader(path))
    if test_samples >= 100 and inputs.kind == "images":
        _compare_splits(statistics["train"], statistics["test"], notices)
    scaling = choose_scaling(statistics["train"], dtype, inputs.kind, flags.normalize, notices)
    # The files of an archive go with the scratch folder.
    files = None if reading.aliases else samples.first.x
    if files and holds_files(files) and inputs.kind == "images":
        paths = files.take(rows["train"])
        (folder / "sources.json").write_text(json.dumps([str(path.absolute()) for path in paths]))
    known = targets.task.outputs if targets.task.name == "next_token" else inputs.vocabulary
    largest = max(known - 1, *(seen.high for seen in statistics.values()))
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
        notices=tuple(dict.fromkeys(map(reading.shown, notices))),
        input_names=("x", *inputs.extra),
        possible_inputs=tuple(reading.possible_inputs),
    )
    digest = hashlib.sha256(repr(shape).encode())
    for split, x in stored.items():
        scaled = map(dataset.scale, x.chunks())
        digest.update(_save(folder / f"x_{split}.npy", scaled, dataset.sample_type, x.shape))
        digest.update(_save_targets(folder, split, targets.values, rows[split], targets.task))
        for key, extra in inputs.extra.items():
            path, own = folder / f"{key}_{split}.npy", (len(x), *extra.shape[1:])
            digest.update(_save(path, extra.chunks(rows[split]), stored_type(extra), own))
    dataset = replace(dataset, sha256=digest.hexdigest())
    return Prepared(dataset, statistics["train"], samples.first.labelled_by)


def _refuse_full_disk(name: str, folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise BadInput(
            f"Preparing {name} needs {format_bytes(needed)} in {folder.parent}, and "
            f"{format_bytes(free)} is free. Lower --samples or --image-size, or set "
            "EPOCHBENCH_CACHE to a larger disk."
        )


def _choose_rows(
    usable: np.ndarray, trained: int, reading: Reading, is_text: bool
) -> dict[str, np.ndarray]:
    """For each split that has any."""
    splits = {"train": usable[usable < trained], "test": usable[usable >= trained]}
    rows = {split: own for split, own in splits.items() if len(own)}
    flags, notices = reading.flags, reading.notices
    if flags.samples is None:
        return rows
    random = np.random.default_rng([flags.seed, 2])
    tested = flags.samples if is_text else max(flags.samples, _TEST_SAMPLES)
    for key, limit in (("train", flags.samples), ("test", tested)):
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


def _saved(
    path: Path, chunks: Iterable[np.ndarray], dtype: DTypeLike, shape: tuple[int, ...]
) -> Iterator[np.ndarray]:
    """Passes the chunks on as it writes them to a .npy file. A thread works one chunk ahead."""

    def write_next() -> np.ndarray | None:
        if (chunk := next(remaining, None)) is not None:
            file.write((chunk := np.ascontiguousarray(chunk, dtype)).data)
        return chunk

    remaining = iter(chunks)
    with path.open("wb") as file, ThreadPoolExecutor(1) as pool:
        descr = npy.dtype_to_descr(np.dtype(dtype))
        npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
        coming = pool.submit(write_next)
        while (chunk := coming.result()) is not None:
            coming = pool.submit(write_next)
            yield chunk


def _save(
    path: Path, chunks: Iterable[np.ndarray], dtype: DTypeLike, shape: tuple[int, ...]
) -> bytes:
    """Write a .npy file, and return the digest of its values."""
    digest = hashlib.sha256()
    for chunk in _saved(path, chunks, dtype, shape):
        digest.update(chunk.data)
    return digest.digest()
