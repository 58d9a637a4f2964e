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
from tests.tasks.data import arrays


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


def test_a_quantity_is_never_taken_as_classes_in_silence(images):
    random = np.random.default_rng(0)
    table, progression = random.random((442, 10)), random.integers(25, 347, 442)
    data = read((table, progression))
    assert data.task.name == "regression" and said(data, "--task classification")
    assert np.allclose(data.array("y_train")[:, 0] * data.task.std + data.task.mean, progression)
    ages = read((table, random.integers(18, 60, 442)))
    assert ages.task.name == "classification" and said(ages, "--task regression")
    assert read((table, progression), task="classification").task.outputs > 200
    assert not said(read(images), "--task")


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
    assert said(read((images[0], tags)), "--task multilabel")


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("tokens", {"task": "binary"}, "10 classes, and binary needs two"),
        ("binary", {"task": "segmentation"}, "needs a mask"),
        ("masks", {"task": "classification"}, "--task segmentation"),
        ("two targets", {"task": "multilabel"}, "other than 0 and 1"),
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
