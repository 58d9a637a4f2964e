import gzip
import os
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suite import BadInput
from suite.data import raw
from suite.data.cells import read_numbers
from suite.data.prepare import prepare
from suite.data.raw import Flags
from suite.data.readers import delimited
from suite.report.data_page import data_facts, data_page
from suite.report.terminal import page_text
from tests.data.files import expected, pixel_frame, read, rows

CLEAN = "width,mass,label\n1.5,1200.25,pear\n-2.25,30,\u00e4pple\n3,4.5,pear\n0.125,7,\u00e4pple\n"
VALUES = [[1.5, 1200.25], [-2.25, 30], [3, 4.5], [0.125, 7]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def numbered(text, header, first):
    lines = text.splitlines()
    return "\n".join(
        [header + lines[0], *(f"{n},{line}" for n, line in enumerate(lines[1:], first))]
    )


DIALECTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": f"Harvest, 2024\n\n{CLEAN}",
    "padded title": f"Harvest;;\n;;\n{GERMAN}",
    "units row": CLEAN.replace("label\n", "label\ncm,g,-\n"),
    "typed labels": CLEAN.replace("4.5,pear", "4.5,pear.").replace("7,\u00e4pple", "7,\u00e4pple."),
    "separator line": f"sep=;\n{GERMAN}",
    "blank rows": CLEAN.replace("pear\n", "pear\n\n,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "upper case": CLEAN.replace("label", "Class").replace("width", "WIDTH"),
    "pandas index": numbered(CLEAN, ",", 0),
    "r index": numbered(CLEAN, "", 1),
    "named index": numbered(CLEAN, "SampleID,", 1),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_table_reads_however_it_was_saved(dialect, tmp_path):
    content = DIALECTS[dialect]
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    data = read(tmp_path / "t.csv")
    assert data.array("raw_train").tolist() == VALUES
    assert data.classes == ("pear", "\u00e4pple") and data.array("y_train").tolist() == [0, 1, 0, 1]
    assert data.array("x_train").std(0) == pytest.approx(1)
    assert ("as an index" in " ".join(data.notices)) == ("index" in dialect)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("30", "inf"), "column 'mass'.*not finite"),
        (CLEAN[:-10], "line 5.*missing"),
        (CLEAN + "1,2,pear,4\n", "too many cells"),
        (CLEAN.replace("label", "kind"), "--label COLUMN.*width, mass, kind"),
        (CLEAN.replace("width", "target"), "--label COLUMN"),
        (CLEAN.replace("\u00e4pple", "pear"), "'label'.*single class"),
        ('x,label\n"1,234",a\n"2,500",b\n', "decimals or thousands"),
        ("x,label\n", "no rows"),
    ],
)
def test_an_unusable_table_is_refused_with_its_place(text, message, tmp_path):
    (tmp_path / "t.csv").write_text(text, "utf-8")
    with pytest.raises(BadInput, match=f"t.csv.*{message}"):
        read(tmp_path / "t.csv")


def test_choosing_the_label():
    frame = pd.DataFrame({"x": [1, 2], "y": [3, 3], "Label": ["NA", "None"], "kind": [7, 5]})
    data = read(frame)
    assert data.classes == ("NA", "None") and data.array("x_train")[:, 1].tolist() == [0, 0]
    assert read(frame.drop(columns="Label"), label="KIND").classes == ("5", "7")
    with pytest.raises(BadInput, match="no column 'sort'"):
        read(frame, label="sort")


def test_letter_case_merges_words_but_not_letters():
    data = read(pd.DataFrame({"x": range(6), "label": ["cat", "CAT", "cat", "a", "A", "e\u0301"]}))
    assert (
        data.classes == ("A", "a", "cat", "\u00e9") and "'CAT' is read as 'cat'" in data.notices[0]
    )


def test_kaggles_folder(images, tmp_path):
    frame = pixel_frame(*images)
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame.drop(columns="label").to_csv(tmp_path / "test.csv", index=False)
    (tmp_path / "sample_submission.csv").write_text("ImageId,Label\n1,0\n")
    data = read(tmp_path)
    assert rows(data) == expected(*images) and "test.csv has no labels" in data.notices[1]
    frame.iloc[:9, ::-1].to_csv(tmp_path / "test.csv", index=False)
    assert rows(read(tmp_path), "test") == expected(images[0][:9], images[1][:9])


