import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from suite import BadInput
from tests.data.files import expected, png, read, rows, write_pictures

GREY = np.arange(12, dtype=np.uint8).reshape(3, 4) * 20


def pair(folder, first, second=None, suffix="png", **options):
    """Two classes with one picture each. Returns the first picture's path."""
    for name, picture in (("a", first), ("b", second or first)):
        (folder / name).mkdir()
        if isinstance(picture, bytes):
            (folder / name / f"0.{suffix}").write_bytes(picture)
        else:
            picture.save(folder / name / f"0.{suffix}", **options)
    return folder / "a" / f"0.{suffix}"


def test_clutter_is_ignored_and_other_files_are_reported(images, tmp_path):
    folder = write_pictures(tmp_path / "zip" / "train", *images)
    write_pictures(folder / ".ipynb_checkpoints", *images)
    write_pictures(tmp_path / "__MACOSX", *images)
    for name in (".DS_Store", "3/._0.png", "3/Thumbs.db", "3/notes.txt"):
        (folder / name).write_text("not an image")
    data = read(tmp_path)
    assert rows(data) == expected(*images)
    assert "Skipped, as no image with a label: 3/notes.txt." in data.notices


def test_splits_and_class_order(images, tmp_path):
    x = images[0]
    write_pictures(tmp_path / "train", x[:3], ["10", "9", "2"])
    write_pictures(tmp_path / "val", x[:2], ["10", "9"])
    (tmp_path / "test").mkdir()
    Image.fromarray(x[0]).save(tmp_path / "test" / "unlabelled.png")
    data = read(tmp_path)
    assert data.classes == ("2", "9", "10") and data.array("y_test").tolist() == [2, 1]
    write_pictures(tmp_path / "test", x[:1], ["9"])
    assert read(tmp_path).array("y_test").tolist() == [1]
    write_pictures(tmp_path / "train", x[:2], ["b", "C"])
    assert read(tmp_path).classes == ("10", "2", "9", "C", "b")


def test_a_class_may_be_called_train(images, tmp_path):
    assert read(write_pictures(tmp_path, images[0][:2], ["train", "bus"])).classes == (
        "bus",
        "train",
    )


def test_a_subset_is_seeded_and_spans_the_classes(images, tmp_path):
    write_pictures(tmp_path, *images)
    first, other = read(tmp_path, samples=12), read(tmp_path, samples=12, seed=1)
    assert first.samples == 12 and len(set(first.array("y_train"))) > 4
    assert first.sha256 != other.sha256


@pytest.mark.parametrize(
    ("modes", "flags", "channels", "alpha"),
    [
        (("L", "L"), {}, 1, False),
        (("L", "RGB"), {}, 3, False),
        (("P", "P"), {}, 3, False),
        (("LA", "L"), {}, 1, True),
        (("RGBA", "RGB"), {"channels": 1}, 1, True),
        (("L", "L"), {"channels": 3}, 3, False),
    ],
)
def test_channels(modes, flags, channels, alpha, tmp_path):
    pair(tmp_path, *(Image.fromarray(GREY).convert(mode) for mode in modes))
    data = read(tmp_path, **flags)
    assert data.shape == (3, 4, channels) and (data.array("raw_train") == GREY[..., None]).all()
    assert ("alpha" in " ".join(data.notices)) == alpha


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_exif_rotation(suffix, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    pair(tmp_path, Image.fromarray(GREY), suffix=suffix, exif=exif)
    assert np.array_equal(read(tmp_path).array("raw_train")[0, ..., 0], np.rot90(GREY, -1))


@pytest.mark.parametrize(("channels", "colour"), [(1, 0), (3, 2)])
def test_16_bits_are_kept(channels, colour, tmp_path):
    deep = np.random.default_rng(0).integers(0, 65536, (3, 4, channels)).astype(">u2")
    pair(tmp_path, png(4, 3, 16, colour, [line.tobytes() for line in deep]), Image.fromarray(GREY))
    data = read(tmp_path, normalize="unit")
    assert np.array_equal(data.array("raw_train")[0], deep)
    np.testing.assert_allclose(data.array("x_train")[0], deep / 65535, atol=1e-7)
    np.testing.assert_allclose(data.array("x_train")[1, ..., 0], GREY / 255, atol=1e-7)


def tiff(values, order, deflate=False, planes=False, meaning=2):
    """Pillow cannot write 16-bit colour."""
    body = values.astype(f"{order}u2").tobytes()
    body = zlib.compress(body) if deflate else body
    height, width, channels = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: meaning, 273: 8}
    tags |= {277: channels, 279: len(body), 284: 1 + planes}
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    fields = [struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items()]
    return start + body + struct.pack(f"{order}H", len(tags)) + b"".join(fields) + bytes(4)


