"""Numbers the classes 0..K-1, the same way in every split."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suite.errors import BadInput

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?|nan|-?inf", re.ASCII)
#: In place of a class's number.
UNKNOWN, MISSING = -1, -2


@dataclass(frozen=True)
class Labels:
    """One for each sample."""

    #: The distinct ones, and each sample's place among them.
    texts: list[str]
    places: np.ndarray

    @staticmethod
    def of(y: np.ndarray) -> "Labels":
        if y.dtype.kind == "O":
            # An array of strings would give every label the room of the longest.
            seen: dict[str, int] = {}
            texts = ("nan" if label is None else _text(label) for label in y)
            places = np.fromiter((seen.setdefault(t, len(seen)) for t in texts), np.int64, len(y))
            return Labels(list(seen), places)
        distinct, places = np.unique(y, return_inverse=True)
        return Labels(list(map(_text, distinct)), places)

    @property
    def numeric(self) -> bool:
        return all(map(_NUMBER.fullmatch, self.texts))

    def numbers(self) -> np.ndarray:
        """Each sample's. NaN stands for a label that is no number."""
        values = [float(text) if _NUMBER.fullmatch(text) else np.nan for text in self.texts]
        return np.array(values)[self.places]


def _text(label: object) -> str:
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    # macOS spells an accented letter as two characters, other systems as one.
    return unicodedata.normalize("NFC", text)


def _number(text: str) -> int | float | str | None:
    """None for NaN and the infinities, which mark a sample without a label."""
    if not _NUMBER.fullmatch(text):
        return text
    if not np.isfinite(value := float(text)):
        return None
    return int(text) if text.isdigit() else int(value) if value.is_integer() else value


def number_classes(
    origin: str, splits: Sequence[Labels], names: Sequence[str]
) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """The classes of the first split, and each split's labels as their numbers."""
    numeric = splits[0].numeric
    values = [[_number(text) if numeric else text for text in each.texts] for each in splits]
    found = {value for value in values[0] if value is not None}
    classes = sorted(found, key=float if numeric else str)
    if len(classes) < 2:
        has = f"the single class {classes[0]!r}" if classes else "no labels"
        raise BadInput(
            f"{origin} has {has}. Classification needs two: check the labels, or give the folder "
            "that holds the class folders."
        )
    titles = tuple(map(str, classes))
    if all(isinstance(value, int) and 0 <= value < len(names) for value in classes):
        classes, titles = list(range(len(names))), tuple(names)
    numbers: dict[object, int] = {value: number for number, value in enumerate(classes)}
    numbers[None] = MISSING
    return titles, [
        np.array([numbers.get(value, UNKNOWN) for value in own], np.int64)[each.places]
        for own, each in zip(values, splits, strict=True)
    ]


def number_tags(
    origin: str, splits: Sequence[Labels], names: Sequence[str], joined: bool
) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """For labels such as "cat|dog": the first split's tags, and for each split a table of 0 and 1
    with a row for each of its distinct labels. `joined` says that a reader has put them together,
    so that only "|" divides them."""
    marks = r"[|,;]" if any(re.search(r"[|,;]", text) for text in splits[0].texts) else r"\s"
    marks, around = (r"\|", "") if joined else (marks, " []'\"")
    listed = [
        [[t for part in re.split(marks, text) if (t := part.strip(around))] for text in each.texts]
        for each in splits
    ]
    flat = [np.array([tag for tags in each for tag in tags], object) for each in listed]
    titles, numbers = number_classes(origin, [Labels.of(tags) for tags in flat], names)
    tables = [np.zeros((len(each), len(titles)), bool) for each in listed]
    for table, each, columns in zip(tables, listed, numbers, strict=True):
        rows = np.repeat(np.arange(len(each)), [len(tags) for tags in each])
        table[rows[columns >= 0], columns[columns >= 0]] = True
    return titles, tables
