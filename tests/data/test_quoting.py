"""Quotation marks in a text table: no row is lost or joined, and every text stays as it is."""

import csv
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suite import BadInput
from suite.data.raw import Flags, Reading
from suite.data.readers.layout import Hints
from suite.data.readers.tables import read_table
from tests.data.files import read, said

PIECES = ['"', '""', ' "', '" ', "# ", "fine", "so-so", "café", " ", ", ", "; "]


def parsed(text, **flags):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "t.csv")).write_bytes(text.encode())
        reading = Reading(Flags(**flags), Path(folder))
        table = read_table(path, Hints({"label"}), reading)
        reading.refuse_if_needed()
        return [list(row.values()) for row in table.cells.to_pylist()], " ".join(reading.notices)


@st.composite
def tables(draw, pieces):
    """A header, and rows with a text, a class and perhaps a number, in any order."""
    text = st.lists(st.sampled_from(pieces), min_size=1, max_size=5).map("".join)
    texts = draw(st.lists(text.filter(str.strip), min_size=4, max_size=12))
    texts = [*"abcdefghij", *texts]  # The plain ones show which mark is the separator.
    rows = [[own, ("pos", "neg")[n % 2], str(n)] for n, own in enumerate(texts)]
    order = draw(st.permutations(range(draw(st.integers(2, 3)))))
    return [[row[c] for c in order] for row in [["text", "label", "stars"], *rows]]


@settings(max_examples=120, derandomize=True)
@given(
    tables([*PIECES, "\n", "\n\n", ","]),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator, quoting):
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(rows)
    try:
        assert parsed(text.getvalue())[0] == rows[1:]
    except BadInput as error:
        assert "--quotes csv" in str(error)
        assert parsed(text.getvalue(), quotes="csv")[0] == rows[1:]


@settings(max_examples=120, derandomize=True)
@given(tables(PIECES))
def test_plain_tsv_keeps_every_row_and_every_stray_mark(rows):
    text = "".join("\t".join(row) + "\n" for row in rows)
    assert parsed(text, quotes="text")[0] == rows[1:]
    found, cells = parsed(text)[0], [cell.strip(" ") for row in rows for cell in row]
    assert len(found) == len(rows) - 1
    if any(cell[0] == '"' and (cell[-1] != '"' or cell.count('"') % 2) for cell in cells):
        assert found == rows[1:]


def test_marks_that_pair_up_across_the_lines_of_a_tsv_file_are_text():
    rows = [['"', '"', "PUNCT"] if n % 4 == 2 else ["walks", "walk", "VERB"] for n in range(400)]
    assert parsed("word\tlemma\tlabel\n" + "".join("\t".join(r) + "\n" for r in rows))[0] == rows


def test_a_text_of_two_lines_may_have_a_comma_in_each():
    rows, notices = parsed(
        'id,text,label\n1,Fine,1\n2,"Nice, if dear.\nWell, keep it",0\n3,Bad,0\n'
    )
    assert [row[1] for row in rows] == ["Fine", "Nice, if dear.\nWell, keep it", "Bad"]
    assert "several lines: line 3" in notices


def test_lines_that_could_be_rows_or_one_cell_are_asked_about():
    text = 'label,text\npos,fine\nneg,"bad\npos,good"\nneg,poor\n'
    with pytest.raises(BadInput, match=r"line 3: a quotation mark.*--quotes text.*--quotes csv"):
        parsed(text)
    assert [row[1] for row in parsed(text, quotes="text")[0]] == ["fine", '"bad', 'good"', "poor"]
    assert [row[1] for row in parsed(text, quotes="csv")[0]] == ["fine", "bad\npos,good", "poor"]


def test_rows_that_marks_take_in_are_noticed_beside_a_text_of_several_lines():
    text = 'label,text\npos,"Dear all.\nBye"\nneg,"bad\npos,fine\npos,good"\nneg,poor\n'
    with pytest.raises(BadInput, match="line 4: a quotation mark"):
        parsed(text)


def test_a_stray_mark_is_text_beside_marks_that_enclose():
    rows, notices = parsed(
        'label,text\npos, "yes, ""so"" it is" \nneg,"No" she said\npos,5" disk\n'
    )
    assert [row[1] for row in rows] == ['yes, "so" it is', '"No" she said', '5" disk']
    assert "read as text: line 3" in notices


def test_a_text_may_start_like_a_comment():
    rows, notices = parsed(
        'text,label\nfine,pos\n"# 1",best\n# two,pos\n# By Al, 2nd try\nbad,neg\n'
    )
    assert [row[0] for row in rows] == ["fine", "# 1", "# two", "bad"]
    assert "note or a repeated header: line 5" in notices


@pytest.mark.parametrize(("name", "gap"), [("a.conll", "\t"), ("a.txt", " "), ("a.tsv", "\t")])
def test_sentences_with_a_word_on_each_line_are_refused(name, gap, tmp_path):
    words = ['"', "Ann", "saw", "the", "old", "mill", ",", "then", "left", '"']
    sentence = "".join(f"{word}{gap}{'B-PER' if word == 'Ann' else 'O'}\n" for word in words)
    (tmp_path / name).write_text(f"{sentence}\n" * 5)
    with pytest.raises(BadInput, match=r"CoNLL.*JSON Lines"):
        read(tmp_path / name, label="2", inputs="tokens")
    (tmp_path / "words.tsv").write_text(sentence.replace(" ", "\t") * 5)
    data = read(tmp_path / "words.tsv", label="2", inputs="tokens")
    assert data.samples == 50 and "Skipped" not in said(data)
