"""Images whose labels are in a table beside them."""

import pytest

from suite import BadInput
from tests.data.files import levels, read, said, write_files

WANTED = {1: "cat", 2: "dog", 3: "dog", 4: "cat"}


def pictures(folder, numbers=WANTED):
    return {f"{folder}/{n:03}.png": n for n in numbers}


def table(header, row, labels=WANTED):
    lines = [row.format(n=n, y=y, place=len(labels) - n) for n, y in labels.items()]
    return "\n".join([header] * bool(header) + lines) + "\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.csv", table("id,label", "{n:03}.png,{y}")),
        ("trainLabels.csv", table("id,breed", "{n},{y}")),
        ("labels.csv", table("animal;photo", "{y};C:\\data\\train\\{n:03}.PNG")),
        ("license_plates.csv", table("file,label", "{n:03}.png,{y}")),
        ("list.jsonl", table("", '{{"file_name": "{n:03}.png", "label": "{y}"}}')),
        ("labels.txt", table("", "train/{n:03}.png {y}")),
        ("train/metadata.csv", table("file_name,width,class", "{n:03}.png,6,{y}")),
        ("meta/list.tsv", table("\timage_id\tkind", "{place}\t{n}\t{y}")),
    ],
)
def test_a_label_file_beside_a_flat_folder(name, text, tmp_path):
    # The test split has the same names, and a submission has the form of labels.
    files = pictures("train") | {f"test/{n:03}.png": 9 for n in WANTED} | {name: text}
    files["sampleSubmission.csv"] = table("id,label", "{n},cat")
    data = read(write_files(tmp_path, files))
    assert (levels(data), data.test_samples) == (WANTED, 0)
    assert "test/ has no labels" in said(data) and f"The labels in {name}" in said(data)


def test_a_label_file_below_the_images(tmp_path):
    files = pictures(".") | {"meta/a.csv": table("id,label", "{n:03}.png,{y}")}
    assert levels(read(write_files(tmp_path, files))) == WANTED


def test_the_label_file_itself_can_be_given(tmp_path):
    text = table("path,size,label", "a/{n:03}.png,{n}.5,{y}")
    path = write_files(tmp_path, pictures("a") | {"set.csv": text}) / "set.csv"
    assert levels(read(path)) == WANTED
    assert read(path, inputs="table", drop="path").shape == (1,)


def test_figures_beside_a_table_are_not_the_data(tmp_path):
    text = "a,label\n" + "1,0\n2,1\n" * 9
    data = read(write_files(tmp_path, {"1.png": 1, "plots/2.png": 2, "set.csv": text}))
    assert data.samples == 18 and "Left out: 1.png, plots/2.png." in data.notices


@pytest.mark.parametrize(
    "tables",
    [
        {
            "train.csv": "id,label\n1,cat\n2,dog\n",
            "test.csv": "id,label\n3,dog\n4,cat\n1,cat\n",
        },
        {"all.csv": "id,kind,usage\n1,cat,Train\n2,dog,Train\n3,dog,valid\n4,cat,valid\n"},
    ],
)
@pytest.mark.parametrize("folder", ["images", "."])
def test_tables_can_split_one_folder(tables, folder, tmp_path):
    data = read(write_files(tmp_path, pictures(folder) | tables))
    assert (levels(data), levels(data, "test")) == ({1: "cat", 2: "dog"}, {3: "dog", 4: "cat"})


def test_one_table_for_several_folders(tmp_path):
    files = pictures("train", (1, 2)) | pictures("test", (3, 4))
    data = read(write_files(tmp_path, files | {"labels.csv": table("id,y", "{n},{y}")}))
    assert levels(data) | levels(data, "test") == WANTED and data.test_samples == 2


def test_folders_give_way_to_a_table_if_they_are_no_classes(tmp_path):
    labels = {"meta.csv": table("id,dx", "{n:03}.png,{y}")}
    parts = pictures("images_part_1", (1, 2)) | pictures("images_part_2", (3, 4))
    assert levels(read(write_files(tmp_path / "parts", parts | labels))) == WANTED
    folder = write_files(tmp_path / "own", pictures("p", (1, 2)) | pictures("q", (3, 4)) | labels)
    assert read(folder).classes == ("p", "q") and "To use meta.csv instead" in said(read(folder))
    assert levels(read(folder, label="DX")) == levels(read(folder / "meta.csv")) == WANTED