DEEP = np.random.default_rng(0).integers(0, 65536, (3, 4, 3)).astype(">u2")


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        (tiff(DEEP, "<"), DEEP),
        (tiff(DEEP, ">"), DEEP),
        (tiff(DEEP, "<", deflate=True), DEEP),
        (tiff(DEEP, ">", deflate=True), DEEP),
        (b"P6 4 3 65535\n" + DEEP.tobytes(), DEEP),
        (b"P3 4 3 65535\n" + " ".join(map(str, DEEP.flat)).encode(), DEEP),
        (b"P6 1 1 1023\n\0\0\0\1\3\xff", [[[0, 64, 65535]]]),
        (png(4, 3, 16, 4, [line.tobytes() for line in DEEP[..., :2]]), DEEP[..., :1]),
        (tiff(DEEP[..., :1], "<", meaning=0), 65535 - DEEP[..., :1]),
    ],
    ids=range(9),
)
def test_16_bits_are_kept_in_every_format(content, wanted, tmp_path):
    pair(tmp_path, content, suffix="image")
    assert np.array_equal(read(tmp_path).array("raw_train")[0], wanted)


def test_16_bits_that_cannot_be_kept_are_refused(tmp_path):
    pair(tmp_path, tiff(DEEP, "<", planes=True), suffix="tif")
    with pytest.raises(BadInput, match="separate planes"):
        read(tmp_path)


def test_further_pages_get_a_notice(tmp_path):
    page = Image.fromarray(GREY)
    pair(tmp_path, page, suffix="tif", save_all=True, append_images=[page])
    assert "Only the first frame or page" in read(tmp_path).notices[0]


def test_differing_sizes_need_a_flag(tmp_path):
    pair(tmp_path, Image.fromarray(GREY), Image.fromarray(GREY.T))
    with pytest.raises(BadInput, match=r"0\.png is 3x4.*--image-size"):
        read(tmp_path)
    wanted = Image.fromarray(GREY).resize((8, 8), Image.Resampling.BILINEAR)
    assert np.array_equal(read(tmp_path, image_size=8).array("raw_train")[0, ..., 0], wanted)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (png(4, 3, 8, 0, [b"abcd"] * 3)[:45], "damaged"),
        (b"<html>", "not an image"),
        (png(11_000, 10_000, 8, 0, []), "megapixels"),
        (png(90_000, 90_000, 8, 0, []), "megapixels"),
    ],
)
def test_a_bad_picture_is_named(content, message, tmp_path):
    pair(tmp_path, content, Image.fromarray(GREY))
    with pytest.raises(BadInput, match=rf"a.0\.png.*{message}"):
        read(tmp_path)


def test_an_empty_folder_and_a_single_class(images, tmp_path):
    with pytest.raises(BadInput, match="holds no images"):
        read(tmp_path)
    with pytest.raises(BadInput, match="single class"):
        read(write_pictures(tmp_path, images[0][:3], ["cat"] * 3))


def test_a_rotation_that_follows_the_pixels_of_a_png(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    body, whole = b"eXIf" + exif.tobytes()[6:], png(4, 3, 8, 0, [line.tobytes() for line in GREY])
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    pair(tmp_path, whole[:-12] + chunk + whole[-12:])
    assert np.array_equal(read(tmp_path).array("raw_train")[0, ..., 0], np.rot90(GREY, -1))