def test_pixels_without_a_header_and_in_other_squares(images, tmp_path):
    pixel_frame(*images).to_csv(tmp_path / "t.csv", index=False, header=False)
    assert rows(read(tmp_path / "t.csv")) == expected(*images)
    small = images[0][:, ::4, ::4]
    assert rows(read(pixel_frame(small, images[1]))) == expected(small, images[1])
    assert read(pixel_frame(small, images[1]).rename(columns={"pixel0": "age"})).shape == (49,)


def test_parquet_with_an_index_and_cut_off(tmp_path):
    path = tmp_path / "t.parquet"
    pd.DataFrame({"a": [1.0, 2.0], "target": [True, False]}, index=[7, 3]).to_parquet(path)
    assert read(path).shape == (1,)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(BadInput, match="cut off"):
        read(path)


@given(st.floats(-1e12, 1e12), st.sampled_from([",.", ".,", " ,", "'."]), st.integers(0, 5))
def test_numbers_in_any_convention(value, marks, digits):
    text = f"{value:,.{digits}f}".translate(str.maketrans(",.", marks))
    assert read_numbers(pa.array([text]), marks[1]).values[0] == float(f"{value:.{digits}f}")


@given(st.text('ab1.,;\t"\n -', max_size=60))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    path.write_text(f"x,label\n1,a\n{text}")
    try:
        assert np.isfinite(read(path).array("x_train")).all()
    except BadInput as error:
        assert "t.csv" in str(error)


@pytest.mark.parametrize("answers", ["TFTFtf", "YNYNyn", "MFMFmf"])
def test_letter_case_does_not_count_in_the_initials_of_answers(answers):
    data = read(pd.DataFrame({"a": [*answers], "label": [*answers]}))
    assert data.classes == tuple(sorted(answers[:2])) and data.shape == (2,)


@pytest.mark.parametrize("labels", [["A", "B", "a", "b"], ["OK", "NG", "ok", "OK"]])
def test_other_classes_that_may_be_two_are_asked_about(labels):
    frame = pd.DataFrame({"x": range(4), "label": labels})
    with pytest.raises(BadInput, match=r"may be two.*--task classification"):
        read(frame)
    assert read(frame, task="classification").classes == tuple(sorted({*labels}))


def test_the_first_line_names_the_label():
    facts = data_facts(prepare(pd.DataFrame({"a": [1, 2], "Class": ["u", "v"]}), Flags()))
    assert "labelled by 'Class'" in page_text(data_page(facts)).splitlines()[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"a": 1, "label": 0}\n{"a": "x", "label": 1}\n', "JSON Lines.*changed from number"),
        (CLEAN.encode() * 20_000 + b"1,2,\xe4\n", "not all in one encoding"),
        (gzip.compress(CLEAN.encode() * 40_000), "unpacks to over 2.0 MB"),
        (CLEAN.encode() + b"1" * 2_200_000, "a row of over 1.0 MB"),
        (b"a," * 300 + b"label\n", "301 columns; the limit is 200"),
        (pd.DataFrame(np.eye(201)).rename(columns=str).to_parquet(), "201 columns"),
        (pd.DataFrame({"label": [0] * 300_000}).to_parquet(), "unpacks to over 2.0 MB"),
    ],
    ids=range(7),
)
def test_limits_and_damage(content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(raw, "SMALL_BYTES", 2 * 10**6)
    monkeypatch.setattr(raw, "MOST_GROWTH", 50)
    monkeypatch.setattr(delimited, "LONGEST_LINE", 10**6)
    monkeypatch.setattr(delimited, "MOST_COLUMNS", 200)
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(BadInput, match=f"table.*{message}"):
        read(tmp_path / "table")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_files_name_need_not_be_utf_8(tmp_path):
    (path := tmp_path / os.fsdecode(b"\xe4pfel.csv")).write_text(CLEAN, "utf-8")
    assert read(path).array("raw_train").tolist() == VALUES
