"""How bytes become text, and what stays right if the encoding is mistaken."""

import json

import pyarrow as pa
import pytest

from suite import BadInput
from suite.data.cells import read_numbers
from suite.plan.settings import parse_settings
from tests.data.files import levels, read, said, write_files

FRUIT = ("\u307f\u304b\u3093", "\u308a\u3093\u3054")
GERMAN = "a,label\n1.5,gr\u00fcn\n2.5,wei\u00df\n"


def table(classes):
    return "a,b,label\n" + "".join(f"{n}.5,1,{classes[n % 2]}\n" for n in range(40))


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("utf-16", ("\u4e0a", "\u4e0b")),
        ("utf-16-be", ("\u4e0a", "\u4e0b")),
        ("utf-8-sig", ("a", "\u00e9l\u00e8ve")),
        ("gbk", ("\u82f9\u679c", "\u9999\u8549")),
        ("cp1251", ("\u0433\u0440\u0443\u0448\u0430", "\u044f\u0431\u043b\u043e\u043a\u043e")),
        ("cp1252", ("cr\u00e8me", "ni\u00f1o")),
        ("utf-8", ("a", "\u00e9")),
    ],
)
def test_names_are_as_they_were_typed(encoding, classes, tmp_path):
    (tmp_path / "t.csv").write_text(table(classes), encoding)
    data = read(tmp_path / "t.csv")
    assert data.classes == classes and ("--encoding" in said(data)) != ("utf" in encoding)


def test_the_flag_overrides_the_guess_and_the_cache(tmp_path):
    (path := tmp_path / "t.csv").write_text(table(FRUIT), "shift_jis")
    assert read(path, encoding="cp437").classes != FRUIT
    assert read(path, encoding="shift_jis").classes == FRUIT
    with pytest.raises(BadInput, match=r"t.csv.*--encoding"):
        read(path, encoding="utf-8")


def test_the_flag_reaches_running_text_and_label_files(tmp_path):
    (tmp_path / "book.txt").write_text("".join(FRUIT) * 20, "euc_jp")
    assert read(tmp_path / "book.txt", encoding="euc_jp", max_length=8).vocabulary == 5
    folder = write_files(tmp_path / "set", {f"img/{FRUIT[0]}.png": 10, f"img/{FRUIT[1]}.png": 20})
    rows = f"file,label\n{FRUIT[0]}.png,a\n{FRUIT[1]}.png,b\n"
    (folder / "labels.csv").write_text(rows, "euc_jp")
    for source in (folder, folder / "labels.csv"):
        assert levels(read(source, encoding="euc_jp")) == {10: "a", 20: "b"}


def test_a_file_whose_start_does_not_show_its_encoding_is_asked_about(tmp_path):
    text = GERMAN.replace("label\n", "label\n" + "1.5,rot\n" * 30_000)
    (path := tmp_path / "t.csv").write_text(text, "utf-8")
    classes = read(path).classes
    path.write_text(text, "cp1252")
    with pytest.raises(BadInput, match="--encoding"):
        read(path)
    assert read(path, encoding="cp1252").classes == classes == ("gr\u00fcn", "rot", "wei\u00df")


@pytest.mark.parametrize("name", ["klingon", "base64", "", "a\0"])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(BadInput, match=r"--encoding cannot be.*cp1252"):
        parse_settings({"encoding": name})
    assert parse_settings({"encoding": "Latin-1"}).data_flags().encoding == "Latin-1"


def test_json_is_not_guessed_at(tmp_path):
    records = [{"a": 1.5, "label": "gr\u00fcn, NaN, rot"}, {"a": 2.5, "label": "wei\u00df"}]
    (path := tmp_path / "t.json").write_text(json.dumps(records, ensure_ascii=False), "cp1252")
    with pytest.raises(BadInput, match="--encoding"):
        read(path)
    assert read(path, encoding="cp1252").classes == ("gr\u00fcn, NaN, rot", "wei\u00df")


@pytest.mark.parametrize("taken_for", ["cp1252", "cp1250", "cp1251", "cp932", "latin-1", "cp1253"])
@pytest.mark.parametrize("form", ["{sign}{:,.2f}", "{:,.2f} {sign}", "-{sign} {:.2f}"])
def test_a_number_stays_one_whatever_its_currency_sign_is_taken_for(taken_for, form):
    signs = [own.encode("cp1252") for own in "\u00a3\u20ac\u00a5"] + [b"\\", "\u00a3".encode()]
    for sign in signs:
        texts = [form.format(n, sign=sign.decode(taken_for)) for n in (5.5, 1200.25)]
        assert abs(read_numbers(pa.array(texts), "").values).tolist() == [5.5, 1200.25]


def test_pounds_in_a_windows_file_are_read_as_in_utf_8(tmp_path):
    text = "cost,label\n" + "".join(f'"\u00a3{n},250",{"uv"[n % 2]}\n' for n in range(1, 9))
    (tmp_path / "t.csv").write_text(text, "cp1252")
    assert read(tmp_path / "t.csv").array("raw_train")[:2].tolist() == [[1250], [2250]]


@pytest.mark.parametrize("sign", ["\u2265", "\u2013", "\u00b1"])
def test_a_sign_with_a_meaning_is_no_currency(sign):
    assert read_numbers(pa.array([f"{sign}5", f"{sign}7"]), "").words.all()
