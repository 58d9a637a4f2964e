"""`--batch-size max`: its search on simulated memory, and its cap on real workers."""

import os
import sys
from dataclasses import replace
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from jaxlib import xla_client

import suite
from suite.contract.registry import implementation
from suite.engine import memory
from suite.frameworks.torch import runtime
from suite.results.study import BatchSearch, BatchTry
from suite.studies import commands, largest_batch
from suite.workers import limits
from suite.workers.events import Epoch, Finished
from suite.workers.handle import WorkerFailed
from suite.workers.serve import _failure
from tests.running import GPU, in_trials, plan

LIMIT = 10**9


def simulated(base, each, power=1.0):
    def tried(size):
        peak = int(base + each * size**power)
        fits = peak <= memory.SAFE_SHARE * LIMIT
        problem = None if fits else "ran out of memory"
        return BatchTry(size=size, peak_bytes=peak if peak < LIMIT else None, problem=problem)

    return tried


@given(st.floats(0, 1e9), st.floats(3, 9), st.floats(0.7, 2), st.booleans())
@settings(max_examples=400)
def test_the_search_ends_within_five_percent(base, digits, power, knows_limit):
    tried, search = simulated(base, 10**digits, power), BatchSearch(contender="a")
    aim = memory.SAFE_SHARE * LIMIT if knows_limit else None
    while size := largest_batch.next_size(search, aim, 1):
        search.tries.append(tried(size))
        assert len(search.tries) <= 20
    found = search.largest.size if search.largest else 0
    assert tried(max(found + 1, int(1.05 * found))).problem


def test_a_search_is_reported_and_resumed(workers, monkeypatch, tmp_path):
    def try_batch(plan, contender, size, limit_bytes):
        assert limit_bytes == LIMIT
        return simulated(5e8 if contender.name == "pure_torch" else 2e9, 1e6)(size)

    monkeypatch.setattr(largest_batch, "try_batch", try_batch)
    flags = {"batch_size": "max", "memory_limit": "1GB", "device": "cpu", "out": tmp_path}
    study = suite.run("pure_torch", "keras_tf", **flags)
    text, found = " ".join(str(study).split()), study.batches[0].largest.size
    assert 428 <= found <= 450 and f"the largest batch is {found} for pure_torch." in text
    assert "no batch fits for keras_tf: one of 1 ran out of memory" in text
    monkeypatch.setattr(largest_batch, "try_batch", None)
    assert suite.run(out=tmp_path, resume=True).batches == study.batches
    assert commands.succeeded(study)
    del study.batches[0]
    assert not commands.succeeded(study)


def test_a_real_batch_may_be_larger_than_the_data():
    planned = plan("pure_torch", model="mlp", samples=40)
    tried = memory.try_batch(planned, planned.contenders[0], 100, 3 * LIMIT)
    assert not tried.problem and 10**8 < tried.peak_bytes < 3 * LIMIT and tried.step_s


@pytest.mark.skipif(sys.platform != "linux", reason="uses a shell script and Linux's limit")
@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("held = b'x' * 500_000_000; time.sleep(60)", "was ended at 300 MB"),
        ("jobs.limit_memory(self.most_bytes); bytes(2 * 10**9)", "ran out of memory"),
    ],
)
def test_a_worker_cannot_take_the_machines_memory(statement, problem, monkeypatch, tmp_path):
    planned = plan(f"pure_torch:python={in_trials(tmp_path / 'python', statement)}")
    monkeypatch.setattr(limits, "available_bytes", lambda: LIMIT)
    assert memory.try_batch(planned, planned.contenders[0], 16, 3 * 10**8).problem == problem


@pytest.fixture
def started(monkeypatch):
    """Stands in for `Worker`. Each of a worker's epochs has the peak `started.peak_bytes`."""
    worker = mock.Mock(epochs=[], total=lambda read: 0)

    def wait(seconds):
        if len(worker.epochs) == started.call_args.args[0].all_epochs:
            worker.state = Finished(None)
        else:
            worker.epochs.append(Epoch(1, 0, 0, 0, started.peak_bytes, started.device_bytes))

    worker.wait = wait
    started = mock.Mock(return_value=worker, peak_bytes=1, device_bytes=1)
    monkeypatch.setattr(memory, "Worker", started)
    return started


@pytest.mark.parametrize(("share", "epochs"), [(0.5, 2), (0.9, 6), (0.97, 2)])
def test_only_a_try_in_doubt_goes_on(share, epochs, started):
    started.peak_bytes, planned = int(share * LIMIT), plan("pure_torch")
    tried = memory.try_batch(planned, planned.contenders[0], 16, LIMIT)
    assert (len(started.return_value.epochs), bool(tried.problem)) == (epochs, share > 0.95)
    assert started.call_args.args[0].assignment.options["malloc"] == "system"


@pytest.mark.parametrize(("size", "last"), [(30, 10), (25, 0), (33, 0), (400, 100)])
def test_a_try_on_a_gpu_has_the_shapes_of_a_real_run_and_scores(size, last, started):
    planned = replace(plan("pure_torch", samples=100), device=GPU)
    tried = memory.try_batch(planned, planned.contenders[0], size, None)
    data = started.call_args.args[0].assignment.workload.data
    assert data.samples == 2 * size + last and tried.step_s == size / data.samples
    assert 0 < data.test_samples <= size and started.return_value.state == Finished(None)


def test_a_try_that_fails_on_private_data_quotes_no_message(started, images):
    started.side_effect = WorkerFailed("failed", "KeyError: a record", summary="KeyError")
    for data, problem in (images, "KeyError"), (None, "KeyError: a record"):
        planned = plan("pure_torch", data=data, samples=40)
        assert memory.try_batch(planned, planned.contenders[0], 16, LIMIT).problem == problem


def test_the_pools_of_cuda_graphs_count_in_the_peak(monkeypatch):
    pools = [((0, 0), 900, 100), ((0, 1), 500, 10), ((0, 2), 300, 10)]
    keys = ("segment_pool_id", "total_size", "allocated_size")
    segments = [dict(zip(keys, pool, strict=True)) for pool in pools]
    monkeypatch.setattr(torch.cuda, "memory_snapshot", lambda: segments)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 120)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: 600)
    assert runtime.peak_device_bytes("cuda:0") == 100 + 500 + 300


def test_jax_may_fill_the_gpu_unless_the_user_limits_it(monkeypatch):
    described = implementation("keras_jax")

    def fraction():
        with mock.patch.dict(os.environ, described.environment(described.defaults(), "cuda:0")):
            return xla_client.generate_pjrt_gpu_plugin_options().get("memory_fraction")

    assert fraction() == 0.95
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.5")
    assert fraction() == 0.5


def test_every_frameworks_lack_of_memory_is_recognised():
    full = [
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8589934592 bytes.",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 8589934592 bytes.",
    ]
    for message in [*full, "an illegal memory access was encountered"]:
        assert _failure(RuntimeError(message)).out_of_memory == (message in full)
