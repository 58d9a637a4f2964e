"""The schedule, with a stand-in for the worker processes."""

from dataclasses import replace

import pytest

from suite import BadInput, StorageError
from suite.api import shown
from suite.cli.progress import Progress
from suite.contract import Device
from suite.engine import engine
from suite.results import store
from suite.studies.commands import as_text
from tests.running import plan

THREE = ("pure_torch", "keras_torch", "keras_tf")


def test_the_order_rotates_and_five_rounds_always_run(workers):
    results = engine.Engine().run(plan(*THREE))
    assert workers.order[:6] == [*THREE, *THREE[1:], THREE[0]]
    assert [len(contender.trials) for contender in results.contenders] == [5, 5, 5]
    assert results.complete


def test_an_overrun_is_announced_at_the_first_epoch(workers, capsys):
    workers.seconds = 100
    engine.Engine(Progress()).run(plan(*THREE, schedule="serial"))
    progress = " ".join(capsys.readouterr().err.split())
    assert progress.index("rounds always run") < progress.index("round 1: keras_torch")


@pytest.mark.parametrize(("rounds", "scores"), [(1, [0.5]), (3, [None, 0.5, None])])
def test_a_contender_is_scored_once(workers, rounds, scores):
    (found,) = engine.Engine().run(plan("pure_torch", rounds=rounds)).contenders
    assert [trial.test_score for trial in found.trials] == scores
    assert found.median_of("test_score") == 0.5


def test_a_diverging_loss_is_warned_of(workers):
    workers.loss = float("nan")
    assert as_text(engine.Engine().run(plan("pure_torch", rounds=1))).startswith("DIVERGED")


@pytest.mark.parametrize(
    ("contenders", "flags", "turn"),
    [
        (THREE, {}, "slices"),
        (THREE, {"schedule": "serial"}, "serial"),
        (THREE[:1], {}, "serial"),
        (("pure_torch", "keras_tf:pipeline=files"), {}, "epochs"),
        (("pure_torch", "pure_torch:pipeline=stream"), {}, "epochs"),
        (("pure_torch", "pure_torch:pipeline=per_sample,workers=1"), {}, "epochs"),
        (("pure_torch", "keras_tf:data_autotune"), {}, "serial"),
    ],
)
def test_the_finest_sound_turns_are_used_and_recorded(workers, contenders, flags, turn):
    results = engine.Engine().run(plan(*contenders, rounds=1, **flags))
    assert {trial.turn for c in results.contenders for trial in c.trials} == {turn}
    assert results.schedule == ("serial" if turn == "serial" else "turns")
    assert workers.together == (1 if turn == "serial" else len(contenders))


def test_a_gpu_gets_whole_epochs(workers):
    results = engine.Engine().run(replace(plan(*THREE, rounds=1), device=Device("cuda:0", "GPU")))
    assert results.contenders[0].trials[0].turn == "epochs"


def test_start_up_is_taken_only_from_workers_that_started_alone(workers):
    contender = engine.Engine().run(plan(*THREE, rounds=8)).contenders[0]
    alone = [trial.startup_s for trial in contender.trials if trial.started_alone]
    assert alone == [1, 6] and contender.median_of("startup_s") == 1
    assert [trial.startup_s for trial in contender.trials] == [1] + [6] * 7


def test_the_ceiling_is_the_best_of_those_that_have_the_whole_device(workers):
    rates = iter([50, 120, 90])
    workers.before = lambda job: setattr(workers, "ceiling", next(rates))
    contenders = "pure_torch:threads=1", "pure_torch", "keras_tf"
    assert engine.Engine().run(plan(*contenders, rounds=1)).ceiling_gflops == 120
    workers.before = lambda job: None
    assert engine.Engine().run(plan(*THREE, rounds=1, threads=1)).ceiling_gflops is None


@pytest.mark.parametrize(
    "change", [{"steps": 1}, {"dropout_rates": []}, {"tf32": True}, {"compute_type": "bfloat16"}]
)
def test_a_trial_that_did_other_work_is_not_ranked(workers, change):
    workers.changes["keras_tf"] = change
    results = engine.Engine().run(plan(*THREE, rounds=2))
    assert results.contender("keras_tf").status == "parity_failed"
    assert [(c.a, c.b) for c in results.comparisons] == [THREE[:2]]


def test_a_pipeline_that_loses_batches_when_loading_alone_is_not_ranked(workers):
    workers.changes["keras_tf"] = {"loaded": 13}
    results = engine.Engine().run(plan(*THREE, rounds=2, epochs=1, load_only=True))
    assert [c.status for c in results.contenders] == ["ok", "ok", "parity_failed"]
    assert "batches_loaded" in results.contender("keras_tf").reason


def test_unchecked_times_it_anyway_and_says_so(workers):
    workers.changes["keras_tf"] = {"dropout_rates": []}
    results = shown(engine.Engine().run(plan(*THREE, rounds=2, unchecked=True)))
    assert len(results.comparisons) == 3
    assert str(results).startswith("UNCHECKED") and "passed parity" not in str(results)
    parity = results.to_dataframe().groupby("contender")["parity"].first()
    assert (parity["keras_tf"], parity["pure_torch"]) == ("not proven equal", "passed")


def test_unchecked_says_nothing_against_contenders_that_passed(workers):
    results = shown(engine.Engine().run(plan(*THREE, rounds=2, unchecked=True)))
    assert "proven" not in str(results) + results.to_dataframe().to_csv()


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
        engine.Engine().run(plan(*THREE, schedule="serial"), tmp_path)
    assert sum(len(contender.trials) for contender in store.load(tmp_path).contenders) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]
