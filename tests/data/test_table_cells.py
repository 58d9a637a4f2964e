"""What becomes of a text file's rows and cells, and what is said about it."""

import numpy as np
import pandas as pd
import pytest

from suite import BadInput
from tests.data.files import read, write_files


def lines(count, pattern):
    """`{a}` and `{b}` are numbers with fractions, `{n}` counts, and `{pet}` is one of two."""
    return "".join(
        pattern.format(n=n, a=n % 5 + 0.25, b=7.5 - n % 3, pet=("cat", "dog")[n % 2]) + "\n"
        for n in range(count)
    )


PETS = "a,b,label\n" + lines(10, "{a},{b},{pet}")


@pytest.fixture
def table(tmp_path):
    def reader(train, test=None, **flags):
        (tmp_path / "train.csv").write_text(train)
        if test is None:
            return read(tmp_path / "train.csv", **flags)
        (tmp_path / "test.csv").write_text(test)
        return read(tmp_path, **flags)

    return reader


def said(data):
    return " ".join(data.notices)


@pytest.mark.parametrize(
    "pattern",
    ["{a} {b} {pet}", "  {a}   {b} {pet} ", "{a}   {b}\t{pet}", '{a} {b} "{pet}, tame"'],
)
def test_spaces_separate_columns(pattern, table):
    data = table(lines(10, pattern), label="3")
    assert data.array("raw_train").tolist() == table(PETS).array("raw_train").tolist()


def test_spaces_inside_cells_separate_nothing(table):
    data = table("a,stage,label\n" + lines(10, '{a},"adult, 1 egg",house {pet}'))
    assert data.classes == ("house cat", "house dog") and data.shape == (2,)


@pytest.mark.parametrize(
    ("text", "label", "shape", "notice"),
    [
        (PETS.replace("label\n", "label\nNA,NA,dog\n"), None, (11, 2), "(1 gap)"),
        ("NA,?,dog\n" + lines(10, "{a},{b},{pet}"), "3", (11, 2), "(1 gap)"),
        (lines(500, "{a},{pet},") + lines(9, "{a},{pet},{b}"), "2", (509, 2), "500 gaps"),
        (PETS.replace("a,b,", "550,560,"), None, (10, 2), ""),
        ("Sown, 2024\n" + lines(10, "{pet},{a},{b},1"), "1", (10, 3), "title or units: line 1"),
        ("1990,2000,2010\n" + lines(10, "{a},{b},{a}"), "2010", (10, 2), ""),
        (PETS + "1,2,NA\n3,4,\n", None, (10, 2), "no label ('NA'): 2 rows, starting with line 12"),
        (PETS + PETS, None, (20, 2), "repeated header: line 12"),
        (PETS + "Source: the farm\n# one, two, three\n", None, (10, 2), "lines 12, 13"),
        (PETS + "heavy,1,cat\n", None, (11, 2), "gaps: 'a' ('heavy' in line 12 of train.csv)"),
        (PETS + lines(4, "<{n},1,cat"), None, (14, 1), "many words among the numbers: 'a'"),
        ("a,b,label\n" + lines(10, "{a},,{pet}"), None, (10, 1), "no values: 'b'"),
        ("a,b,label\n" + lines(10, '{a},"Hi,\nno {n}",{pet}'), None, (10, 1), "several lines"),
        ("a,labels\n" + lines(10, "{a},{pet}"), None, (10, 1), "'labels' is taken as the label"),
        ("a,y\n" + lines(30, "{a},{n}.5") + "1,lost\n", None, (30, 1), "no label ('lost')"),
        ("a,y\n1,0\n3,1\n2,0\n5,other\n", None, (4, 1), "'y' is taken as the label"),
    ],
)
def test_nothing_vanishes_or_is_guessed_in_silence(text, label, shape, notice, table):
    data = table(text, label=label)
    assert data.array("raw_train").shape == shape and notice in said(data)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["950;0,5", "1.200;1", "12.500;2"], [950, 1200, 12500]),
        (["1.200;1"] * 400 + ["0.5;1"], [1.2] * 400 + [0.5]),
        (["1.200;1"] * 400 + ["1.234.567;1"], [1200] * 400 + [1234567]),
    ],
)
def test_the_whole_file_decides_what_a_mark_means(cells, values, table):
    text = "a;b;label\n" + "".join(f"{row};{n % 2}\n" for n, row in enumerate(cells))
    assert table(text).array("raw_train")[:, 0].tolist() == values


def test_training_decides_what_a_missing_label_is(table):
    data = table("a,y\n1,none\n3,low\n2,1\n", "a,y\n1,none\n3,1\n2,NA\n")
    assert [data.classes[label] for label in data.array("y_test")] == ["none", "1"]


def test_the_test_split_has_a_header_if_training_does(table):
    years = "1990,2000,2010\n"
    data = table(years + lines(10, "{a},{b},{a}"), years + "1,2,3\n", label="2010")
    assert data.array("raw_test").tolist() == [[1, 2]]
    data = table(lines(10, "{a},decoy") + "1,target\n" * 2, "1,target\n2,decoy\n", label="2")
    assert data.test_samples == 2


