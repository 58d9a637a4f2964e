"""Folders of images with folders of masks."""

import numpy as np
import pytest
from PIL import Image

from suite import BadInput
from tests.data.files import read, said, write_files

#: Mask n has n rows of ones.
MASKS = {n: np.repeat(np.arange(6) < n, 6).reshape(6, 6).astype(np.uint8) for n in range(1, 5)}


def pairs(image, mask, numbers=MASKS, change=lambda values: values):
    return {image.format(n): n for n in numbers} | {
        mask.format(n): change(MASKS[n]) for n in numbers
    }


def paired(data, split="train"):
    """The samples, if each has its own mask."""
    x, y = data.array(f"raw_{split}"), data.array(f"y_{split}")
    assert data.task.name == "segmentation"
    assert all(np.array_equal(mask, MASKS[i.flat[0]]) for i, mask in zip(x, y, strict=True))
    return x[:, 0, 0, 0].tolist()


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.bmp", "masks/{}.png"),
        ("train/a_{}.png", "train_masks/a_{}_mask.png"),
        ("JPEGImages/{}.png", "SegmentationClass/{}.png"),
        ("images/Bengal_{}.png", "annotations/trimaps/Bengal_{}.png"),
        ("CXR/{}.png", "lung_masks/{}.png"),
        ("train/{}.png", "train_labels/{}_L.png"),
        ("{}_sat.png", "{}_mask.png"),
        ("images/img{}.png", "labels/mask{}.png"),
        ("case{}/images/0.png", "case{}/masks/0.png"),
    ],
)
def test_images_are_paired_with_masks(image, mask, tmp_path):
    assert paired(read(write_files(tmp_path, pairs(image, mask)))) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("image", "mask"),
    [("SPLIT/images", "SPLIT/masks"), ("img/SPLIT", "ann/SPLIT"), ("SPLIT", "SPLITannot")],
)
def test_splits(image, mask, tmp_path):
    for split, numbers in (("train", (1, 2, 3)), ("val", (1, 4))):
        folders = (f"{name.replace('SPLIT', split)}/{{}}.png" for name in (image, mask))
        write_files(tmp_path, pairs(*folders, numbers))
    data = read(write_files(tmp_path, {f"{image.replace('SPLIT', 'train')}/9.png": 9}))
    assert (paired(data), paired(data, "test")) == ([1, 2, 3], [1, 4])
    assert "no image with a mask" in said(data) and "9.png" in said(data)


def test_values_are_as_stored(tmp_path):
    def classes(change):
        data = read(write_files(tmp_path, pairs("images/{}.png", "masks/{}.png", change=change)))
        assert paired(data) == [1, 2, 3, 4]
        return data.classes

    assert classes(lambda mask: mask.astype(np.uint16) * 300) == ("0", "300")
    assert classes(lambda mask: np.dstack([mask * 7] * 3)) == ("0", "7")
    assert classes(lambda mask: np.dstack([mask * 0, mask, mask * 2])) == ("0", "258")
    for n, mask in MASKS.items():
        picture = Image.fromarray(mask * 2)
        picture.putpalette([9, 9, 9, 0, 0, 0, 128, 0, 0])
        picture.save(tmp_path / f"masks/{n}.png")
    assert read(tmp_path).classes == ("0", "2")


def test_resizing_makes_no_new_values(tmp_path):
    files = pairs("images/{}.png", "masks/{}.png", change=lambda mask: mask.repeat(2, 0) * 200)
    with pytest.raises(BadInput, match=r"is 12x6 and its image is 6x6.*--image-size"):
        read(write_files(tmp_path, files))
    data = read(tmp_path, image_size=3)
    assert data.classes == ("0", "200") and data.array("y_train")[1, :, 0].tolist() == [1, 0, 0]


def test_class_folders_come_before_masks(tmp_path):
    for name, numbers in (("a", (1, 2)), ("b", (3, 4))):
        write_files(tmp_path, pairs(f"{name}/{{}}.png", f"{name}/{{}}_mask.png", numbers))
    data = read(tmp_path)
    assert (data.samples, data.classes) == (4, ("a", "b")) and "--task segmentation" in said(data)
    assert paired(read(tmp_path, task="segmentation")) == [1, 2, 3, 4]


def test_photos_in_a_folder_called_masks_are_a_class(tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    data = read(write_files(tmp_path, {"masks/1.png": photo, "bare/1.png": photo}))
    assert data.classes == ("bare", "masks")


def test_masks_that_pair_with_nothing_are_no_class(tmp_path):
    write_files(tmp_path, pairs("images/a{}.png", "masks/b{}.png"))
    with pytest.raises(BadInput, match="do not pair up"):
        read(tmp_path)
    with pytest.raises(BadInput, match="no masks that pair up"):
        read(tmp_path, task="segmentation")


def with_palette(values, colours):
    picture = Image.fromarray(values)
    picture.putpalette(np.ravel(colours).tolist())
    return picture


GREYS, COLOURS = [[0] * 3, [128] * 3], [[0, 0, 0], [128, 0, 0]]


@pytest.mark.parametrize(
    ("forms", "classes"),
    [
        ((lambda m: with_palette(m, GREYS), lambda m: Image.fromarray(m * 128)), ("0", "128")),
        ((lambda m: with_palette(m, COLOURS), Image.fromarray), ("0", "1")),
        (
            (lambda m: with_palette(m, GREYS), lambda m: with_palette(1 - m, GREYS[::-1])),
            ("0", "128"),
        ),
        (
            (lambda m: with_palette(m, COLOURS), lambda m: with_palette(m, COLOURS).convert("RGB")),
            ("0", "8388608"),
        ),
    ],
)
def test_masks_of_mixed_kinds_have_the_classes_of_one_kind(forms, classes, tmp_path):
    write_files(tmp_path, pairs("images/{}.png", "masks/{}.png"))
    for n, mask in MASKS.items():
        forms[n % 2](mask).save(tmp_path / f"masks/{n}.png")
    assert paired(data := read(tmp_path)) == [1, 2, 3, 4] and data.classes == classes
