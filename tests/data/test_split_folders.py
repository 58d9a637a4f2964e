"""Which folders are splits, and which are classes."""

import pytest

from suite import BadInput
from tests.data.files import levels, read, said, write_files

TRAIN, TEST = {1: "cat", 2: "dog"}, {3: "cat", 4: "dog"}


def tree(pattern, labels):
    return {f"{pattern.format(name)}/{level}.png": level for level, name in labels.items()}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("TrainingSet/{}", "TestSet/{}"),
        ("trainset/{}", "valset/{}"),
        ("pets/TRAIN DATA/{}", "pets/holdout/{}"),
        ("train2017/images/{}", "val2017/images/{}"),
        ("训练集/{}", "测试集/{}"),
        ("train_val/{}", "test/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_splits_however_they_are_spelled(train, test, tmp_path):
    data = read(write_files(tmp_path, tree(train, TRAIN) | tree(test, TEST) | {"README": "Pets"}))
    assert (levels(data), levels(data, "test")) == (TRAIN, TEST)


@pytest.mark.parametrize("other", ["train_masks", "train_augmented", "train2", "seg_pred", "val"])
def test_a_further_folder_is_left_out(other, tmp_path):
    files = tree("train/{}", TRAIN) | tree("test/{}", TEST)
    data = read(write_files(tmp_path, files | {f"{other}/cat/1.png": 9, f"{other}/dog/2.png": 8}))
    assert (levels(data), levels(data, "test")) == (TRAIN, TEST)
    assert f"Left out: {other}/." in data.notices


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (("train", "test"), "Nothing labels the images in .*train"),
        (("train/train", "test1/test1", "misc"), "Nothing labels"),
        (("Train_Final", "public_test"), "Nothing labels"),
        (("train", "unlabeled"), "Nothing labels"),
        (("test", "val"), "no folder for training"),
        (("learn/a", "learn/b", "test/a", "test/b"), "no folder for training"),
        (("trainA", "trainB", "testA", "testB"), "several training folders"),
    ],
)
def test_splits_never_become_classes(folders, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        read(write_files(tmp_path, {f"{name}/{n}.png": n for name in folders for n in (1, 2)}))


@pytest.mark.parametrize(
    "names",
    [
        ("bus", "test_tube", "train"),
        ("bullet_train", "freight_train"),
        ("invalid", "valid"),
        ("with_mask", "without_mask"),
        ("mask", "no_mask"),
        ("face", "mask"),
        ("bus", "car", "extra", "mask", "train"),
        ("mustang", "mustang_gt", "polo"),
    ],
)
def test_classes_that_sound_like_something_else(names, tmp_path):
    data = read(write_files(tmp_path, {f"{name}/0.png": n for n, name in enumerate(names)}))
    assert (data.classes, data.task.name) == (names, "classification")


def test_a_class_called_train_gets_a_notice(tmp_path):
    data = read(write_files(tmp_path, {"bus/0.png": 0, "train/0.png": 1}))
    assert "train/ is taken as a class" in said(data)


@pytest.mark.parametrize(
    "folders",
    [
        ("lernen/a", "lernen/b", "probe/a", "probe/b"),
        ("essai/a", "essai/b", "former/a", "former/b", "former/c"),
        ("opplaering/a", "opplaering/b", "prove"),
        ("images_1", "images_2"),
    ],
)
def test_folders_that_may_be_no_classes_are_asked_about(folders, tmp_path):
    write_files(tmp_path, {f"{name}/0.png": 0 for name in folders})
    names = tuple(sorted({name.partition("/")[0] for name in folders}))
    with pytest.raises(BadInput, match=f"{', '.join(names)}.*--task classification"):
        read(tmp_path)
    assert read(tmp_path, task="classification").classes == names


@pytest.mark.parametrize(
    "name", ["$RECYCLE.BIN", "cat/@eaDir/1.png", "#recycle", "System Volume Information/x"]
)
def test_a_systems_own_folders_are_no_data(name, tmp_path):
    wanted = TRAIN | {3: "$", 4: "@"}
    assert levels(read(write_files(tmp_path, tree("{}", wanted) | {f"{name}/9.png": 9}))) == wanted


def test_a_second_copy_and_a_link_back_are_no_classes(tmp_path):
    write_files(tmp_path, tree("{}", TRAIN) | tree("pets/{}", TRAIN))
    (tmp_path / "cat" / "up").symlink_to(tmp_path)
    (tmp_path / "dog" / "loop.png").symlink_to("loop.png")
    data = read(tmp_path)
    assert (data.samples, data.classes) == (2, ("cat", "dog"))
    assert "Left out: pets/." in said(data) and "cat/up, dog/loop.png" in said(data)


def test_numbered_class_folders_are_classes(tmp_path):
    data = read(write_files(tmp_path, {f"{37 * n + 5}/0.png": n for n in range(25)}))
    assert data.task.name == "classification" and "regression" not in said(data)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("train/{name}.{n}.png", ("cat", "dog")),
        ("images/{name}_{n}.png", ("Bengal", "great_dane")),
        ("{name} ({n}).png", ("bus", "train")),
        ("{n}_{name}.png", ("frog", "ship")),
        ("{name}_{n}.png", ("3", "7")),
        ("{name}_{n}.png", ("n01", "n02")),
        ("train_{name}_{n}.png", ("cat", "dog")),
    ],
)
def test_the_class_in_the_name_of_a_file(pattern, names, tmp_path):
    wanted = {n: names[n % 2] for n in range(6)}
    files = {pattern.format(name=name, n=n): n for n, name in wanted.items()}
    data = read(write_files(tmp_path, files))
    assert levels(data) == wanted and "taken from the files' names" in said(data)


@pytest.mark.parametrize(
    "names", [("IMG", "DSC"), ("train", "test"), ("frame", "frame"), ("2023", "2024")]
)
def test_names_that_hold_no_class(names, tmp_path):
    with pytest.raises(BadInput, match="Nothing labels"):
        read(write_files(tmp_path, {f"{names[n % 2]}_{n}.png": n for n in range(6)}))


def test_names_label_the_test_split_if_they_can(tmp_path):
    files = {f"train/{'ab'[n % 2]}.{n}.png": n for n in range(4)} | {"test1/7.png": 7}
    assert "test1/ has no labels" in said(read(write_files(tmp_path, files)))
    assert levels(read(write_files(tmp_path, {"val/b.8.png": 8})), "test") == {8: "b"}


def test_a_table_far_above_the_splits_is_not_the_data(tmp_path):
    files = tree("pets/pets/train/{}", TRAIN) | {"sizes.csv": "a,b\n6,7\n8,9\n"}
    assert levels(read(write_files(tmp_path, files))) == TRAIN
