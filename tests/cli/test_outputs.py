"""The flags that write files."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from suite import BadInput, StorageError, api, load
from suite.storage import write_text
from tests.running import COMMAND, epochbench

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses links, pipes and devices")
FIXTURE = Path("tests/fixtures/results-v1.json").absolute()


def test_an_export_never_replaces_its_source(images, tmp_path):
    np.savez(tmp_path / "data.npz", x_train=images[0], y_train=images[1])
    before = (tmp_path / "data.npz").read_bytes()
    done = epochbench("data", tmp_path, "--export", tmp_path / "data.npz", "--samples", 4)
    assert done.returncode == 2 and "being read" in done.stderr
    assert (tmp_path / "data.npz").read_bytes() == before


def test_a_plot_may_replace_an_earlier_plot_but_no_sample(images, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        Image.fromarray(images[0][0]).save(tmp_path / name / "1.png")
    (tmp_path / "grid.png").write_bytes(b"earlier")
    assert epochbench("data", tmp_path, "--plot", tmp_path / "a" / "1.png").returncode == 2
    assert epochbench("data", tmp_path, "--plot", tmp_path / "grid.png").returncode == 0


def test_a_report_replaces_neither_results_nor_another_output(tmp_path):
    (tmp_path / "results.json").write_text("{}")
    assert (
        "holds results" in epochbench("report", FIXTURE, "--csv", tmp_path / "results.json").stderr
    )
    both = epochbench("report", FIXTURE, "--csv", tmp_path / "a", "--markdown", tmp_path / "a")
    assert both.returncode == 2 and not (tmp_path / "a").exists()


def test_a_link_stays_and_its_target_keeps_its_permissions(tmp_path):
    (tmp_path / "target").touch(0o600)
    (tmp_path / "link").symlink_to("target")
    (tmp_path / "dangling").symlink_to("new")
    for name, target in (("link", "target"), ("dangling", "new")):
        write_text(tmp_path / name, "text")
        assert (tmp_path / name).is_symlink() and (tmp_path / target).read_text() == "text"
    assert stat.S_IMODE((tmp_path / "target").stat().st_mode) == 0o600


def test_a_pipe_gets_the_text_and_stays(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert epochbench("report", FIXTURE, "--markdown", tmp_path / "pipe").returncode == 0
    assert b"pure_torch" in os.read(reader, 1 << 16) and (tmp_path / "pipe").is_fifo()
    os.close(reader)


def test_a_device_gets_the_text_and_stays():
    ours, theirs = os.openpty()
    device = Path(os.ttyname(theirs))
    write_text(device, "text")
    assert os.read(ours, 4) == b"text" and device.is_char_device()
    os.close(ours)
    os.close(theirs)


def test_a_name_of_the_greatest_length_can_be_written(tmp_path):
    write_text(tmp_path / ("a" * 255), "text")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["text"]


@pytest.mark.parametrize("flags", [[], ["--json"], ["--help"]])
def test_standard_output_that_cannot_be_written_gives_one_message(flags, tmp_path):
    def fill_the_disk():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    with (tmp_path / "out").open("w") as out:
        command = [*COMMAND, "report", FIXTURE, *flags]
        done = subprocess.run(
            command, stdout=out, stderr=subprocess.PIPE, text=True, preexec_fn=fill_the_disk
        )
    assert done.returncode == 1 and done.stderr.startswith("Error: Cannot write to standard output")
    assert len(done.stderr.splitlines()) == 1


RUN = {"contenders": ["pure_torch"], "device": "cpu", "rounds": 1}


def test_out_replaces_only_a_page_as_epochbench_left_it(workers, tmp_path):
    (tmp_path / ".lock").write_text("mine")
    api.execute("run", RUN, tmp_path, False)
    page = tmp_path / "report.html"
    assert not epochbench("report", tmp_path, "--html", page).returncode
    api.execute("run", {"rounds": 2}, tmp_path, True)
    assert "2 rounds" in page.read_text() and (tmp_path / ".lock").read_text() == "mine"
    page.write_text(edited := page.read_text().replace("<h1>", "<h1>My "))
    with pytest.raises(BadInput, match="Move it away"):
        api.execute("run", {"rounds": 3}, tmp_path, True)
    (tmp_path / "results.json").unlink()
    with pytest.raises(BadInput, match="Move it away"):
        api.execute("run", RUN, tmp_path, False)
    assert page.read_text() == edited


def test_a_page_that_appears_during_the_run_stays(workers, tmp_path):
    workers.before = lambda job: (tmp_path / "report.html").write_text("mine")
    with pytest.raises(StorageError, match="results are saved"):
        api.execute("run", RUN, tmp_path, False)
    assert (tmp_path / "report.html").read_text() == "mine" and load(tmp_path).complete


def test_a_new_study_does_not_take_over_a_run_in_its_subfolder(workers, tmp_path):
    api.execute("run", RUN | {"batch_size": 8}, tmp_path / "batch-size-8", False)
    before = (tmp_path / "batch-size-8" / "results.json").read_text()
    with pytest.raises(BadInput, match="already holds results"):
        api.execute("run", RUN | {"batch_size": "8,16", "rounds": 2}, tmp_path, False)
    assert (tmp_path / "batch-size-8" / "results.json").read_text() == before
