"""IDX, npz, CIFAR and Python objects, and what is prepared from them."""

import gzip
import io
import pickle
import struct
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import datasets, transforms

from suite import BadInput
from tests.data.files import expected, idx, pixel_frame, read, rows, write_idx, write_pictures
from tests.running import epochbench


def test_the_sample_is_real_fashion_mnist(sample):
    assert (sample.samples, sample.test_samples, sample.shape) == (4096, 1024, (28, 28, 1))
    assert sample.array("y_train")[15] == 9 and sample.classes[9] == "Ankle boot"
    assert sample.array("raw_train").mean() / 255 == pytest.approx(0.286, abs=0.002)


def test_every_format_exports_the_same_rows(images, tmp_path):
    x, y = images
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y)
    pixel_frame(x, y).to_csv(tmp_path / "a.csv", index=False)
    pixel_frame(x, y).to_parquet(tmp_path / "a.parquet")
    write_idx(tmp_path / "idx", x, y), write_pictures(tmp_path / "png", x, y)
    before = sorted(tmp_path.rglob("*"))
    for name in ("a.npz", "a.csv", "a.parquet", "idx", "png"):
        assert rows(read(tmp_path / name)) == expected(x, y)
    assert sorted(tmp_path.rglob("*")) == before
    out, plot = tmp_path / "out.npz", tmp_path / "grid.png"
    done = epochbench("data", tmp_path / "a.csv", "--export", out, "--plot", plot)
    assert "60 training and 0 test images of 28x28x1" in done.stdout
    with np.load(out, allow_pickle=False) as saved:
        assert sorted(saved) == ["classes", "inputs", "task", "x_train", "y_train"]
        assert np.array_equal(saved["x_train"], x[..., None]) and np.array_equal(
            saved["y_train"], y
        )
    assert read(out).sha256 == read(tmp_path / "idx").sha256 and Image.open(plot).width > 1000
    assert "being read" in epochbench("data", out, "--export", out).stderr


@pytest.mark.parametrize("normalize", ["half", "unit", "dataset", "0.4,0.5,0.6/0.2,0.25,0.3"])
def test_scaling_is_bit_equal_to_torchvision(images, normalize):
    x = np.stack([images[0], images[0][::-1], 255 - images[0]], axis=3)
    data = read((x, images[1]), normalize=normalize)
    steps = transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize(data.scaling.mean, data.scaling.std)]
    )
    wanted = torch.stack([steps(Image.fromarray(image)) for image in x]).movedim(1, -1).numpy()
    assert np.array_equal(data.array("x_train"), wanted)
    if normalize == "dataset":
        assert wanted.astype(float).std((0, 1, 2)) == pytest.approx(1, abs=1e-5)


def test_red_green_blue_white():
    image = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]], np.uint8)
    channels = read((np.stack([image] * 2), [0, 1])).array("x_train")[0].transpose(2, 0, 1)
    assert channels.tolist() == [[[1, -1], [-1, 1]], [[-1, 1], [-1, 1]], [[-1, -1], [1, 1]]]


def test_idx_as_browsers_and_archivers_leave_it(images, tmp_path):
    x, y = images
    write_idx(tmp_path / "unpacked but named gz", x, y, suffix=".gz")
    write_idx(tmp_path / "packed twice", x, y, pack=lambda b: gzip.compress(gzip.compress(b)))
    write_idx(write_idx(tmp_path / "both", x, y), x, y, pack=gzip.compress, suffix=".gz")
    write_idx(tmp_path / "root" / "MNIST" / "raw", x, y)
    for folder, names in {
        "renamed": ("train-images.idx3-ubyte", "train-labels.idx1-ubyte"),
        "nameless": ("a", "b"),
        "nested": ("train-images-idx3-ubyte/i", "train-labels-idx1-ubyte/l"),
    }.items():
        for name, array in zip(names, images, strict=True):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_bytes(idx(array))
    for folder in tmp_path.iterdir():
        assert rows(read(folder)) == expected(x, y), folder.name


def test_emnist_starts_at_1_and_shares_its_folder(images, tmp_path):
    x, y = images
    write_idx(tmp_path, x, y + 1, "emnist-letters-train")
    write_idx(tmp_path, x[::-1], y, "emnist-digits-train")
    with pytest.raises(BadInput, match="several datasets"):
        read(tmp_path)
    data = read(tmp_path / "emnist-letters-train-images-idx3-ubyte")
    assert data.classes == tuple(map(str, range(1, 11)))
    assert np.array_equal(data.array("y_train"), y)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda whole: whole[:-1], "cut off"),
        (lambda whole: whole[:6], "cut off"),
        (lambda whole: b"", "cut off"),
        (lambda whole: gzip.compress(whole)[:-4], "cut off"),
        (lambda whole: b"<!DOCTYPE html><title>404</title>", "web page"),
        (lambda whole: gzip.compress(whole[:4] + b"\xff" * 4 + whole[8:]), "promises"),
        (lambda whole: whole[:8] + struct.pack(">II", 20_000, 20_000), "megapixels"),
        (lambda whole: whole[:4] + struct.pack(">I", 59) + whole[8:], "59 samples and 60 labels"),
    ],
)
def test_a_damaged_idx_file_is_named(content, message, images, tmp_path):
    path = write_idx(tmp_path, *images) / "train-images-idx3-ubyte"
    path.write_bytes(content(path.read_bytes()))
    with pytest.raises(BadInput, match=f"train-images.*{message}"):
        read(tmp_path)


