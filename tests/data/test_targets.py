"""What the targets and the samples are taken for."""

import numpy as np
import pandas as pd
import pytest

from suite import BadInput
from suite.data.export import export_arrays
from suite.data.prepare import prepare
from suite.data.raw import Flags
from suite.report.data_page import data_facts, data_page
from tests.data.files import read
from tests.data.tasks import arrays


def said(data, words):
    return any(words in notice for notice in data.notices)


@pytest.mark.parametrize(
    ("kind", "flags", "task", "outputs", "inputs", "shape"),
    [
        ("binary", {}, "classification", 2, "images", (28, 28, 1)),
        ("binary", {"task": "binary"}, "binary", 1, "images", (28, 28, 1)),
        ("multilabel", {}, "multilabel", 3, "images", (28, 28, 1)),
        ("regression", {}, "regression", 1, "images", (28, 28, 1)),
        ("two targets", {"inputs": "table"}, "regression", 2, "table", (784,)),
        ("masks", {"image_size": 8}, "segmentation", 3, "images", (8, 8, 3)),
        ("outlines", {}, "segmentation", 2, "images", (12, 14, 3)),
        ("depths", {}, "regression", 1, "images", (12, 14, 3)),
        ("series", {}, "regression", 1, "sequence", (28, 3)),
        ("tokens", {"inputs": "tokens"}, "classification", 10, "tokens", (12,)),
        (
            "tagged",
            {"inputs": "tokens", "task": "segmentation"},
            "segmentation",
            3,
            "tokens",
            (12,),
        ),
    ],
)
def test_each_is_read_described_and_exported(
    kind, flags, task, outputs, inputs, shape, images, tmp_path
):
    prepared = prepare(arrays(kind, images), Flags(**flags))
    data = prepared.dataset
    assert (data.task.name, data.task.outputs, data.inputs, data.shape) == (
        task,
        outputs,
        inputs,
        shape,
    )
    assert data.array("y_train").shape == (60, *data.task.target_shape)
    assert data_page(data_facts(prepared)).sections[1].table.rows
    export_arrays(data, tmp_path / "out.npz")
    again = read(tmp_path / "out.npz")
    assert (again.sha256, again.task, again.inputs) == (data.sha256, data.task, data.inputs)


def test_token_ids_stay_as_they_are_and_are_questioned_otherwise(images):
    x = np.random.default_rng(0).integers(0, 5000, (60, 20))
    data = read((x, images[1]), inputs="tokens")
    assert data.array("x_train").dtype == np.int64 and np.array_equal(data.array("x_train"), x)
    assert data.vocabulary == x.max() + 1 and said(read((x, images[1])), "--inputs tokens")


def test_a_series_is_standardised_by_feature(images):
    x = np.random.default_rng(0).normal([0, 10, 500], [1, 2, 90], (60, 64, 3))
    scaled = read((x, images[1])).array("x_train")
    assert scaled.shape == x.shape and np.allclose(scaled.std((0, 1)), 1, atol=1e-3)


RANDOM = np.random.default_rng(0)


def labelled(y, images=False, **flags):
    return read((RANDOM.random((len(y), 4, 4, 3) if images else (len(y), 3)), y), **flags)


@pytest.mark.parametrize(
    ("y", "images", "task"),
    [
        (RANDOM.integers(25, 347, 442), False, "regression"),
        (RANDOM.integers(150, 650, 3000) * 100, False, "regression"),
        (RANDOM.integers(1, 9, 200) / 2, True, "regression"),
        (RANDOM.integers(3, 10, 500), False, "classification"),
        (RANDOM.integers(0, 100, 200), True, "classification"),
        (RANDOM.integers(1, 27, 900), False, "classification"),
        (np.resize([100, 250, 900], 60), False, "classification"),
        (RANDOM.integers(18, 60, 442), False, None),
        (RANDOM.poisson(6, 4000), False, None),
        (RANDOM.permutation(300), False, None),
        (np.resize(np.arange(2000, 2020), 400), False, None),
        (RANDOM.integers(100, 9000, 200), True, None),
        (np.resize(["1.1", "1.10", "1.2"], 30), False, None),
    ],
)
def test_numbers_settle_the_task_or_it_is_asked_for(y, images, task):
    if task:
        assert labelled(y, images).task.name == task
    else:
        with pytest.raises(BadInput, match=r"--task classification if.*--task regression if"):
            labelled(y, images)
    assert labelled(y, images, task="classification").task.outputs == len(set(y))
    data = labelled(y, images, task="regression")
    standardised = data.array("y_train")[:, 0]
    assert np.allclose(standardised * data.task.std + data.task.mean, y.astype(float), atol=0.01)


@pytest.mark.parametrize("pattern", ["{}.5M", "<{}", "{} kg|{} g", "remark {}"])
def test_text_that_is_no_likely_class_is_asked_about(pattern):
    forms = pattern.split("|") if "M" not in pattern else [pattern, "{}K"]
    y = np.array([forms[n % len(forms)].format(n) for n in range(60)])
    with pytest.raises(BadInput, match=r"nor likely classes.*--task classification"):
        labelled(y)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["01", "1", "2"], ("01", "1", "2")),
        (["1", "1.0", "+2"], ("1", "2")),
        (["Yes", "no", "NO", "yes", "no", "yes"], ("no", "yes")),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa")),
        ([str(10**17 + n) for n in range(3)], tuple(str(10**17 + n) for n in range(3))),
        ([0, 1, -100], ("0", "1")),
        ([-0.0, 0.0, 1.0], ("0", "1")),
        ([f"{n} star" for n in range(1, 6)], tuple(f"{n} star" for n in range(1, 6))),
    ],
)
def test_which_labels_are_one_class(y, classes):
    assert labelled(np.array(y * 4)).classes == classes


