import functools
import gzip
import hashlib
import http.server
import shutil
import subprocess
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from suite import BadInput, StorageError
from suite.data import prepare
from suite.data.built_in import DATASETS
from tests.data.files import read, write_idx
from tests.running import COMMAND


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EPOCHBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def folders(cache):
    return [path for path in cache.glob("*/*") if path.is_dir()]


def test_the_cache_is_used_until_a_file_or_flag_changes(images, tmp_path, monkeypatch):
    x, y = images
    source = write_idx(tmp_path / "idx", x, y)
    first = read(source)
    with monkeypatch.context() as patch:
        patch.setattr(prepare, "convert", None)
        assert read(source) == first
    assert read(source, normalize="unit").sha256 != first.sha256
    (first.folder / "x_train.npy").write_bytes(b"")
    assert read(source).array("x_train").shape == (60, 28, 28, 1)
    assert read(write_idx(source, x[::-1], y)).sha256 != first.sha256


@pytest.mark.parametrize("name", ["x_train", "y_train", "raw_train"])
@pytest.mark.parametrize("in_memory", [False, True])
def test_an_array_that_was_changed_in_place_is_prepared_again(name, in_memory, images, tmp_path):
    source = images if in_memory else write_idx(tmp_path / "idx", *images)
    first = read(source)
    wanted = first.array(name).copy()
    time.sleep(0.02)  # File times advance in ticks.
    changed = np.load(first.folder / f"{name}.npy", mmap_mode="r+")
    changed[0] += 1
    changed.flush()
    np.testing.assert_array_equal(read(source).array(name), wanted)


def test_runs_at_the_same_time_share_one_whole_entry(own_cache):
    runs = [subprocess.Popen([*COMMAND, "data"], stdout=subprocess.PIPE) for _ in range(3)]
    assert len({run.communicate()[0] for run in runs}) == 1
    assert [run.returncode for run in runs] == [0, 0, 0] and len(folders(own_cache)) == 1


def test_a_full_disk_leaves_nothing_and_names_the_path(own_cache, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("suite.data.convert._save", full)
    with pytest.raises(StorageError, match=f"{own_cache}.*No space left.*EPOCHBENCH_CACHE"):
        read("sample")
    assert not folders(own_cache)


def test_data_that_the_disk_cannot_hold_is_refused_beforehand(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(BadInput, match=r"needs 25.6 GB.*--samples"):
        read("sample", image_size=1000)


@pytest.fixture
def mirror(images, tmp_path, monkeypatch):
    folder = tmp_path / "mirror"
    for prefix in ("train", "t10k"):
        write_idx(folder, *images, prefix, gzip.compress, ".gz")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("EPOCHBENCH_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_a_download_with_the_wrong_checksum_leaves_nothing(mirror, own_cache):
    with pytest.raises(BadInput, match=r"Could not download mnist.*EPOCHBENCH_MIRROR"):
        read("mnist")
    assert not folders(own_cache)


def test_a_dataset_is_downloaded_once(mirror, tmp_path, monkeypatch):
    absent = replace(DATASETS["fashion-mnist"], installed="")
    monkeypatch.setitem(DATASETS, "fashion-mnist", absent)
    # The child's torchvision is told to expect this mirror's small files.
    sums = [(path.name, hashlib.md5(path.read_bytes()).hexdigest()) for path in mirror.iterdir()]
    (tmp_path / "sitecustomize.py").write_text(
        f"import torchvision\ntorchvision.datasets.FashionMNIST.resources = {sums}"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert read("fashion-mnist").classes[0] == "T-shirt/top"
    for path in list(mirror.iterdir()):
        path.unlink()
    assert read("Fashion_MNIST", samples=10).test_samples == 60