@given(st.integers(0, 400), st.binary(max_size=4), st.booleans())
def test_any_damage_to_an_archive_is_read_or_refused(tmp_path_factory, place, junk, cut):
    content = io.BytesIO()
    np.savez_compressed(content, x=np.eye(4), y=np.arange(4))
    whole, path = content.getvalue(), tmp_path_factory.mktemp("npz") / "a.npz"
    path.write_bytes(whole[:place] + junk + (b"" if cut else whole[place + len(junk) :]))
    try:
        assert read(path).samples == 4
    except BadInput as error:
        assert "a.npz" in str(error)


@pytest.mark.parametrize(
    "arrays",
    [
        lambda x, y: {"train_images": x, "train_labels": y[:, None]},
        lambda x, y: {"X_train": x[:, None], "Y_train": np.eye(10)[y]},
        lambda x, y: {"x_train": np.asfortranarray(x).astype(">i8"), "y_train": y.astype(float)},
        lambda x, y: {"x": x.reshape(-1, 784).astype("f4"), "y": y.astype(str)},
    ],
)
def test_npz_dialects(arrays, images, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays(*images))
    assert rows(read(tmp_path / "a.npz")) == expected(*images)


def test_floats_and_16_bits_scale_like_bytes(images):
    x, y = images
    wanted = read(images).array("x_train")
    for values in (x / 255, x.astype(np.uint16) * 257):
        np.testing.assert_allclose(read((values, y)).array("x_train"), wanted, atol=1e-6)
    assert "standardised" in read((x - 100.0, y)).notices[-1]


def test_splits(images):
    x, y = images
    both = {"x_train": x, "y_train": y, "x_val": x[:5], "y_val": y[:5]}
    assert read(both).test_samples == 5
    data = read(both | {"x_test": x[:3], "y_test": np.array([9, 77, 3])})
    assert data.array("y_test").tolist() == [9, 3]
    assert data.notices[0] == "Left out: x_val, y_val." and "1 test samples" in data.notices[1]
    assert "no accuracy" in read(images).notices[0]


def test_a_test_split_from_another_dataset_is_noticed(sample):
    x, y = sample.array("raw_train")[:200], sample.array("y_train")[:200]
    assert "one dataset" in read(((x, y), (x // 3, y))).notices[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (np.where(x > 250, np.nan, x), y), "NaN"),
        (lambda x, y: (x, y * 0), "single class"),
        (lambda x, y: (x, np.full((60, 3), 2)), "leave the task open"),
        (lambda x, y: (x[..., None, None], y), "shape"),
    ],
)
def test_unusable_arrays(change, message, images):
    with pytest.raises(BadInput, match=message):
        read(change(*images))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(images, tmp_path):
    trap = Trap(tmp_path / "ran")
    np.savez(tmp_path / "a.npz", x_train=images[0], y_train=np.array([trap] * 60))
    with pytest.raises(BadInput, match="pickled"):
        read(tmp_path / "a.npz")
    pixels = np.random.default_rng(0).integers(0, 256, (4, 3072), np.uint8)
    folder = tmp_path / "root" / "cifar-10-batches-py"
    folder.mkdir(parents=True)
    batch = {b"batch_label": trap, b"labels": [3, 0, 9, 3], b"data": pixels, b"filenames": [b"a"]}
    for name, protocol in (("data_batch_1", 2), ("test_batch", 4)):
        (folder / name).write_bytes(pickle.dumps(batch, protocol))
    data = read(tmp_path / "root")
    assert np.array_equal(data.array("raw_test").transpose(0, 3, 1, 2).reshape(4, -1), pixels)
    assert [data.classes[label] for label in data.array("y_train")[:2]] == ["cat", "airplane"]
    assert not trap.path.exists()


def test_an_npz_header_that_promises_too_much(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for key in ("x", "y"):
            with archive.open(f"{key}.npy", "w") as member:
                header = {"descr": "|u1", "fortran_order": False, "shape": (10**12, 28, 28)}
                np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(BadInput, match="promises"):
        read(tmp_path / "a.npz")


def test_python_objects(images, tmp_path):
    x, y = images
    write_idx(write_idx(tmp_path / "MNIST" / "raw", x, y), x, y, "t10k")
    tensors = torch.tensor(x)[:, None], torch.tensor(y)
    for source in (
        pixel_frame(x, y),
        tensors,
        torch.utils.data.TensorDataset(*tensors),
        datasets.MNIST(tmp_path),
        datasets.MNIST(tmp_path, transform=transforms.ToTensor()),
    ):
        assert read(source).sha256 == read(images).sha256
    assert read((pixel_frame(x, y), pixel_frame(x[:7], y[:7]))).test_samples == 7
    with pytest.raises(BadInput, match=r"\(x, y\)"):
        read(x)


@pytest.mark.parametrize("shape", [(6, 5, 5, 3), (6, 5)])
def test_values_can_stay_as_they_are_stored(shape):
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    data = read((x, np.arange(6) % 2), normalize="none")
    np.testing.assert_allclose(data.array("x_train"), x, rtol=1e-6)
