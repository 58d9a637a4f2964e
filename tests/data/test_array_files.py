"""Arrays in .npy, HDF5 and .mat files, shards of tables, and torchvision's further roots."""

import gzip
import lzma
import pickle
import struct
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from suite import BadInput
from suite.data.export import export_arrays
from tests.data.files import expected, idx, read, rows, said, write_files, write_idx

X = np.random.default_rng(0).integers(0, 256, (10, 5, 6, 3), np.uint8)
Y = np.arange(10) % 2


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w", **options) as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, compression="gzip")
    return path


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ("x_{}", "y_{}"),
        ("{}X", "{}Y"),
        ("pets-{}-imgs", "pets-{}-labels"),
        ("{}/data", "{}/target"),
    ],
)
def test_npy_pairs(x, y, tmp_path):
    for split, count in (("train", 10), ("test", 4), ("val", 2)):
        for name, array in ((x, X), (y, Y)):
            (path := tmp_path / f"{name.format(split)}.npy").parent.mkdir(exist_ok=True)
            np.save(path, array[:count])
    data = read(tmp_path)
    assert (rows(data), rows(data, "test")) == (expected(X, Y), expected(X[:4], Y[:4]))
    assert f"Left out: {x.format('val')}, {y.format('val')}." in data.notices
    if "/" not in x:
        assert read(tmp_path / f"{x.format('train')}.npy").sha256 == data.sha256


