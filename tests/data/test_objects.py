"""Data that is handed over in Python."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from suite import BadInput
from tests.data.files import read

PICTURES = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), np.uint8)
MASKS = PICTURES[..., 0] % 3


@pytest.mark.parametrize("masks", [MASKS, MASKS[:, None], list(map(Image.fromarray, MASKS))])
def test_a_datasets_masks_follow_its_images(masks):
    pairs = list(zip(map(Image.fromarray, PICTURES), masks, strict=True))
    assert np.array_equal(read(pairs).array("y_train"), MASKS)
    assert np.array_equal(read(pairs, image_size=2).array("y_train"), MASKS[:, 1::3, 2::4])


def test_masks_and_vectors_beside_arrays():
    assert np.array_equal(read((PICTURES, MASKS)).array("y_train"), MASKS)
    vectors = np.arange(8).reshape(4, 2) / 3
    for source in ((PICTURES, vectors), list(zip(PICTURES, vectors, strict=True))):
        assert np.array_equal(read(source).array("targets_train"), vectors)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ((PICTURES[0, :3], 1), "Item 3.*sample of.*alike"),
        ((PICTURES[0], [1, 2]), "Item 3.*target of.*alike"),
        ((PICTURES[0], {"boxes": []}), "dict as a target"),
        ((PICTURES[0], [[1], [1, 2]]), "differing lengths"),
        (PICTURES[0], "Item 3.*no pair"),
    ],
)
def test_an_unusable_item_is_named(last, message):
    with pytest.raises(BadInput, match=message):
        read([*zip(PICTURES, [0, 1, 0], strict=False), last])


def test_a_frame_beside_its_labels_is_encoded_and_filled():
    x, y = pd.DataFrame({"a": [1, None, 5, 3], "site": list("pqpq")}), pd.Series([0, 1, 1, 0])
    data = read(((x, y), (x[1:3], y[1:3])))
    assert data.array("raw_test").tolist() == [[3, 0, 1], [5, 1, 0]]
    assert read((x.assign(a=2, site=y), y), drop="a").shape == (1,)


def test_the_label_chooses_among_a_mappings_arrays():
    arrays = {"x": PICTURES, "y": [0, 1, 0, 1], "kind": list("pqrp")}
    assert read(arrays, label="kind").classes == ("p", "q", "r")


def test_samples_must_be_numbers():
    with pytest.raises(BadInput, match="sample that is not numbers"):
        read([("good", 1), ("poor", 0), ("fine", 1)])
