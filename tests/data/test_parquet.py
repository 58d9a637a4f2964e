import io
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from suite import BadInput
from tests.data.files import read

PICTURES = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), np.uint8)
MASKS = PICTURES[..., 0] % 3
LABELS = [0, 1, 1, 0]


def embedded(pictures, mode=None):
    cells = []
    for values in pictures:
        picture, content = Image.fromarray(values), io.BytesIO()
        if mode == "P":
            picture.putpalette([9, 9, 200, 0, 90, 0, 70, 0, 0])
        picture.save(content, "PNG")
        cells.append({"bytes": content.getvalue(), "path": None})
    return cells


def class_label(*names):
    return {"_type": "ClassLabel", "names": names}


@pytest.fixture
def write(tmp_path):
    def writer(columns, name="train", features=None):
        noted = {"huggingface": json.dumps({"info": {"features": features}})}
        path = tmp_path / f"{name}-00000-of-00001.parquet"
        pq.write_table(pa.table(columns, metadata=noted), path, row_group_size=3)
        return path

    return writer


def test_embedded_images_with_named_classes(write, tmp_path):
    names = {"label": class_label("pear", "apple", "fig")}
    write({"image": embedded(PICTURES), "by": list("abcd"), "label": LABELS}, "train", names)
    write({"image": embedded(PICTURES[:2]), "label": [-1, 2]}, "test", names)
    data = read(tmp_path)
    assert np.array_equal(data.array("raw_train"), PICTURES)
    assert np.array_equal(data.array("raw_test"), PICTURES[1:2])
    assert data.classes == ("pear", "apple", "fig") and data.array("y_test").tolist() == [2]
    assert "Left out: 'by'" in " ".join(data.notices)


def test_images_of_several_sizes_and_channels(write):
    cells = embedded([*PICTURES[:3], PICTURES[3, :4, :, 0]])
    path = write({"img": [cell["bytes"] for cell in cells], "label": LABELS})
    with pytest.raises(BadInput, match=r"row 4, column 'img' is 4x8\. Add --image-size"):
        read(path)
    assert read(path, image_size=5).shape == (5, 5, 3)


def test_further_frames_are_left_out_with_a_notice(write):
    first, *others = map(Image.fromarray, PICTURES)
    first.save(film := io.BytesIO(), "GIF", save_all=True, append_images=others)
    data = read(write({"image": [film.getvalue()] * 4, "label": LABELS}))
    assert "first frame or page is read of images such as train" in " ".join(data.notices)


def test_every_unusable_image_is_named(write):
    cells = embedded(PICTURES)
    cells[1], cells[3] = {"bytes": None, "path": "1.png"}, {"bytes": b"text", "path": None}
    with pytest.raises(BadInput, match=r"(?s)row 2.*only a path.*row 4.*not an image"):
        read(write({"image": cells, "label": LABELS}))
    cells = embedded(PICTURES)
    cells[2]["bytes"] = cells[2]["bytes"][:90]
    with pytest.raises(BadInput, match="row 3, column 'image' is damaged"):
        read(write({"image": cells, "label": LABELS}))


@pytest.mark.parametrize(
    "masks",
    [
        embedded(MASKS),
        embedded(MASKS, "P"),
        embedded(np.stack([MASKS] * 3, axis=3)),
        embedded(np.stack([MASKS * 90, MASKS * 0, MASKS * 0], axis=3)),
    ],
    ids=["grey", "palette", "grey as colour", "colour"],
)
def test_masks(masks, write):
    path = write({"image": embedded(PICTURES), "mask": masks})
    data = read(path)
    assert data.task.name == "segmentation" and np.array_equal(data.array("y_train"), MASKS)
    smaller = read(path, image_size=2).array("y_train")
    assert np.array_equal(smaller, MASKS[:, 1::3, 2::4])


def test_targets_for_each_pixel_as_lists(write):
    for targets, task in ((MASKS, "segmentation"), (MASKS / 7, "regression")):
        data = read(write({"image": embedded(PICTURES), "label": targets.tolist()}))
        assert (data.task.name, data.task.places) == (task, (6, 8))


def test_token_ids_are_padded(write, tmp_path):
    ids = [[5, 9], [7], [3, 3, 8], [4]]
    write({"attention_mask": [[1] * len(row) for row in ids], "input_ids": ids, "label": LABELS})
    write({"input_ids": [[1, 2, 3, 4]], "label": [1]}, "test")
    data = read(tmp_path)
    assert data.inputs == "tokens" and "padded with 0 to 4 tokens" in " ".join(data.notices)
    assert data.array("x_train").tolist() == [row + [0] * (4 - len(row)) for row in ids]


