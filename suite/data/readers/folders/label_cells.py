"""Turns the cells of a label file's columns into labels."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from suite.data.readers.folders.label_table import TICKS, Column
from suite.data.readers.folders.listing import Label
from suite.data.readers.folders.mentions import has_suffix
from suite.errors import BadInput

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?|-?inf", re.ASCII)
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))")
#: Such as 1,200.50, 1 200, $3 and 4%.
_QUANTITY = re.compile(r"[-+(\u2212$€£]*\d+([.,]\d+|[\s']\d{3}(?!\d))*\s?[)%€]?")


def labels_of(
    path: Path, columns: Sequence[Column], task: str | None, notices: list[str]
) -> list[Label | None]:
    """Each row's, or None where it has none."""
    if len(columns) > 1:
        return list(zip(*(_numbers(path, column) for column in columns), strict=True))
    (column,) = columns
    values = _values(column)
    if values and all(map(has_suffix, values)):
        raise BadInput(
            f"The column {column.name} of {path} names images, not labels. If they are masks, put "
            "them in a folder called masks, under the names of their images."
        )
    texts = {value: value for value in values}
    if task in (None, "regression") and _are_quantities(values):
        texts = _plain(path, column, values, ", or add --task classification if they are classes")
    else:
        notices += _alike(values)
    return [texts.get(cell) for cell in column.cells]


def _values(column: Column) -> list[str]:
    return [cell for cell in dict.fromkeys(column.cells) if cell.lower() not in _MISSING]


def _are_quantities(values: list[str]) -> bool:
    """A few whole numbers beside a word, such as 0, 1 and unknown, are classes."""
    numbers = [value for value in values if _NUMBER.fullmatch(value) or _QUANTITY.fullmatch(value)]
    whole = all(map(str.isdigit, numbers)) and len(numbers) < 0.9 * len(values)
    return 2 * len(numbers) > len(values) and not whole


def _plain(path: Path, column: Column, values: list[str], remedy: str = "") -> dict[str, str]:
    """Each number with a decimal point. A comma is one only if some number proves it."""
    commas = any(map(_DECIMAL_COMMA.fullmatch, values)) and not any("." in v for v in values)
    texts = {value: value.replace(",", ".") if commas else value for value in values}
    if odd := [value for value, text in texts.items() if not _NUMBER.fullmatch(text)]:
        raise BadInput(
            f"The column {column.name} of {path} has {max(odd, key=len)[:40]}, which is no plain "
            f"number. Save numbers without marks for thousands, units or words{remedy}."
        )
    return texts


def _alike(values: list[str]) -> list[str]:
    first: dict[str, str] = {}
    for value in values:
        key = unicodedata.normalize("NFKC", value).casefold().removesuffix(".")
        if len(key) > 2 and first.setdefault(key, value) != value:
            return [
                f"{first[key][:40]} and {value[:40]} are taken as two labels. If they are one, "
                "spell them alike."
            ]
    return []


def _numbers(path: Path, column: Column) -> list[float]:
    values = [value for value in _values(column) if value.lower() not in TICKS]
    texts = _plain(path, column, values, ", or give --label a single column of classes")
    return [TICKS.get(cell.lower(), float(texts.get(cell, "nan"))) for cell in column.cells]
