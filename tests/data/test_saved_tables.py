"""A table with text columns and gaps reads the same however it was saved."""

import csv
import io
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from suite.data.raw import Flags
from suite.data.readers.table_files import read_table_files

VOCABULARIES = [
    ["north", "south"],
    ["gr\u00fcn", "rot", "wei\u00df"],
    ["new york", "san jose", "los angeles"],
    ["adult, 1 egg", "chick, 0 eggs"],
    ['5" disk', "tape; reel", "in|out"],
]
LABELS = [["cat", "dog"], ["0", "1", "2"], ["iris setosa", "iris virginica"]]
TITLES = [[], ["Harvest"], ["Harvest, 2024", ""], ["# Weighed on Monday; dry", "Source: the farm"]]


@dataclass
class Sheet:
    names: list[str]
    #: None is a gap.
    rows: list[list[float | str | None]]
    features: np.ndarray
    labels: list[str]


def column(kind, count, random):
    """Its cells, and the features that they should become."""
    if kind == "remark":
        return [f"seen {row} times, or so" for row in range(count)], np.empty((count, 0))
    gaps = random.permutation(count) < random.choice([0, 1, count // 4])
    if kind == "word":
        words = sorted(VOCABULARIES[random.integers(len(VOCABULARIES))])
        cells = np.array(words, object)[random.permutation(count) % len(words)]
        cells[gaps] = None
        return cells.tolist(), np.stack([cells == w for w in words if w in cells], axis=1)
    values = random.normal(0, 900, count).round(2 if kind == "fraction" else 0)
    filled = np.where(gaps, values[~gaps].mean(), values)
    return np.where(gaps, None, values).tolist(), filled[:, None]


@st.composite
def sheets(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    count = draw(st.integers(12, 40))
    others = draw(st.lists(st.sampled_from(["fraction", "whole", "word", "remark"]), max_size=4))
    kinds = draw(st.permutations([draw(st.sampled_from(["fraction", "word"])), *others]))
    cells, features = map(list, zip(*(column(kind, count, random) for kind in kinds), strict=True))
    joint = draw(st.sampled_from(["_", " "]))
    names = [f"{kind}{joint}{letter}" for kind, letter in zip(kinds, "abcde", strict=False)]
    labels = random.permutation(np.resize(draw(st.sampled_from(LABELS)), count)).tolist()
    place = draw(st.integers(0, len(kinds)))
    names.insert(place, "label")
    cells.insert(place, labels)
    return Sheet(names, list(map(list, zip(*cells, strict=True))), np.hstack(features), labels)


@st.composite
def saved(draw, sheet):
    separator = draw(st.sampled_from(",;\t| "))
    decimal = draw(st.sampled_from("." if separator == "," else ".,"))
    gap = draw(st.sampled_from(["NA", "?"] + [""] * (separator != " ")))

    def spelled(cell):
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        return gap if cell is None else cell

    text = io.StringIO()
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    for title in draw(st.sampled_from(TITLES)):
        if separator != " " and draw(st.booleans()):
            writer.writerow([title] + [""] * (len(sheet.names) - 1))  # As a spreadsheet does.
        else:
            text.write(f"{title}\n")
    writer.writerows([sheet.names, *([spelled(cell) for cell in row] for row in sheet.rows)])
    line_end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return text.getvalue().replace("\n", line_end).encode(encoding)


def assert_reads_as(sheet, content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sheet")
        path.write_bytes(content)
        train = read_table_files([path], [], Flags(), Path(folder)).train
        np.testing.assert_allclose(next(train.x.chunks()), sheet.features, atol=1e-9)
        assert train.y.tolist() == sheet.labels


@settings(max_examples=150)
@given(sheets(), st.data())
def test_as_text(sheet, data):
    assert_reads_as(sheet, data.draw(saved(sheet)))


@settings(max_examples=15)
@given(sheets())
def test_as_parquet(sheet):
    assert_reads_as(sheet, pd.DataFrame(sheet.rows, columns=sheet.names).to_parquet())