def test_lists_of_one_length_are_features_or_series(write):
    vectors = np.arange(8).reshape(4, 2) / 4
    data = read(write({"v": vectors.tolist(), "a": [9, 7, 8, 9], "label": LABELS}))
    assert data.array("raw_train")[1].tolist() == [0.5, 0.75, 7]
    series = np.arange(120).reshape(4, 10, 3) / 7
    data = read(write({"v": series.tolist(), "label": LABELS}))
    assert data.inputs == "sequence" and np.array_equal(data.array("raw_train"), series)
    frame = pd.DataFrame({"v": list(series), "label": LABELS})
    assert read(frame).sha256 == data.sha256


@pytest.mark.parametrize(
    ("tags", "features"),
    [
        ([["sky", "open sea"], [], ["sky"], ["open sea"]], None),
        ([[1, 0], [], [1], [0]], {"label": {"feature": class_label("open sea", "sky")}}),
    ],
)
def test_lists_of_tags(tags, features, write):
    data = read(write({"a": [1.5, 4, 2, 3], "label": tags}, features=features))
    assert data.classes == ("open sea", "sky") and "taken as tags" in " ".join(data.notices)
    assert data.array("y_train").tolist() == [[1, 1], [0, 0], [0, 1], [1, 0]]


def test_a_list_of_labels_may_be_a_vector_or_a_class_for_each_step(write):
    data = read(write({"a": [1, 4], "label": [[0.5, 2], [1.5, 3]]}))
    assert data.array("targets_train").tolist() == [[0.5, 2], [1.5, 3]]
    names = {"label": [class_label("noun", "verb")]}
    path = write({"input_ids": [[4, 5], [6, 4]], "label": [[0, 1], [1, 0]]}, features=names)
    data = read(path, task="segmentation")
    assert data.classes == ("noun", "verb") and data.array("y_train").tolist() == [[0, 1], [1, 0]]


def test_stored_types(write):
    columns = {
        "truth": [True, None, False, False],
        "money": [Decimal("1.200"), Decimal(950), None, Decimal("0.8")],
        "kind": pa.array(["p", "q", "p", None]).dictionary_encode(),
        "day": pd.date_range("2020-01-01", periods=4),
        "nested": [{"x": 1}] * 4,
        "label": [True, False, True, False],
    }
    data = read(write(columns))
    assert data.array("raw_train")[1] == pytest.approx([1 / 3, 950, 0, 1])
    assert data.classes == ("False", "True")
    assert all(name in " ".join(data.notices) for name in ("'day'", "'nested'"))


def test_a_named_index_is_no_feature(tmp_path):
    index = pd.Index([31, 17, 25, 12], name="patient")
    frame = pd.DataFrame({"a": [0.5, 1, 2, 4], "label": LABELS}, index)
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.parquet"):
        data = read(source)
        assert data.shape == (1,) and "index or id: 'patient'" in data.notices[0]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no rows"),
        ({"a": pa.array([], pa.int8()), "label": pa.array([], pa.int8())}, "no rows"),
        ({"v": [[0.5], [1.5, 2]], "label": [0, 1]}, "row 2.*one length, or --drop"),
        ({"v": [[-1], [1, 2]], "label": [0, 1]}, "row 2.*Only token ids are padded"),
        ({"a": [1, 5], "label": pa.array([[], []], pa.list_(pa.int8()))}, "no labels"),
        ({"v": [[0.5], [None]], "label": [0, 1]}, "row 2.*missing"),
        ({"a": [1, 5], "label": [[0.5], [1.5, 2]]}, "row 2.*one length, or choose another"),
        ({"a": [1, 5], "label": [{"x": 1}, {"x": 2}]}, "labels that are structures"),
        ([pa.array([1, 2])] * 2, "several columns called 'a'"),
    ],
)
def test_refusals(columns, message, tmp_path):
    names = ["a", "a"] if isinstance(columns, list) else None
    pq.write_table(pa.table(columns, names), tmp_path / "t.parquet")
    with pytest.raises(BadInput, match=f"t.parquet.*{message}"):
        read(tmp_path / "t.parquet")


def test_splits_that_name_other_classes_are_refused(write, tmp_path):
    columns = {"a": [1, 5, 2, 7], "label": LABELS}
    write(columns, "train", {"label": class_label("pear", "fig")})
    write(columns, "test", {"label": class_label("fig", "pear")})
    with pytest.raises(BadInput, match="names other classes"):
        read(tmp_path)