def test_npy_files_that_cannot_be_used(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with pytest.raises(BadInput, match=r"has the arrays x\. Name the samples"):
        read(tmp_path)
    np.save(tmp_path / "y.npy", Y.astype(object))
    with pytest.raises(BadInput, match=r"y\.npy holds pickled objects"):
        read(tmp_path)
    (tmp_path / "set.pkl").write_bytes(pickle.dumps((X, Y)))
    with pytest.raises(BadInput, match="is a pickle"):
        read(tmp_path / "set.pkl")


def test_one_long_label_does_not_widen_the_others(tmp_path):
    y = np.array(["a", "b" * 5000] + ["a"] * 9998, "S")
    np.savez(tmp_path / "a.npz", x=np.arange(10_000.0)[:, None], y=y)
    tracemalloc.start()
    data, peak = read(tmp_path / "a.npz"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(data.classes) == 2 and peak < y.nbytes / 2


def test_an_export_keeps_its_task_and_inputs(tmp_path):
    data = read((X.reshape(10, -1), Y * 3), task="regression", inputs="tokens")
    export_arrays(data, tmp_path / "out.npz")
    again = read(tmp_path / "out.npz")
    assert (again.task, again.inputs, again.sha256) == (data.task, "tokens", data.sha256)
    assert "Left out" not in said(again)


@pytest.mark.parametrize(
    ("arrays", "label"),
    [
        ({"train_set_x": X, "train_set_y": Y[None]}, None),
        ({"train/images": X, "train/labels": Y.astype(str).astype(object), "ids": Y}, None),
        ({"images": X, "ans": Y, "ra": Y * 0}, "ans"),
    ],
)
def test_hdf5(arrays, label, tmp_path):
    save_hdf5(tmp_path / "set.h5", arrays)
    assert rows(read(tmp_path / "set.h5", label=label)) == expected(X, Y)


def test_hdf5_with_a_file_for_each_array(tmp_path):
    for split, count in (("train", 10), ("valid", 4)):
        save_hdf5(tmp_path / f"patch_2_split_{split}_x.h5", {"x": X[:count]})
        save_hdf5(tmp_path / f"patch_2_split_{split}_y.h5", {"y": Y[:count, None, None, None]})
    data = read(tmp_path)
    assert (rows(data), data.test_samples) == (expected(X, Y), 4)


@pytest.mark.parametrize("kind", ["external link", "soft link", "storage", "virtual", "group"])
def test_hdf5_reads_no_other_file(kind, tmp_path):
    other = str(save_hdf5(tmp_path / "other.h5", {"x": X}))
    X.tofile(tmp_path / "bytes")
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file["y"] = Y
        if kind == "external link":
            file["x"] = h5py.ExternalLink(other, "x")
        elif kind == "storage":
            file.create_dataset("x", X.shape, X.dtype, external=str(tmp_path / "bytes"))
        elif kind == "virtual":
            layout = h5py.VirtualLayout(X.shape, X.dtype)
            layout[:] = h5py.VirtualSource(other, "x", X.shape)
            file.create_virtual_dataset("x", layout)
        else:
            file["far"] = h5py.ExternalLink(other, "/")
            if kind == "soft link":
                file["x"] = h5py.SoftLink("/far/x")
    with pytest.raises(BadInput, match="arrays far, y. " if kind == "group" else "not followed"):
        read(tmp_path / "set.h5")


@pytest.mark.parametrize("chunks", [None, (1, 5, 6, 3)])
def test_hdf5_that_was_not_written_to_its_end(chunks, tmp_path):
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file["y"] = Y
        x = file.create_dataset("x", (10**9, *X.shape[1:]), X.dtype, chunks=chunks)
        if chunks:
            x[:10] = X
    with pytest.raises(BadInput, match="not written to its end"):
        read(tmp_path / "set.h5")


@pytest.mark.parametrize(("name", "save"), [("a.h5", save_hdf5), ("a.mat", savemat)])
def test_a_cut_off_file_is_named(name, save, tmp_path):
    save(path := tmp_path / name, {"x": X, "y": Y})
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(BadInput, match=f"{name} is damaged or cut off"):
        read(path)


def test_damage_that_the_libraries_do_not_expect(tmp_path):
    savemat(path := tmp_path / "a.mat", {"x": X, "y": Y})
    path.write_bytes(path.read_bytes().replace(struct.pack("=II", 2, X.size), b"\x93" + bytes(7)))
    with pytest.raises(BadInput, match=r"a\.mat is damaged"):
        read(path)
    path = save_hdf5(tmp_path / "a.h5", {"x": X, "y": Y})
    with h5py.File(path) as file:
        header = h5py.h5o.get_info(file["x"].id).addr
    whole = path.read_bytes()
    path.write_bytes(whole[: header + 16] + b"\xff" * 8 + whole[header + 24 :])
    with pytest.raises(BadInput, match=r"a\.h5 is damaged"):
        read(path)


@pytest.mark.parametrize(
    "variables",
    [
        {"X": np.moveaxis(X, 0, -1), "y": Y[:, None]},
        {"images": X, "labels": Y.astype(str).astype(object)},
        {"dataset": {"train": {"images": np.moveaxis(X, 0, -1), "labels": np.eye(2)[Y].T}}},
    ],
)
def test_mat(variables, tmp_path):
    savemat(tmp_path / "a.mat", variables, do_compression=True)
    assert rows(read(tmp_path / "a.mat")) == expected(X, Y)


def test_mat_of_version_7_3_has_its_axes_reversed(tmp_path):
    arrays = {"X": np.moveaxis(X, 0, -1).T, "y": Y[None]}
    with save_hdf5(tmp_path / "a.mat", arrays, userblock_size=512).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert rows(read(tmp_path / "a.mat")) == expected(X, Y)


def test_mat_of_version_7_3_has_characters(tmp_path):
    names = ["cat ", "mule"]
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["X"] = X.T
        file["y"] = np.array([list(map(ord, names[label])) for label in Y], np.uint16).T
        file["y"].attrs["MATLAB_class"] = np.bytes_("char")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert rows(read(tmp_path / "a.mat")) == expected(X, ["cat", "mule"] * 5)


def test_cifars_binary_version(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 3072), np.uint8)
    x = pixels.reshape(3, 3, 32, 32).transpose(0, 2, 3, 1)
    names = {"100/fine_label_names.txt": "bee\noak\n", "100/coarse_label_names.txt": "a\nb\n"}
    write_files(tmp_path, names | {"10/readme.html": ""})
    for name, labels in (
        ("10/data_batch_1", [[0], [3], [0]]),
        ("100/train", [[0, 1], [1, 0], [1, 1]]),
    ):
        np.hstack([np.uint8(labels), pixels]).tofile(tmp_path / f"{name}.bin")
    assert rows(read(tmp_path / "10")) == expected(x, ["airplane", "cat", "airplane"])
    assert rows(read(tmp_path / "100")) == expected(x, ["oak", "bee", "oak"])
    assert rows(read(tmp_path / "100/train.bin", label="coarse")) == expected(x, "abb")


def test_a_doubtful_axis_gets_a_notice(tmp_path):
    savemat(tmp_path / "a.mat", {"X": X[:6, :, :, 0], "y": Y[:6]})
    assert "The last axis of X is taken to count the samples." in read(tmp_path / "a.mat").notices


def test_svhn(tmp_path):
    for split, count in (("train", 10), ("test", 3), ("extra", 2)):
        arrays = {"X": np.moveaxis(X[:count], 0, -1), "y": np.arange(1, count + 1)[:, None]}
        savemat(tmp_path / f"{split}_32x32.mat", arrays)
    data = read(tmp_path)
    assert rows(data) == expected(X, [*range(1, 10), 0])
    assert rows(data, "test") == expected(X[:3], [1, 2, 3])
    assert "Left out: extra_32x32.mat." in data.notices


def test_cifar_100(tmp_path):
    (folder := tmp_path / "cifar-100-python").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (3, 3072), np.uint8)
    batch = {"fine_labels": [2, 0, 1], "coarse_labels": [1, 1, 0], "data": pixels}
    meta = {"fine_label_names": ["bee", "oak", "rose"], "coarse_label_names": ["animal", "plant"]}
    for name, content in (("train", batch), ("test", batch), ("meta", meta)):
        (folder / name).write_bytes(pickle.dumps(content, 2))
    x = pixels.reshape(3, 3, 32, 32).transpose(0, 2, 3, 1)
    assert rows(read(tmp_path), "test") == expected(x, ["rose", "bee", "oak"])
    assert rows(read(tmp_path, label="coarse")) == expected(x, ["plant", "plant", "animal"])


