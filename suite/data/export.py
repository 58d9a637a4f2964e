"""Prepared data for people: the arrays as read, and a few labelled pictures."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image

from suite.contract.dataset import Dataset
from suite.storage import atomic_write


def export_arrays(data: Dataset, path: Path) -> None:
    facts = {"classes": data.classes, "task": [data.task.name], "inputs": [data.inputs]}
    arrays = {key: np.array(texts) for key, texts in facts.items()}
    y = "targets" if data.task.name == "regression" else "y"
    for split in ("train", "test") if data.test_samples else ("train",):
        arrays |= {
            f"x_{split}": data.array(f"raw_{split}"),
            **{f"y_{split}": data.array(f"{y}_{split}") for _ in data.target_names},
            **{f"{name}_{split}": data.array(f"{name}_{split}") for name in data.input_names[1:]},
        }
    with atomic_write(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def examples(data: Dataset, count: int) -> list[tuple[str, Image.Image]]:
    """Pictures of prepared images with their labels, taking the classes in turn."""
    if data.inputs != "images" or data.loader or not data.target_names:
        return []
    y, rows = data.array("y_train"), list(range(min(count, data.samples)))
    if not data.task.target_shape:
        by_class = [np.flatnonzero(y == label)[:count] for label in np.unique(y)[:count]]
        rows = [own[turn] for turn in range(count) for own in by_class if turn < len(own)][:count]
    return [(_label(data, row), _picture(data.array("raw_train")[row])) for row in rows]


def _label(data: Dataset, row: int) -> str:
    task, y = data.task, data.array("y_train")[row]
    if task.has_classes:
        return ", ".join(data.classes[number] for number in np.unique(y[y >= 0])[:6])
    if task.places:
        return ""
    if task.name == "multilabel":
        return ", ".join(data.classes[number] for number in np.flatnonzero(y)[:6])
    return ", ".join(f"{value:g}" for value in data.array("targets_train")[row][:6])


def thumbnail_base64(picture: Image.Image) -> str:
    picture.thumbnail((48, 48))
    content = io.BytesIO()
    picture.save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()


def _picture(values: np.ndarray) -> Image.Image:
    if values.dtype != np.uint8:
        values = values.astype(np.float32)
        values = (255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8)
    return Image.fromarray(values if values.shape[2] == 3 else values[..., 0])
