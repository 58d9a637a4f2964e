"""Loaders where processes are spawned, and where the device has no float64, as on a Mac."""

import subprocess
import sys
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler

import torch
from torch.utils import data

from suite.frameworks.torch.internals import dispatch_mode
from suite.loaders.conversion import torch_arrays
from suite.loaders.feeding import TimedFeed
from suite.loaders.sending import pack_loader
from suite.models.code.loading import find_function
from suite.workers import limits
from tests.loaders.test_loaders import recorded
from tests.running import plan

SPAWNING = """
import collections, multiprocessing, torch
multiprocessing.set_start_method("spawn", force=True)
Pair = collections.namedtuple("Pair", "samples labels")

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, row):
        return torch.ones(3) * row, row % 2

def collate(rows):
    return Pair(*torch.utils.data.default_collate(rows))

def loader():
    return torch.utils.data.DataLoader(Rows(), 4, collate_fn=collate)
"""


def test_spawned_workers_find_what_the_users_file_defines(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "cores", lambda: 1)
    (tmp_path / "my-data.py").write_text(SPAWNING)
    own = plan("pure_torch", data=f"{tmp_path}/my-data.py:loader", model="mlp", batch_size=4)
    assert own.workload.data.loader.variants == ("preloaded", "with_workers")


def test_another_process_gets_a_notebooks_dataset():
    cell = {"__name__": "__main__"}
    exec("class Rows:\n    def __getitem__(self, row):\n        return 2 * row", cell)
    (rows,) = find_function(pack_loader(cell["Rows"]()))()
    code = "import pickle, sys; sys.exit(pickle.load(sys.stdin.buffer)[21])"
    sent = bytes(ForkingPickler.dumps(rows))
    assert subprocess.run([sys.executable, "-c", code], input=sent).returncode == 42


def test_no_float64_reaches_the_device():
    batch = torch.ones(4, 3, dtype=torch.float64), torch.arange(4, dtype=torch.float64) / 3
    own = recorded(data.DataLoader([batch], batch_size=None))
    feed = TimedFeed(replace(plan("pure_torch").workload, data=own), {})
    feed.arrays = torch_arrays("meta", True)

    def like_mps(operation, args, kwargs):
        result = operation(*args, **kwargs)
        assert not (torch.is_tensor(result) and result.is_meta and result.dtype == torch.float64)
        return result

    with dispatch_mode(like_mps):
        ((x, y),) = feed.batches(0)
    assert x.is_meta and x.dtype == y.dtype == torch.float32