def test_emnist_is_upright(images, tmp_path):
    x, y = images
    stored, folder = x.transpose(0, 2, 1), tmp_path / "root" / "EMNIST" / "raw"
    for prefix in ("emnist-balanced-train", "emnist-balanced-test"):
        write_idx(folder, stored, y, prefix)
    write_idx(folder, stored[:9], y[:9], "emnist-digits-train")
    data = read(tmp_path / "root")
    assert rows(data) == rows(data, "test") == expected(x, y)
    assert "emnist-balanced is read, and not emnist-digits" in said(data)
    assert rows(read(folder / "emnist-digits-train-images-idx3-ubyte")) == expected(x[:9], y[:9])
    table = np.column_stack([y, stored.reshape(len(x), -1)])
    np.savetxt(tmp_path / "emnist-letters-train.csv", table, "%d", ",")
    assert rows(read(tmp_path / "emnist-letters-train.csv", label="1")) == expected(x, y)


def test_qmnist(images, tmp_path):
    (folder := tmp_path / "QMNIST" / "raw").mkdir(parents=True)
    for name, count, pack in (
        ("qmnist-train-{}.gz", 60, gzip.compress),
        ("qmnist-test-{}", 20, bytes),
        ("xnist-{}.xz", 30, lzma.compress),
    ):
        x, y = (each[:count] for each in images)
        columns = np.column_stack([y, np.full((count, 7), 4000)]).astype(">i4")
        labels = struct.pack(">3I", 0xC02, count, 8) + columns.tobytes()
        (folder / name.format("images-idx3-ubyte")).write_bytes(pack(idx(x)))
        (folder / name.format("labels-idx2-int")).write_bytes(pack(labels))
    data = read(tmp_path)
    assert (rows(data), data.test_samples) == (expected(*images), 20)
    assert read(folder / "xnist-images-idx3-ubyte.xz").samples == 30


@pytest.mark.parametrize(
    "name", ["data/{split}-{n:05}-of-00003-{n}f.parquet", "{split}/{n:04}.parquet"]
)
def test_shards_are_found(name, tmp_path):
    for split, n in (("train", 0), ("train", 1), ("train", 2), ("test", 0), ("validation", 0)):
        (path := tmp_path / name.format(split=split, n=n)).parent.mkdir(exist_ok=True)
        pd.DataFrame({"a": [n, n + 0.5], "label": ["u", "v"]}).to_parquet(path)
    (tmp_path / "README.md").write_text("A dataset")
    data = read(tmp_path)
    assert data.array("raw_train").ravel().tolist() == [0, 0.5, 1, 1.5, 2, 2.5]
    assert data.test_samples == 2 and "Left out: validation" in said(data)
    assert ("Only 1 of the 3 shards like test-" in said(data)) == ("-of-" in name)


def test_what_lies_beside_the_folder_of_the_data_is_left_out(images, tmp_path):
    write_idx(tmp_path / "data", *images)
    write_files(tmp_path, {"plot.png": 1, "src/run.py": "", "data.zip": "", "mean.npy": ""})
    data = read(tmp_path)
    assert data.samples == 60 and "Left out: data.zip, mean.npy, plot.png, src." in data.notices


def test_unrelated_files_are_not_joined(tmp_path):
    for name in ("sales_2020", "sales_2021"):
        pd.DataFrame({"a": [1, 2], "label": ["u", "v"]}).to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(BadInput, match="several data files"):
        read(tmp_path)