def test_every_row_and_image_that_is_skipped_is_named(tmp_path):
    text = table("id,label", "{n:03}.png,{y}") + "001.png,cat\n005.png,NA\n077.png,dog\n"
    data = read(write_files(tmp_path, pictures("i", range(1, 7)) | {"labels.csv": text}))
    assert levels(data) == WANTED
    for notice in (
        "name: 077.png",
        "1 row, starting with line 7",
        "already: 001.png",
        "i/006",
    ):
        assert notice in said(data)


def test_labels_that_are_spelled_alike_are_one_class(tmp_path):
    text = table("id,label", "{n},{y}", WANTED | {4: "Cat"})
    data = read(write_files(tmp_path, pictures("i") | {"labels.csv": text}))
    assert data.classes == ("Cat", "dog") and "'cat' is read as 'Cat'" in said(data)


def test_numbers_and_tags(tmp_path):
    def labelled(text, **flags):
        return read(write_files(tmp_path, pictures("i", (1, 2)) | {"l.csv": text}), **flags)

    assert labelled("id;age\n001;1,5\n002;20\n").array("targets_train").tolist() == [[1.5], [20]]
    data = labelled("id;price\n001;$1.200,5\n002;$20\n")
    assert data.array("targets_train").tolist() == [[1200.5], [20]]
    data = labelled("id,u,v,w\n001,1.5,7,a\n002,2.5,8,b\n", label="v,u")
    assert data.array("targets_train").tolist() == [[7, 1.5], [8, 2.5]]
    assert levels(labelled("id,rust,scab\n001,0,1\n002,1,0\n")) == {1: "scab", 2: "rust"}
    for text in ("id,a,b\n001,1,1\n002,0,1\n", "id,tag\n001,a\n001,b\n002,b\n"):
        data = labelled(text, task="multilabel")
        assert (data.classes, data.array("y_train").tolist()) == (("a", "b"), [[1, 1], [0, 1]])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {"a.csv": table("id,age,kind", "{n},3,{y}")},
            "--label COLUMN, with one of: id, age, kind",
        ),
        ({"a.csv": table("id,label", "{n},{y}") + "1,dog\n"}, "several labels.*multilabel"),
        (dict.fromkeys(("a.csv", "b.csv"), table("id,label", "{n},{y}")), "a.csv, b.csv"),
        ({"a.csv": table("id;price", "{n};{n},200")}, "line 2.*'1,200'.*--decimal"),
        ({"a.csv": table("id,y", "x{n},{y}"), "images/z/9.png": 9}, "no row of a.csv has both"),
        ({"a.csv": table("id,other", "{n},x{n}.png")}, "names images, not labels"),
    ],
)
def test_a_doubtful_label_file_is_refused(tables, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        read(write_files(tmp_path, pictures("images") | tables))


def test_tiny_imagenet(tmp_path):
    files = {"wnids.txt": "n1\nn2\n", "words.txt": "n1\tfish\nn2\tfrog\n", "test/images/t.png": 9}
    for n in (1, 2):
        files[f"train/n{n}/images/n{n}_0.png"] = n
        files[f"train/n{n}/n{n}_boxes.txt"] = f"n{n}_0.png\t0\t0\t5\t5\n"
        files[f"val/images/val_{n}.png"] = 10 + n
    files["val/val_annotations.txt"] = "val_1.png\tn2\t0\t0\t5\t5\nval_2.png\tn1\t1\t1\t4\t4\n"
    data = read(write_files(tmp_path, files))
    assert (levels(data), levels(data, "test")) == ({1: "n1", 2: "n2"}, {11: "n2", 12: "n1"})


@pytest.mark.parametrize("header", ["id,width", "id,width,height"])
@pytest.mark.parametrize("in_folders", [False, True])
def test_a_test_file_without_the_label_labels_nothing(header, in_folders, tmp_path):
    labels = {"train.csv": table("id,breed_id", "{n},{y}")}
    train = pictures("train/cat", (1, 4)) | pictures("train/dog", (2, 3))
    train = train if in_folders else pictures("train") | labels
    text = table(header, "{n}" + ",6" * header.count(","), {5: "", 6: ""})
    data = read(write_files(tmp_path, train | pictures("test", (5, 6)) | {"test.csv": text}))
    assert levels(data) == WANTED and "test/ has no labels" in said(data)
