"""One table gives the same arrays however it was saved."""

import csv
import io
import json
import tempfile
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.files import read

VOCABULARIES = [
    ["north", "south"],
    ["gr\u00fcn", "rot", "wei\u00df"],
    ["new york", "san jose", "los angeles"],
    ["adult, 1 egg", "chick, 0 eggs"],
    ['5" disk', "tape; reel", "in|out"],
]
LABELS = [["cat", "dog"], ["0", "1", "2"], ["iris setosa", "iris virginica"], ["no", "yes"]]
TITLES = [[], ["Harvest"], ["Harvest, 2024", ""], ["# Weighed on Monday; dry", "Source: the farm"]]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%SZ"]


@dataclass
class Sheet:
    names: list[str]
    #: None is a gap.
    rows: list[list[float | str | date | None]]
    features: np.ndarray
    labels: list[str]


def column(kind, count, random):
    """Its cells, and the features that they should become."""
    if kind == "remark":
        return [f"seen {row} times, or so" for row in range(count)], np.empty((count, 0))
    if kind == "sown":
        days = random.integers(0, 4, count).tolist()
        return [date(2024, 2, 27) + timedelta(9 * day) for day in days], np.empty((count, 0))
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
    others = st.lists(st.sampled_from(["fraction", "whole", "word", "remark", "sown"]), max_size=4)
    kinds = draw(st.permutations([draw(st.sampled_from(["fraction", "word"])), *draw(others)]))
    cells, features = map(list, zip(*(column(kind, count, random) for kind in kinds), strict=True))
    joint = draw(st.sampled_from(["_", " "]))
    names = [f"{kind}{joint}{letter}" for kind, letter in zip(kinds, "abcde", strict=False)]
    labels = random.permutation(np.resize(draw(st.sampled_from(LABELS)), count)).tolist()
    place = draw(st.integers(0, len(kinds)))
    names.insert(place, "label")
    cells.insert(place, labels)
    return Sheet(names, list(map(list, zip(*cells, strict=True))), np.hstack(features), labels)


@st.composite
def as_text(draw, sheet):
    separator = draw(st.sampled_from(",;\t| "))
    decimal = draw(st.sampled_from("." if separator == "," else ".,"))
    gap = draw(st.sampled_from(["NA", "?"] + [""] * (separator != " ")))
    dates, case = draw(st.sampled_from(DATES)), draw(st.sampled_from([str, str.upper, str.title]))
    shouted = draw(st.integers(0, len(sheet.rows)))

    def spelled(cell, row):
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        if isinstance(cell, date):
            return cell.strftime(dates)
        return gap if cell is None else case(cell) if row == shouted else cell

    text = io.StringIO()
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    for title in draw(st.sampled_from(TITLES)):
        if separator != " " and draw(st.booleans()):
            writer.writerow([title] + [""] * (len(sheet.names) - 1))  # As a spreadsheet does.
        else:
            text.write(f"{title}\n")
    rows = [[spelled(cell, n) for cell in row] for n, row in enumerate(sheet.rows)]
    for place in draw(st.lists(st.integers(0, len(rows)), max_size=2)):
        rows.insert(place, draw(st.sampled_from([[], [""] * len(sheet.names)])))
    writer.writerows([list(map(case, sheet.names)), *rows])
    line_end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]))
    return text.getvalue().replace("\n", line_end).encode(encoding)


def assert_reads_as(sheet, source):
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(source, bytes):
            Path(folder, "sheet").write_bytes(source)
            source = Path(folder, "sheet")
        data = read(source)
    np.testing.assert_allclose(data.array("raw_train"), sheet.features, atol=1e-9)
    assert [data.classes[label] for label in data.array("y_train")] == sheet.labels


@settings(max_examples=150)
@given(sheets(), st.data())
def test_as_text(sheet, data):
    assert_reads_as(sheet, data.draw(as_text(sheet)))


@settings(max_examples=20)
@given(sheets())
def test_with_stored_types(sheet):
    frame = pd.DataFrame(sheet.rows, columns=sheet.names)
    records = [dict(zip(sheet.names, row, strict=True)) for row in sheet.rows]
    lines = "\n".join(json.dumps(record, default=str) for record in records)
    lines = "// Harvest\n" + lines.replace('_a": null', '_a": NaN')
    pair = frame.drop(columns="label"), frame["label"]
    array = json.dumps(records, default=str, indent=1).encode()
    for source in (frame, pair, frame.to_parquet(), lines.encode(), lines.encode("utf-16"), array):
        assert_reads_as(sheet, source)