def test_one_split_may_be_one_hot(images):
    x, y = images
    for train, test in ((np.eye(10)[y], y), (y, np.eye(10)[y])):
        assert read(((x, train), (x, test))).sha256 == read(((x, y), (x, y))).sha256


@pytest.mark.parametrize(
    ("values", "classes", "ignores"),
    [
        ([0, 1, 255], ("0", "1"), True),
        ([0, 15, 255], ("0", "15"), True),
        ([0, 1, -100], ("0", "1"), True),
        ([0, 255, 255], ("0", "255"), False),
        ([0, 128, 255], ("0", "128", "255"), False),
    ],
)
def test_void_pixels_are_no_class(values, classes, ignores, images, tmp_path):
    x, masks = arrays("masks", images)
    prepared = prepare((x, np.array(values)[masks]), Flags())
    data = prepared.dataset
    assert (data.classes, data.task.ignores) == (classes, ignores)
    assert np.array_equal(data.array("y_train") == -100, (masks == 2) & ignores)
    assert sum(data_facts(prepared)["counts"]["train"]) == (data.array("y_train") >= 0).sum()
    export_arrays(data, tmp_path / "out.npz")
    assert read(tmp_path / "out.npz").sha256 == data.sha256


def test_masks_of_many_scattered_values_are_asked_about(images):
    x, masks = arrays("masks", images)
    levels = RANDOM.choice(np.arange(0, 250, 4), masks.shape)
    with pytest.raises(BadInput, match=r"masks of 63 values.*--task segmentation"):
        read((x, levels))
    assert read((x, levels), task="segmentation").task.outputs == 63


@pytest.mark.parametrize(
    ("shape", "flags", "wanted"),
    [
        ((13, 32, 64), {}, (32, 64, 13)),
        ((32, 64, 13), {}, (32, 64, 13)),
        ((40, 9, 9), {}, (9, 9, 40)),
        ((9, 9, 40), {}, (9, 9, 40)),
        ((13, 16, 20), {"channels": 13}, (16, 20, 13)),
        ((13, 16, 20), {"channels": 20}, (13, 16, 20)),
        ((13, 16, 20), {}, None),
    ],
)
def test_the_axis_of_many_channels(shape, flags, wanted):
    source = RANDOM.random((4, *shape)), [0, 1, 0, 1]
    if wanted:
        assert read(source, **flags).shape == wanted
    else:
        with pytest.raises(BadInput, match="--channels 13 or --channels 20"):
            read(source)


def test_resized_masks_hold_no_new_classes_and_colours_are_classes(images):
    x, masks = arrays("masks", images)
    palette = np.array([[0, 0, 0], [0, 200, 0], [255, 0, 9]], np.uint8)
    assert np.array_equal(read((x, palette[masks])).array("y_train"), masks)
    assert read((x, masks * 127), image_size=30).classes == ("0", "127", "254")


def test_tags_become_columns(images):
    tags = np.array(["cat|dog", "dog", "bird|cat"] * 20)
    data = read((images[0], tags), task="multilabel")
    assert data.classes == ("bird", "cat", "dog")
    assert data.array("y_train")[:3].tolist() == [[0, 1, 1], [0, 0, 1], [1, 1, 0]]
    with pytest.raises(BadInput, match="--task multilabel if they are tags"):
        read((images[0], tags))


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("tokens", {"task": "binary"}, "10 classes, and binary needs two"),
        ("binary", {"task": "segmentation"}, "needs a mask"),
        ("masks", {"task": "classification"}, "--task segmentation"),
        ("two targets", {"task": "multilabel"}, "below 0 or above 1"),
        ("depths", {"task": "segmentation"}, "fractions"),
        ("series", {"inputs": "tokens"}, "cannot be tokens"),
        ("masks", {"inputs": "sequence"}, "cannot be sequences"),
        ("series", {"image_size": 8}, "not images"),
        ("series", {"drop": "1"}, "--drop is for a table"),
    ],
)
def test_what_cannot_be_is_refused(kind, flags, message, images):
    with pytest.raises(BadInput, match=message):
        read(arrays(kind, images), **flags)


@pytest.mark.parametrize("task", ["binary", "multilabel", "regression", "segmentation"])
def test_synthetic_data_follows_the_task(task):
    data = read("synthetic:8x6x3:2", task=task, samples=20)
    assert data.task.name == task and data.task.places == (8, 6) * (task == "segmentation")


def test_listed_tags_may_hold_spaces_and_commas(tmp_path):
    tags = [["hot dog"], ["salt, coarse"], ["hot dog"], []]
    pd.DataFrame({"a": [1.0, 2, 3, 4], "labels": tags}).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet").classes == ("hot dog", "salt, coarse")


def test_a_label_that_is_cut_off_is_questioned(tmp_path):
    (tmp_path / "t.csv").write_text("a,label\n1.5,pear\n2.5,apple\n4.5,pear\n3.5,app")
    assert said(read(tmp_path / "t.csv"), "'app', which is the start of 'apple'")
