"""Ctrl-C, Ctrl-Z, a closed terminal and kill -9, with real workers."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import suite
from tests.running import COMMAND, QUICK, epochbench

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux suspends workers"),
    pytest.mark.fresh_workers,
]
WITH_CHILDREN = "pure_torch:pipeline=tensor_dataset,workers=1"
BRIEF = [*QUICK, "--model", "mlp", "--rounds", "2", "--skip-parity"]


@contextlib.contextmanager
def running(folder, *arguments):
    """Yields the parent as its second round begins."""

    def heed_signals():  # A shell starts its background jobs with some of them ignored.
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTSTP):
            signal.signal(number, signal.SIG_DFL)

    (folder / "tmp").mkdir()  # Too long for a DataLoader's sockets, which must not matter.
    with subprocess.Popen(
        [*COMMAND, "run", *arguments, *BRIEF, "--out", folder],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(folder / "tmp")},
        preexec_fn=heed_signals,
        process_group=0,  # As a shell does. Otherwise the kernel may discard Ctrl-Z.
    ) as parent:
        try:
            next(line for line in parent.stderr if line.startswith("round 2"))
            yield parent
        finally:
            parent.kill()


def family_with_one_suspended(parent):
    """Freezes the parent at a moment when it has suspended a worker."""
    while parent.poll() is None:
        parent.send_signal(signal.SIGSTOP)
        with contextlib.suppress(psutil.Error):
            family = psutil.Process(parent.pid).children(recursive=True)
            if len(family) > 2 and psutil.STATUS_STOPPED in [p.status() for p in family]:
                return family
        parent.send_signal(signal.SIGCONT)
        time.sleep(0.005)
    pytest.fail("no worker was ever seen suspended")


def assert_gone(family):
    _, alive = psutil.wait_procs(family, timeout=3)
    assert not [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.slow
def test_kill_leaves_no_worker_running_or_suspended_and_the_run_resumes(tmp_path):
    with running(tmp_path, WITH_CHILDREN, WITH_CHILDREN) as parent:
        family = family_with_one_suspended(parent)
    assert_gone(family)
    assert epochbench("report", tmp_path).stdout.splitlines()[2].startswith("PARTIAL")
    (first,) = suite.load(tmp_path).contenders[0].trials
    assert epochbench("run", "--out", tmp_path, "--resume").returncode == 0
    results = suite.load(tmp_path)
    assert results.complete and [t.round for t in results.contenders[0].trials] == [0, 1]
    assert results.contenders[0].trials[0] == first


@pytest.mark.parametrize("sent", ["SIGINT", pytest.param("SIGHUP", marks=pytest.mark.slow)])
def test_an_interruption_leaves_its_results_and_nothing_else(sent, tmp_path):
    with running(tmp_path, WITH_CHILDREN) as parent:
        while not (family := psutil.Process(parent.pid).children(recursive=True)):
            time.sleep(0.01)
        time.sleep(0.5)
        scratch = Path(family[0].environ()["TMPDIR"])
        assert scratch.is_dir()
        parent.send_signal(getattr(signal, sent))
        assert parent.wait() == 130 and "--resume" in parent.stderr.read()
    assert_gone(family)
    assert not scratch.exists() and not list((tmp_path / "tmp").iterdir())
    assert len(suite.load(tmp_path).contenders[0].trials) == 1


@pytest.mark.slow
def test_ctrl_z_and_fg_lose_nothing(tmp_path):
    with running(tmp_path, WITH_CHILDREN, WITH_CHILDREN) as parent:
        time.sleep(0.5)
        parent.send_signal(signal.SIGTSTP)
        time.sleep(3)
        assert psutil.Process(parent.pid).status() == psutil.STATUS_STOPPED
        parent.send_signal(signal.SIGCONT)
        assert parent.wait() == 0
    results = suite.load(tmp_path)
    assert "paused" in results.redone
    assert [(list(c.by_round()), c.failures) for c in results.contenders] == [([0, 1], [])] * 2
