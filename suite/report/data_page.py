"""Builds what `epochbench data` shows: facts for --json, their page, and a grid of samples."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from suite.contract.dataset import Dataset
from suite.contract.layers import describe
from suite.data.convert import Prepared
from suite.data.export import examples
from suite.data.raw import Rows
from suite.errors import BadInput
from suite.report.page import Page, Section, Table
from suite.storage import atomic_write
from suite.text import counted, format_bytes, printable

_CLASSES_SHOWN = 50


def data_facts(prepared: Prepared) -> dict[str, Any]:
    data, stats = prepared.dataset, prepared.statistics
    splits = ("train", "test") if data.test_samples else ("train",)
    return {
        "name": data.name,
        "sha256": data.sha256,
        "labelled_by": prepared.labelled_by,
        "kind": data.inputs,
        "task": data.task.name,
        "target_shape": list(data.task.target_shape),
        "target_mean": list(data.task.mean),
        "target_std": list(data.task.std),
        "samples": data.samples,
        "test_samples": data.test_samples,
        "shape": list(data.shape),
        "dtype": data.raw_type,
        "range": [stats.low, stats.high],
        "mean": [mean / data.scaling.divisor for mean in stats.mean],
        "std": [std / data.scaling.divisor for std in stats.std],
        "scaling": vars(data.scaling),
        "classes": list(data.classes),
        "counts": {
            split: _counts(data, split) for split in splits if data.classes and not data.task.mean
        },
        "preload_bytes": data.preload_bytes,
        "notices": list(data.notices),
    }


def _counts(data: Dataset, split: str) -> list[int]:
    """Count the samples, pixels or steps of each class."""
    counts = np.zeros(len(data.classes), np.int64)
    name = f"y_{split}"
    y = data.array(name)
    for chunk in Rows(y.shape, y.dtype, lambda rows: data.array(name)[rows]).chunks():
        if data.task.has_classes:
            counts += np.bincount(chunk[chunk >= 0], minlength=len(counts))
        else:
            counts += np.count_nonzero(chunk.reshape(-1, len(counts)), axis=0)
    return counts.tolist()


def _first_few(values: list[float]) -> str:
    texts = [f"{value:.4f}" if 1e-3 < abs(value) < 1e3 else f"{value:g}" for value in values[:6]]
    return ", ".join([*texts, "..."] if len(values) > 6 else texts)


def data_page(facts: dict[str, Any]) -> Page:
    scaling, shape = facts["scaling"], facts["shape"]
    mean, std = _first_few(scaling["mean"]), _first_few(scaling["std"])
    samples, training = {
        "images": (f"images of {describe(shape)}", f"float32: less {mean}, over {std}"),
        "table": (
            f"rows of {counted(shape[0], 'feature')}",
            "each column standardised, as float32",
        ),
        "sequence": (
            f"sequences of {shape[0]} steps by {counted(shape[-1], 'feature')}",
            "each feature standardised, as float32",
        ),
        "tokens": (f"sequences of {shape[0]} token ids", "the ids as they are"),
    }[facts["kind"]]
    divided = f" after dividing by {scaling['divisor']:g}" if scaling["divisor"] != 1 else ""
    values = [
        f"{facts['dtype']}, from {facts['range'][0]:g} to {facts['range'][1]:g}.",
        f"Mean {_first_few(facts['mean'])} and deviation {_first_few(facts['std'])}{divided}.",
        f"Training gets {training}.",
        f"Preloading needs {format_bytes(facts['preload_bytes'])} of memory.",
    ]
    count = len(facts["classes"])
    purpose = {
        "classification": f"in {count:,} classes",
        "binary": "in 2 classes, for one output",
        "multilabel": f"each with any of {count:,} labels",
        "regression": f"for regression on {counted(count, 'target')}",
        "segmentation": f"for segmentation into {count:,} classes",
        "next_token": "for predicting the next token",
    }.get(facts["task"], f"for {facts['task']}")
    label = facts["labelled_by"] and f", labelled by {facts['labelled_by']}"
    return Page(
        answer=[
            f"{facts['name']}{label}: {facts['samples']:,} training and {facts['test_samples']:,} "
            f"test {samples}, {purpose}."
        ],
        sections=[Section("Values", notes=values), *([_targets(facts)] if count else [])],
        warnings=facts["notices"],
    )


def _targets(facts: dict[str, Any]) -> Section:
    if facts["task"] == "regression":
        title, headers = "Targets", ["target", "mean", "deviation"]
        columns = zip(facts["classes"], facts["target_mean"], facts["target_std"], strict=True)
        rows = [[name, f"{mean:g}", f"{std:g}"] for name, mean, std in columns]
        notes = ["Training gets each target standardised."]
    else:
        title, headers = "Classes", ["class", *facts["counts"]]
        columns = zip(facts["classes"], *facts["counts"].values(), strict=True)
        rows = [[name, *(f"{count:,}" for count in counts)] for name, *counts in columns]
        notes = ["The counts are of pixels or steps."] if facts["task"] == "segmentation" else []
    if len(rows) > _CLASSES_SHOWN:
        notes.append(f"And {len(rows) - _CLASSES_SHOWN:,} more: see --json.")
    return Section(title, Table(headers, rows[:_CLASSES_SHOWN]), notes)


def plot_grid(data: Dataset, path: Path) -> None:
    from matplotlib.figure import Figure  # It is slow to import.

    pictures = examples(data, 30)
    if not pictures:
        raise BadInput(f"{data.name} is not images, so it has no pictures. Leave out --plot.")
    columns = min(10, len(pictures))
    rows = math.ceil(len(pictures) / columns)
    figure = Figure((1.2 * columns, 1.4 * rows), layout="constrained")
    kind = path.suffix[1:].lower() or "png"
    if kind not in ("png", "jpg", "jpeg", "svg", "pdf", "webp"):
        raise BadInput(f"--plot cannot write .{kind} files. Use .png, .jpg, .svg or .pdf.")
    for number, (label, picture) in enumerate(pictures, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(picture, cmap="gray", vmin=0, vmax=255)
        short = printable(label if len(label) <= 16 else f"{label[:15]}\u2026")
        axes.set_title(short, fontsize=9, parse_math=False)
        axes.set_axis_off()
    with atomic_write(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format=kind, dpi=110)
