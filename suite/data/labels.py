"""Numbers the classes 0..K-1, the same way in every split."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from suite.data.raw import Split
from suite.errors import BadInput

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?|nan|-?inf", re.ASCII)


def number_classes(
    train: Split, test: Split | None, names: Sequence[str]
) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """The class names, and each split's labels. A class that training lacks is -1."""
    values, y_train = _distinct(train)
    numeric = all(isinstance(value, int) for value in values)
    classes = sorted(set(values), key=int if numeric else str)
    if len(classes) < 2:
        raise BadInput(
            f"{train.origin} has the single class {classes[0]!r}. Classification needs two: "
            "check the labels, or give the folder that holds the class folders."
        )
    titles = tuple(map(str, classes))
    if numeric and int(classes[0]) >= 0 and int(classes[-1]) < len(names):
        classes, titles = list(range(len(names))), tuple(names)
    numbers = {str(value): number for number, value in enumerate(classes)}

    def renumber(values: Sequence[int | str], y: np.ndarray) -> np.ndarray:
        return np.array([numbers.get(str(value), -1) for value in values], np.int64)[y]

    y_test = renumber(*_distinct(test, numeric)) if test else np.empty(0, np.int64)
    return titles, renumber(values, y_train), y_test


def _distinct(split: Split, numeric: bool = True) -> tuple[Sequence[int | str], np.ndarray]:
    """The distinct labels, as integers if all of them are, and each sample's place among them."""
    y = np.asarray(split.y)
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.ndim == 0 or y.size != len(y):
        raise BadInput(
            f"{split.origin} has labels of the shape {y.shape}. Give one class for each sample."
        )
    if len(y) != len(split.x):
        raise BadInput(
            f"{split.origin} has {len(split.x):,} samples and {len(y):,} labels. "
            "Check that they belong together."
        )
    y = y.ravel()
    if y.dtype.kind == "O":
        y = np.array(["nan" if label is None else str(label) for label in y])
    distinct, places = np.unique(y, return_inverse=True)
    texts = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in distinct]
    # macOS spells an accented letter as two characters, other systems as one.
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    if not numeric or not all(map(_NUMBER.fullmatch, texts)):
        return texts, places
    for text in texts:
        if not float(text).is_integer():
            raise BadInput(
                f"{split.origin} has the label {text}, which is fractional or missing. Labels "
                "are whole numbers or names; in a table, choose the column with --label."
            )
    return [int(text) if text.isdigit() else int(float(text)) for text in texts], places