@pytest.mark.parametrize(
    ("top", "label"),
    [("", "6"), ("0,1,2,3,4,target\n", None), ("a,b,c,d,e,target\nm,m,m,m,m,-\n", None)],
)
def test_a_class_may_be_called_target(top, label, table):
    rows = "5,1,4,2,2,target\n" + lines(9, "{a},{b},3,1,{n},decoy")
    assert table(top + rows, label=label).samples == 10


def test_a_mark_that_nothing_explains_is_asked_for():
    frame = pd.DataFrame({"a": ["1,234", "2,500"], "label": ["x", "z"]})
    with pytest.raises(BadInput, match=r"row 1, column 'a'.*'1,234'.*--decimal point"):
        read(frame)
    assert read(frame, decimal="point").array("raw_train").tolist() == [[1234], [2500]]
    assert read(frame, decimal="comma").array("raw_train").tolist() == [[1.234], [2.5]]


def test_text_is_encoded_and_gaps_are_filled_from_training(table):
    train = "site,note,a,label\nsouth,p,1,x\nNorth,q,,z\nnorth,r,5,x\nsouth,s,6,z\n"
    data = table(train, "label,a,site\nx,NA,north\nz,100,west\nz,7,\n")
    assert data.array("raw_train").tolist() == [[0, 1, 1], [1, 0, 4], [1, 0, 5], [0, 1, 6]]
    assert data.array("raw_test").tolist() == [[1, 0, 4], [0, 0, 100], [0, 0, 7]]
    for notice in (
        "too many values: 'note'",
        "encoded: 'site' (2 features)",
        "spelling count as one: 'site'",
        "training: 'a' (2 gaps)",
        "absent from training: 'site' (2 cells)",
    ):
        assert notice in said(data)


@pytest.mark.parametrize(("values", "features"), [(100, 101), (101, 1), (400, 1)])
def test_a_category_has_at_most_a_hundred_values(values, features):
    towns = [f"town {n % values}" for n in range(800)]
    assert read(pd.DataFrame({"a": 1.5, "town": towns, "y": [0, 1] * 400})).shape == (features,)


def test_an_encoded_table_is_never_an_image():
    frame = pd.DataFrame(np.eye(4), columns=[f"pixel{n}" for n in range(4)]).assign(y=[0, 1] * 2)
    assert read(frame).inputs == "images"
    frame.loc[0, "pixel1"] = np.nan
    assert read(frame).inputs == "table"


def test_dropping_columns(table):
    data = table("a,b,b,c,label\n" + lines(10, "{a},inf,2,{b},{pet}"), drop="A, b")
    assert data.array("raw_train")[:2].tolist() == [[7.5], [6.5]]
    assert "--drop: 'a', 'b'" in said(data)


def test_several_label_columns(table):
    data = table("a,hot,wet\n1.5,1,1\n2.5,0,0\n3.5,,1\n4.5,0,1\n", label="wet,hot")
    assert (data.task.name, data.classes) == ("multilabel", ("wet", "hot"))
    assert data.array("y_train").tolist() == [[1, 1], [0, 0], [1, 0]]


def test_prices_are_a_quantity(table):
    prices = [f"{n + 1}.{n:03},00" for n in range(40)]
    data = table("a;target\n" + "".join(f"{n % 3};{price}\n" for n, price in enumerate(prices)))
    assert data.task.name == "regression"
    assert data.array("targets_train")[:2].tolist() == [[1000], [2001]]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("preis;label\n950;0\n1.200;1\n12.500;0\n", {}, "line 3, column 'preis'.*thousands"),
        (PETS + '1,2,"cat\n' + lines(5, "{a},{b},{pet}") + '3,4,cat"\n', {}, "line 12: a quot"),
        ("s,a,label\n" + lines(5, "p,{a},{pet}") + '"p\nq,r\n', {}, "lines 7, 8: .*a quotation"),
        (PETS * 40 + "1;2;cat\n", {}, "line 441: cells are missing"),
        (PETS, {"drop": "c"}, "no column 'c'. Give --drop one of: a, b, label"),
        (PETS, {"drop": "label"}, "--drop names the label"),
        (PETS, {"drop": "a,b"}, "no features"),
        (PETS, {"label": "b,label"}, "'cat' is no number"),
        ("a,label\n1,\n2,NA\n", {}, "no labels in 'label'"),
        ("\0\1\2,\3\n" * 5, {}, "not a kind of data"),
    ],
)
def test_refusals(text, flags, message, table):
    with pytest.raises(BadInput, match=f"train.csv.*{message}"):
        table(text, **flags)


@pytest.mark.parametrize(
    ("test", "message"),
    [("a,label\n1,cat\n", "lacks 'b'"), ("a,b,label\n" + lines(4, "1,{pet},cat"), "is text")],
)
def test_a_test_split_unlike_training_is_refused(test, message, table):
    with pytest.raises(BadInput, match=f"test.csv.*{message}"):
        table(PETS, test)


