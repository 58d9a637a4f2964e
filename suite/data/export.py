"""Prepared data for people: the arrays as read, and a few labelled pictures."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image

from suite.contract.dataset import Dataset
from suite.storage import replacing


def export_arrays(data: Dataset, path: Path) -> None:
    arrays = {"classes": np.array(data.classes)}
    for split in ("train", "test") if data.test_samples else ("train",):
        arrays |= {f"x_{split}": data.array(f"raw_{split}"), f"y_{split}": data.array(f"y_{split}")}
    with replacing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def examples(data: Dataset, count: int) -> list[tuple[str, Image.Image]]:
    """Class names and pictures, taking the classes in turn. Empty for a table."""
    if len(data.shape) != 3:
        return []
    y = data.array("y_train")
    by_class = [np.flatnonzero(y == label)[:count] for label in np.unique(y)[:count]]
    rows = [rows[turn] for turn in range(count) for rows in by_class if turn < len(rows)][:count]
    return [(data.classes[y[row]], _picture(data.array("raw_train")[row])) for row in rows]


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
