"""From what a reader found to the prepared files, a chunk at a time."""

from __future__ import annotations

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from suite.contract.dataset import Dataset
from suite.data import pixels
from suite.data.labels import number_classes
from suite.data.raw import Flags, Raw, Rows, Split
from suite.data.scaling import Statistics, choose_scaling, measure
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
    splits = {"train": raw.train} | ({"test": raw.test} if raw.test else {})
    for split in splits.values():
        if split.x.dtype.kind not in "buif" or len(split.x.shape) < 2 or 0 in split.x.shape:
            raise BadInput(
                f"{split.origin} holds {split.x.dtype} values of the shape {split.x.shape}. "
                "Give numbers, with one image or one row of features for each sample."
            )
    classes, *labels = number_classes(raw.train, raw.test, raw.class_names)
    y = dict(zip(("train", "test"), labels, strict=True))
    rows = _choose_rows(y, flags, notices)
    if not len(rows["test"]):
        splits.pop("test", None)
        notices.append("There is no labelled test split, so there is no accuracy.")
    if not raw.fitted:
        splits = _fitted(splits, flags, notices)
    shape, dtype = splits["train"].x.shape[1:], splits["train"].x.dtype
    wanted = max(len(rows["train"]), flags.samples or 0) if flags.repeat else len(rows["train"])
    needed = (wanted + len(rows["test"])) * math.prod(shape) * (dtype.itemsize + 4)
    if needed > (free := shutil.disk_usage(folder).free):
        raise BadInput(
            f"Preparing {name} needs {format_bytes(needed)} in {folder.parent}, and "
            f"{format_bytes(free)} is free. Lower --samples or --image-size, or set "
            "EPOCHBENCH_CACHE to a larger disk."
        )
    rows["train"] = np.resize(rows["train"], wanted)
    statistics, stored = {}, {}
    for key, split in splits.items():
        if split.x.shape[1:] != shape:
            raise BadInput(
                f"{split.origin} has samples of the shape {split.x.shape[1:]} and the training "
                f"split of {shape}. Check that they belong together, or add --image-size N."
            )
        path, count = folder / f"raw_{key}.npy", len(rows[key])
        _save(path, split.x.chunks(rows[key]), dtype, (count, *shape))
        stored[key] = Rows((count, *shape), dtype, _reader(path))
        statistics[key] = measure(stored[key].chunks(), split.origin)
    if len(rows["test"]) >= 100 and len(shape) == 3:
        _compare_splits(statistics["train"], statistics["test"], notices)
    scaling = choose_scaling(statistics["train"], dtype, len(shape) == 1, flags.normalize, notices)
    digest = hashlib.sha256(repr(shape).encode())
    for key, values in stored.items():
        scaled = map(scaling.apply, values.chunks())
        digest.update(_save(folder / f"x_{key}.npy", scaled, np.dtype(np.float32), values.shape))
        chosen = y[key][rows[key]]
        digest.update(_save(folder / f"y_{key}.npy", [chosen], chosen.dtype, chosen.shape))
    if own_files := splits["train"].files:
        listed = [str(own_files[row].absolute()) for row in rows["train"]]
        (folder / "files.json").write_text(json.dumps(listed))
    dataset = Dataset(
        folder,
        name,
        digest.hexdigest(),
        len(rows["train"]),
        len(rows["test"]),
        shape,
        dtype.name,
        classes,
        scaling,
        tuple(dict.fromkeys(notices)),
    )
    return Prepared(dataset, statistics["train"])


def _choose_rows(
    y: dict[str, np.ndarray], flags: Flags, notices: list[str]
) -> dict[str, np.ndarray]:
    rows = {key: np.flatnonzero(labels >= 0) for key, labels in y.items()}
    if unknown := len(y["test"]) - len(rows["test"]):
        notices.append(f"{unknown:,} test samples are skipped: training lacks their classes.")
    if flags.samples is None:
        return rows
    random = np.random.default_rng([flags.seed, 2])
    for key, limit in (("train", flags.samples), ("test", max(flags.samples, _TEST_SAMPLES))):
        if limit < len(rows[key]):
            rows[key] = np.sort(random.choice(rows[key], limit, replace=False))
    if flags.samples > len(rows["train"]):
        if flags.repeat:
            notices.append(f"{len(rows['train']):,} samples are repeated to {flags.samples:,}.")
        else:
            notices.append(f"--samples is more than the {len(rows['train']):,} there are.")
    return rows


def _fitted(splits: dict[str, Split], flags: Flags, notices: list[str]) -> dict[str, Split]:
    """Decide between images and a table, and on the narrowest type that holds the values."""
    sample_shape = splits["train"].x.shape[1:]
    types = {split.x.dtype.newbyteorder("=") for split in splits.values()}
    dtype = types.pop() if len(types) == 1 else np.dtype(np.float64)
    if dtype not in (np.uint8, np.uint16):
        seen = [measure(split.x.chunks(), split.origin) for split in splits.values()]
        whole = all(s.whole_numbers and s.low >= 0 for s in seen)
        high = max(s.high for s in seen)
        # Black-and-white images as booleans or floats are in [0, 1] already.
        if whole and high <= 255 and (high > 1 or dtype.kind in "iu" or sample_shape == (784,)):
            dtype = np.dtype(np.uint8)
        else:
            dtype = np.dtype(np.uint16 if whole and 255 < high <= 65535 else np.float32)
    table = len(sample_shape) == 1 and (sample_shape != (784,) or dtype != np.uint8)
    if table and (flags.image_size or flags.channels):
        raise BadInput(
            f"{splits['train'].origin} is a table, not images. Leave out --image-size and "
            "--channels."
        )

    def fit(split: Split) -> Split:
        x = split.x.mapped(lambda chunk: chunk.astype(np.float64 if table else dtype))
        if not table:
            flat = x.shape[1:] == (784,)
            x = pixels.as_square(x) if flat else pixels.channels_last(x, split.origin)
            x = pixels.fit_rows(x, flags, notices)
        return replace(split, x=x)

    return {key: fit(split) for key, split in splits.items()}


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
    path: Path, chunks: Iterable[np.ndarray], dtype: np.dtype, shape: tuple[int, ...]
) -> bytes:
    """Write a .npy file, and return the digest of its values."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(file, header)
        for chunk in chunks:
            content = np.ascontiguousarray(chunk, dtype).data
            digest.update(content)
            file.write(content)
    return digest.digest()