def test_a_refusal_lists_all_problems(table):
    with pytest.raises(BadInput, match="has 4 problems") as refusal:
        table(PETS + "1,2\n1,2,cat,4\ninf,2,dog\n", drop="c")
    for problem in ("12: cells are missing", "13: there are too many", "not finite", "column 'c'"):
        assert problem in str(refusal.value)


def test_a_long_label_is_kept_whole(table):
    assert table(PETS + f"1,2,{'x' * 5000}\n").classes == ("cat", "dog", "x" * 5000)


@pytest.mark.parametrize(
    "form", ['"${:,}"', '"{:,} \u20ac"', "\u00a3{}", "{}%", "{} kg", "{} USD", "\u00a5 {}"]
)
def test_a_number_with_a_unit_is_a_number(form, table):
    rows = (
        f"{form.format(n * 997 % 4001)},1.5,{form.format(100000 + 371 * n)}\n" for n in range(60)
    )
    data = table("share,a,target\n" + "".join(rows))
    assert data.task.name == "regression" and data.array("targets_train")[2] == 100742
    assert data.array("raw_train")[:3].tolist() == [[0, 1.5], [997, 1.5], [1994, 1.5]]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["(3.5)", "2.5-", "\u22121", "\uff11\uff12"], [-3.5, -2.5, -1, 12]),
        (["-$5", "$-6", "($7)", "8"], [-5, -6, -7, 8]),
        (["1,00,000", "2.5"], [100000, 2.5]),
    ],
)
def test_signs_and_groups(cells, values):
    data = read(pd.DataFrame({"a": cells * 2, "label": [0, 1] * len(cells)}))
    assert data.array("raw_train")[: len(cells), 0].tolist() == values


@pytest.mark.parametrize(
    "values",
    [
        ("1st", "2nd", "3rd"),
        ("2", "4", "5more"),
        ("10-19", "20-29", "5-9"),
        ("May", "June", "July"),
    ],
)
def test_what_only_resembles_numbers_or_dates_is_a_category(values):
    assert read(pd.DataFrame({"a": values * 8, "label": [0, 1] * 12})).shape == (3,)


@pytest.mark.parametrize("name", ["customer_id", "PassengerId", "ID Cliente", "order uuid"])
def test_ids_are_no_features(name):
    frame = pd.DataFrame({name: [7, 3, 7, 9], "acid": 1.5, "Valid": 1, "label": [0, 1] * 2})
    assert read(frame).shape == read((frame.drop(columns="label"), frame["label"])).shape == (2,)


@pytest.mark.parametrize(
    "text",
    [
        PETS + "135,202,Total\n",
        PETS + "22.5,66,\n",
        PETS + "22.5,66,\u03a3\n",
        PETS + "22.5,66,Sum\n2.25,6.6,Average\n",
        PETS[:10]
        + lines(5, "{a},{b},{pet}")
        + "11.25,33.5,Subtotal\n"
        + PETS[10:].split("\n", 5)[5]
        + "22.5,66,TOTAL\n",
        PETS + "Source: the farm,,\n",
    ],
)
def test_totals_are_no_samples(text, table):
    assert table(text).sha256 == table(PETS).sha256


def test_a_class_may_be_called_total(table):
    assert table(PETS * 2 + lines(4, "{a},{b},total")).classes == ("cat", "dog", "total")


@pytest.mark.parametrize(
    ("row", "message"),
    [("b,a,label", "line 12: the header is repeated in another"), ("u,v,kind", "words in line 12")],
)
def test_another_header_among_the_rows_is_refused(row, message, table):
    with pytest.raises(BadInput, match=message):
        table(PETS + f"{row}\n" + lines(10, "{b},{a},{pet}"))


def test_y_beside_x_is_the_label_only_if_nothing_else_could_be(table):
    assert table("id,x,y\n" + lines(10, "{n},{a},{b}")).task.name == "regression"
    for header in ("x,y,z", "x,y,activity"):
        with pytest.raises(BadInput, match="--label COLUMN"):
            table(f"{header}\n" + lines(10, "{a},{b},{pet}"))


def test_a_column_can_give_the_splits(table):
    rows = lines(10, "{a},{pet},train") + lines(4, "{b},{pet},valid") + lines(2, "{b},,test")
    data = table("a,label,part\n" + rows)
    assert (data.shape, data.samples, data.test_samples) == ((1,), 10, 4)
    assert table("a,label,part\n" + rows, drop="part").samples == 14


def test_validation_replaces_a_test_file_without_labels(tmp_path):
    files = {"train.csv": PETS, "test.csv": "a,b\n1,2\n", "val.csv": PETS}
    assert read(write_files(tmp_path, files)).test_samples == 10


def test_rows_may_differ_in_their_margin(table):
    assert table(PETS.replace("dog\n", "dog,,\n", 2)).sha256 == table(PETS).sha256


def test_lines_are_counted_past_cells_of_several_lines(table):
    with pytest.raises(BadInput, match="line 24, column 'a'"):
        table("Title\n\na,b,label\n" + lines(10, '{a},"Hi,\nno {n}",{pet}') + "inf,x,cat\n")


def test_a_row_may_be_longer_than_a_block(table):
    assert table(PETS * 40 + f"1,{'x' * 3_000_000},cat\n").samples == 401
