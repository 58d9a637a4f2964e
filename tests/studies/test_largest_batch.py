"""`--batch-size max`: its search on simulated memory, and its cap on real workers."""

import sys
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import suite
from suite.engine import memory
from suite.results.study import BatchSearch, BatchTry
from suite.studies import commands, largest_batch
from suite.workers import limits
from suite.workers.events import Epoch
from tests.running import in_trials, plan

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


@pytest.mark.parametrize(("share", "epochs"), [(0.5, 2), (0.9, 6), (0.97, 2)])
def test_only_a_try_in_doubt_goes_on(share, epochs, monkeypatch):
    worker = mock.Mock(epochs=[], total=lambda read: 0)
    worker.wait = lambda _: worker.epochs.append(Epoch(1, 0, peak_rss_bytes=int(share * LIMIT)))
    monkeypatch.setattr(memory, "Worker", started := mock.Mock(return_value=worker))
    planned = plan("pure_torch")
    tried = memory.try_batch(planned, planned.contenders[0], 16, LIMIT)
    assert (len(worker.epochs), bool(tried.problem)) == (epochs, share > 0.95)
    assert started.call_args.args[0].assignment.options["malloc"] == "system"
