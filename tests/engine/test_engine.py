"""The schedule, with a stand-in for the worker processes."""

import itertools

import pytest

from suite import BadInput, StorageError
from suite.display import shown
from suite.engine import engine
from suite.plan import machine
from suite.progress import Progress
from suite.results import store
from tests.running import plan

THREE = ("pure_torch", "keras_torch", "keras_tf")


def test_the_order_rotates_and_five_rounds_always_run(workers):
    results = engine.Engine().run(plan(*THREE))
    assert workers.order[:6] == [*THREE, *THREE[1:], THREE[0]]
    assert [len(contender.trials) for contender in results.contenders] == [5, 5, 5]
    assert results.complete


def test_an_overrun_is_announced_at_the_first_epoch(workers, capsys):
    workers.seconds = 100
    engine.Engine(Progress()).run(plan(*THREE))
    progress = " ".join(capsys.readouterr().err.split())
    assert progress.index("lower --samples") < progress.index("round 1: keras_torch")


def test_a_round_that_the_machine_slept_through_is_redone(workers, monkeypatch):
    monkeypatch.setattr(machine, "slept_s", lambda: 60 * (len(workers.order) >= 5))
    results = engine.Engine().run(plan(*THREE, rounds=2))
    assert len(workers.order) == 9
    assert [list(contender.by_round()) for contender in results.contenders] == [[0, 1]] * 3
    assert "slept during round 2" in results.warnings[-1]


def test_other_load_and_a_diverging_loss_are_warned_of(workers, monkeypatch):
    monkeypatch.setattr(machine, "busy_cpu_s", itertools.count(0, 10).__next__)
    workers.loss = float("nan")
    text = " ".join(engine.Engine().run(plan("pure_torch", rounds=1)).warnings)
    assert "Other programs" in text and "not finite" in text


@pytest.mark.parametrize(
    "change", [{"steps": 1}, {"dropout_rates": []}, {"tf32": True}, {"compute_type": "bfloat16"}]
)
def test_a_trial_that_did_other_work_is_not_ranked(workers, change):
    workers.changes["keras_tf"] = change
    results = engine.Engine().run(plan(*THREE, rounds=2))
    assert results.contender("keras_tf").status == "parity_failed"
    assert [(c.a, c.b) for c in results.comparisons] == [THREE[:2]]


def test_unchecked_times_it_anyway_and_says_so(workers):
    workers.changes["keras_tf"] = {"dropout_rates": []}
    results = shown(engine.Engine().run(plan(*THREE, rounds=2, unchecked=True)))
    assert len(results.comparisons) == 3
    assert str(results).startswith("UNCHECKED") and "passed parity" not in str(results)
    assert set(results.to_dataframe()["parity"]) == {"not proven equal"}


def test_a_contender_on_another_device_is_not_ranked_against_the_rest(workers):
    workers.changes["keras_tf"] = {"device": "cuda:0"}
    results = engine.Engine().run(plan(*THREE, rounds=2))
    assert len(results.comparisons) == 1 and "ended up on cuda:0" in results.warnings[-1]


def test_resume_adds_rounds_and_refuses_other_work(workers, tmp_path):
    engine.Engine().run(plan(*THREE, rounds=1), tmp_path)
    for other, word in [
        (plan(*THREE, batch_size=16), "batch size"),
        (plan(*THREE[:2]), "contenders"),
        (plan(*THREE, threads=1), "threads"),
    ]:
        with pytest.raises(BadInput, match=word):
            engine.Engine().run(other, tmp_path)
    engine.Engine().run(plan(*THREE, rounds=2), tmp_path)
    assert len(workers.order) == 6
    workers.versions = {"x": "2"}
    with pytest.raises(BadInput, match="versions"):
        engine.Engine().run(plan(*THREE, rounds=3), tmp_path)


def test_a_full_disk_keeps_the_earlier_trials(workers, tmp_path, monkeypatch):
    def fsync(descriptor):
        if len(workers.order) == 3:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(StorageError, match=f"{tmp_path}.results.json: No space left"):
        engine.Engine().run(plan(*THREE), tmp_path)
    assert sum(len(contender.trials) for contender in store.load(tmp_path).contenders) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]
