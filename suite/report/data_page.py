"""What `epochbench data` shows."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from suite.contract.dataset import Dataset
from suite.contract.network import describe
from suite.data.convert import Prepared
from suite.data.export import examples
from suite.errors import BadInput
from suite.report.page import Page, Section, Table
from suite.storage import replacing
from suite.text import format_bytes, printable

_CLASSES_SHOWN = 50


def data_facts(prepared: Prepared) -> dict[str, Any]:
    data, seen = prepared.dataset, prepared.statistics
    splits = ("train", "test") if data.test_samples else ("train",)
    return {
        "name": data.name,
        "sha256": data.sha256,
        "kind": "table" if len(data.shape) == 1 else "images",
        "samples": data.samples,
        "test_samples": data.test_samples,
        "shape": list(data.shape),
        "dtype": data.raw_type,
        "range": [seen.low, seen.high],
        "mean": [mean / data.scaling.divisor for mean in seen.mean],
        "std": [std / data.scaling.divisor for std in seen.std],
        "scaling": vars(data.scaling),
        "classes": list(data.classes),
        "counts": {
            split: np.bincount(data.array(f"y_{split}"), minlength=len(data.classes)).tolist()
            for split in splits
        },
        "preload_bytes": data.preload_bytes,
        "notices": list(data.notices),
    }


def data_page(facts: dict[str, Any]) -> Page:
    def some(values: list[float]) -> str:
        return ", ".join(
            f"{value:.4f}" if 1e-3 < abs(value) < 1e3 else f"{value:g}" for value in values[:6]
        ) + ", ..." * (len(values) > 6)

    scaling, table = facts["scaling"], facts["kind"] == "table"
    samples = (
        f"rows of {facts['shape'][0]} features"
        if table
        else f"images of {describe(facts['shape'])}"
    )
    divided = f" after dividing by {scaling['divisor']:g}" * (scaling["divisor"] != 1)
    values = [
        f"{facts['dtype']}, from {facts['range'][0]:g} to {facts['range'][1]:g}.",
        f"Mean {some(facts['mean'])} and deviation {some(facts['std'])}{divided}.",
        "Training gets each column standardised, as float32."
        if table
        else f"Training gets float32: less {some(scaling['mean'])}, over {some(scaling['std'])}.",
        f"Preloading needs {format_bytes(facts['preload_bytes'])} of memory.",
    ]
    columns = zip(facts["classes"], *facts["counts"].values(), strict=True)
    rows = [[name, *(f"{count:,}" for count in counts)] for name, *counts in columns]
    more = [f"And {len(rows) - _CLASSES_SHOWN:,} more: see --json."] * (len(rows) > _CLASSES_SHOWN)
    return Page(
        answer=[
            f"{facts['name']}: {facts['samples']:,} training and {facts['test_samples']:,} test "
            f"{samples}, in {len(rows):,} classes."
        ],
        sections=[
            Section("Values", notes=values),
            Section("Classes", Table(["class", *facts["counts"]], rows[:_CLASSES_SHOWN]), more),
        ],
        warnings=facts["notices"],
    )


def plot_grid(data: Dataset, path: Path) -> None:
    from matplotlib.figure import Figure

    pictures = examples(data, 30)
    if not pictures:
        raise BadInput(f"{data.name} is a table, so it has no pictures. Leave out --plot.")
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
    with replacing(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format=kind, dpi=110)
