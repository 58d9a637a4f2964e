"""The cache keeps to its limit, and what a killed process leaves behind is removed."""

import subprocess
import sys
import time

import pytest

from suite import BadInput, cache
from suite.data.prepare import prepare
from suite.data.raw import Flags
from suite.storage import write_text
from suite.workers.scratch import scratch_folder

MEGABYTES_EACH = 5


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EPOCHBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("EPOCHBENCH_CACHE_GB", str(2.5 * MEGABYTES_EACH / 1000))
    return tmp_path / "cache"


def command(*seeds):
    time.sleep(0.02)  # File times are coarse.
    with cache.in_use():
        return [prepare("sample", Flags(samples=250, seed=seed)).dataset.folder for seed in seeds]


def test_the_least_recently_used_entry_goes_and_the_users_files_stay(own_cache):
    (own_cache / "prepared" / "mine").mkdir(parents=True)
    (own_cache / "prepared" / "film.partial").touch()
    (first,), (second,) = command(0), command(1)
    command(0)
    (third,) = command(2)
    assert [each.exists() for each in (first, second, third)] == [True, False, True]
    assert all((own_cache / "prepared" / name).exists() for name in ("mine", "film.partial"))


def test_nothing_goes_that_a_command_used_or_may_still_use():
    folders = command(0, 1, 2, 3)
    assert all(folder.exists() for folder in folders)
    with cache.in_use():
        command(4)
        assert all(folder.exists() for folder in folders)
    assert sum(folder.exists() for folder in folders) == 1


def test_a_bad_limit(monkeypatch):
    monkeypatch.setenv("EPOCHBENCH_CACHE_GB", "10 GB")
    with pytest.raises(BadInput, match="number of gigabytes"):
        command()


KILLED = """
import os, pathlib, sys
from suite import cache
from suite.workers.scratch import scratch_folder
from suite.storage import atomic_write
entry = cache.cache_folder() / "prepared" / "entry"
with cache.in_use(), scratch_folder() as scratch, cache.cache_entry(entry) as partial:
    with atomic_write(pathlib.Path(sys.argv[1])) as file:
        print(scratch, partial, file.name, sep="\\n", flush=True)
        sys.stdin.read()
"""


def test_what_a_process_holds_is_removed_only_once_it_is_dead(tmp_path):
    def next_command():
        with cache.in_use(), scratch_folder():
            write_text(tmp_path / "out.json", "whole")

    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    program = [sys.executable, "-c", KILLED, tmp_path / "out.json"]
    with subprocess.Popen(program, text=True, **pipes) as process:
        held = [tmp_path / process.stdout.readline().strip() for _ in range(3)]
        next_command()
        assert all(path.exists() for path in held)
        process.kill()
    next_command()
    assert not any(path.exists() for path in held)
