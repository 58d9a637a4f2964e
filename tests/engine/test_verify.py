"""Parity starts no framework more often than it must."""

import pytest

from suite.engine import cache_keys
from suite.engine.engine import Engine
from suite.engine.parity_cache import ParityCache, Verification
from suite.parity.jobs import TrainBriefly
from suite.results.schema import Check
from suite.workers import process
from tests.running import interpreter, plan

PASSED = Verification([Check(check="logits", error=0, tolerance=1)], None, "cpu")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EPOCHBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def started(monkeypatch):
    """The first job of each process that parity starts."""
    jobs, start = [], process.Worker.__init__

    def noting(self, job, *arguments):
        if isinstance(job, TrainBriefly):
            jobs.append(job)
        start(self, job, *arguments)

    monkeypatch.setattr(process.Worker, "__init__", noting)
    return jobs


def verify(planned):
    return [found for _, found in Engine().verifier.verify(planned, planned.contenders, True)]


def test_contenders_share_a_process_where_they_can_and_a_pass_is_not_repeated(started):
    options = ("", "", "fused", "pipeline=batch_sampler", "threads=1")
    planned = plan(*(f"pure_torch:{text}" for text in options), model="mlp")
    assert [(found.problem, found.reused) for found in verify(planned)] == [(None, False)] * 5
    assert len(started) == 2
    assert [(found.problem, found.reused) for found in verify(planned)] == [(None, True)] * 5
    assert len(started) == 2
    (checked,) = Engine().check(plan("pure_torch", model="mlp")).contenders
    assert len(started) == 3 and not checked.parity_reused


def test_a_crash_is_tried_again_in_a_fresh_process(started, tmp_path):
    seen = repr(str(tmp_path / "seen"))
    once = f"if not os.path.exists({seen}): os.mkdir({seen}); os._exit(3)"
    python = interpreter(tmp_path / "python", once)
    (found,) = Engine().check(plan(f"pure_torch:python={python}", model="mlp")).contenders
    assert found.status == "ok" and len(started) == 2


def noted(planned, found=PASSED):
    ParityCache(cache_keys.CacheKeys()).store(planned, planned.contenders[0], found)
    return planned


def is_known(planned):
    return ParityCache(cache_keys.CacheKeys()).load(planned, planned.contenders[0]) is not None


@pytest.mark.parametrize(
    ("contender", "flags"),
    [
        ("keras_torch", {}),
        ("pure_torch:fused", {}),
        ("pure_torch", {"batch_size": 16}),
        ("pure_torch", {"model": "mlp"}),
        ("pure_torch", {"normalize": "unit"}),
        ("pure_torch", {"learning_rate": 0.1}),
    ],
)
def test_a_pass_is_for_one_contender_and_workload(contender, flags):
    assert is_known(noted(plan("pure_torch"))) and not is_known(plan(contender, **flags))


@pytest.mark.parametrize("change", ["package", "source", "variable", "damage", "failure"])
def test_a_pass_is_forgotten(change, tmp_path, monkeypatch, own_cache):
    (tmp_path / "site").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    planned = noted(plan("pure_torch"))
    assert is_known(planned)
    if change == "package":
        (tmp_path / "site" / "numpy-9.0.dist-info").mkdir()
    elif change == "source":
        monkeypatch.setattr(cache_keys, "source_digest", lambda package: "edited")
    elif change == "variable":
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    elif change == "damage":
        next(own_cache.glob("parity/*")).write_text("{")
    else:
        noted(planned, Verification([], "it differs", "cpu"))
    assert not is_known(planned)


def test_a_pass_of_the_users_own_code_is_not_remembered():
    planned = plan("pure_torch", torch_model="tests/parity/ports.py:torch_small")
    assert not is_known(noted(planned))
