"""What `tuned` comes to: the race, its memory, and the default run's two answers."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from suite import api
from suite.engine import race, verify
from suite.engine.engine import Engine
from suite.engine.parity_cache import Verification
from suite.engine.runner import TrialFailed
from suite.plan.plan import Plan
from suite.results.schema import Check
from suite.workers.events import Epoch
from suite.workers.handle import WorkerFailed
from tests.running import interpreter, plan

FLAGS = {"device": "cpu", "samples": 64, "batch_size": 16}


class Machine:
    """Stands in for the race's workers. `seconds` gives a lap's time from the options."""

    def __init__(self, seconds, noise=0.0, seed=0):
        self.seconds, self.noise, self.random = seconds, noise, np.random.default_rng(seed)
        self.alive, self.most_alive, self.spent_s = set(), 0, 0.0

    def __call__(self, spec, shares_machine):
        worker = SimpleNamespace(
            epochs=[], readback=None, close=lambda: self.alive.remove(spec.name)
        )
        self.alive.add(spec.name)
        self.most_alive = max(self.most_alive, len(self.alive))

        def try_epoch(limit_s):
            seconds = self.seconds(spec.job.assignment.options)
            if seconds is None:
                raise TrialFailed(spec.name, WorkerFailed("failed", "it crashed"))
            seconds *= self.random.lognormal(0, self.noise)
            self.spent_s += min(seconds, limit_s)
            worker.epochs.append(Epoch(seconds, 0))
            return seconds <= limit_s

        return SimpleNamespace(
            worker=worker, wall_s=0, try_epoch=try_epoch, await_start=lambda beside: None
        )


@pytest.fixture
def raced(monkeypatch):
    planned, engine = plan("pure_torch:tuned", seed=7, batch_size=7), Engine()
    monkeypatch.setattr(race, "has_room", lambda *_: True)
    monkeypatch.setattr(engine.tuner, "remember", lambda *_: None)

    def run(machine, thorough=False):
        monkeypatch.setattr(race, "Runner", machine)
        choice = engine.tuner.search(planned, planned.contenders[0], 20, thorough)
        assert not machine.alive
        return choice

    return run


def test_a_candidate_that_is_twice_as_slow_is_never_chosen(raced):
    def seconds(options):
        return 0.2 if options["small_maps"] else 0.1

    choices = [raced(Machine(seconds, noise=0.2, seed=seed)) for seed in range(300)]
    assert not any("small_maps" in choice.options for choice in choices)


def test_stock_wins_unless_it_is_beaten(raced):
    choice = raced(Machine(lambda options: 0.99 if options["fused"] else 1))
    assert choice.options == {} and not choice.runners_up and len(choice.steps) == 5


@pytest.mark.parametrize(("with_onednn", "kept"), [(0.99, False), (0.9, True)])
def test_mkl_stays_where_it_is_as_fast(raced, with_onednn, kept):
    choice = raced(Machine(lambda o: (2 - o["fused"]) * (with_onednn if o["onednn_matmul"] else 1)))
    assert "fused" in choice.options and ("onednn_matmul" in choice.options) == kept


def test_two_changes_that_help_in_one_heat_are_combined(raced):
    def seconds(options):
        return (
            1
            - 0.5 * options["fused"]
            + 0.1 * options["small_maps"]
            + 0.2 * (options["layout"] == "channels_last")
        )

    choice = raced(Machine(seconds))
    assert "fused" in choice.options and not {"layout", "small_maps"} & choice.options.keys()
    assert choice.runners_up[-1] == {}


def test_a_candidate_far_behind_is_stopped_in_its_first_steps(raced):
    machine = Machine(lambda options: 0.1 if options["fused"] else 1000)
    choice = raced(machine)
    assert "fused" in choice.options and machine.spent_s < 30


def test_a_preset_that_fails_is_rescued_by_a_variant(raced):
    choice = raced(Machine(lambda o: None if o["small_maps"] else 1 if o["fused"] else 2))
    assert choice.steps[0].outcome == "failed: it crashed"
    assert "fused" in choice.options and "small_maps" not in choice.options


def test_workers_that_do_not_fit_together_race_one_after_another(raced, monkeypatch):
    monkeypatch.setattr(Plan, "one_process_at_a_time", True)
    machine = Machine(lambda options: 1 if options["fused"] else 2)
    assert "fused" in raced(machine).options and machine.most_alive == 1


def test_a_planted_slow_option_loses_with_real_workers(tmp_path):
    slowed = """
    from pure_torch.pipeline import Pipeline
    build, batches = Pipeline.__init__, Pipeline.batches
    def noting(self, workload, device, options, record):
        build(self, workload, device, options, record)
        self.pause = 0.3 if options["fused"] else 0.15
    Pipeline.__init__ = noting
    Pipeline.batches = lambda self, epoch: time.sleep(self.pause) or batches(self, epoch)
    """
    python = interpreter(tmp_path / "python", slowed)
    planned = plan(f"pure_torch:tuned,python={python}", model="mlp", samples=32)
    choice = Engine().tuner.choose(planned, planned.contenders[0], may_race=True)
    assert choice.options == {}
    raced = [step.change for step in choice.steps]
    assert raced == ["the preset", "stock", "onednn_matmul=off"], "the rest are idle"


def run(folder, *contenders, resume=False, **flags):
    given = FLAGS | ({"contenders": contenders} if contenders else {}) | flags
    return api.execute("run", given, folder, resume)[0]


def test_the_choice_is_remembered_for_the_same_work_only(workers, tmp_path):
    def races(**flags):
        before = len(workers.raced)
        (found,) = run(
            tmp_path / str(len(workers.order)), "pure_torch:tuned", rounds=1, **flags
        ).contenders
        assert found.choice.remembered == (len(workers.raced) == before) and found.trials
        return not found.choice.remembered

    assert races() and not races() and not races(samples=32, seed=1)
    assert races(batch_size=8) and races(precision="bfloat16") and races(threads=1)


def test_resuming_keeps_the_options_whatever_a_new_race_would_say(workers, tmp_path, cache):
    workers.lap_s = lambda options: (
        1 if options["layout"] == "channels_first" and options["fused"] else 2
    )
    (before,) = run(tmp_path, "pure_torch:tuned", rounds=1).contenders
    shutil.rmtree(cache / "tuned")
    workers.lap_s = lambda options: 1
    (after,) = run(tmp_path, resume=True, rounds=2).contenders
    assert after.options == before.options and len(after.trials) == 2
    assert (after.options["fused"], after.options["layout"]) == (True, "channels_first")


def test_a_contenders_own_options_override_the_choice(workers, tmp_path):
    run_ = run(tmp_path, "pure_torch:tuned,fused=off,pipeline=per_sample", rounds=1)
    options = run_.contenders[0].options
    assert (options["bias_last"], options["fused"], options["pipeline"]) == (
        True,
        False,
        "per_sample",
    )


def test_a_winner_that_fails_parity_gives_way(workers, monkeypatch):
    def check(verifier, planned, contenders, reuse, nodes):
        for contender in contenders:
            wrong = contender.options["bias_last"]
            checks = [Check(check="logits", error=wrong, tolerance=0.5)]
            yield contender, Verification(checks, "logits is off" if wrong else None, "cpu")

    monkeypatch.setattr(verify.Verifier, "verify", check)
    results = Engine().run(plan("pure_torch:tuned", rounds=1))
    (found,) = results.contenders
    assert found.ranked and not found.options["bias_last"] and results.work == "same"
    assert "goes without its fastest options, because logits is off" in results.warnings[-1]


def test_a_choice_that_proves_slower_is_disowned_and_forgotten(workers, tmp_path):
    workers.before = lambda job: setattr(
        workers, "seconds", 1 + job.assignment.options["bias_last"]
    )
    text = " ".join(str(run(tmp_path / "a", rounds=3)).split())
    assert text.startswith("MISTUNED: pure_torch:tuned is slower") and "What to change" not in text
    assert not run(tmp_path / "b", "pure_torch:tuned", rounds=1).contenders[0].choice.remembered


def test_where_nothing_races_an_unmeasured_preset_says_so(workers):
    planned = plan("keras_tf:tuned")
    planned = replace(planned, device=replace(planned.device, id="cuda:0"))
    assert "has not been measured on cuda" in " ".join(Engine().check(planned).warnings)
    assert not workers.raced


def timed_by(workers, stock_noise=0.0, tuned_noise=0.0):
    random = np.random.default_rng(0)

    def before(job):
        name, tuned = job.assignment.implementation, job.assignment.options["bias_last"]
        level = {"pure_torch": (4, 1), "keras_torch": (3, 3), "keras_tf": (2, 1.5)}[name][tuned]
        workers.seconds = level * random.lognormal(0, tuned_noise if tuned else stock_noise)

    workers.before = before


def test_the_default_run_gives_both_answers(workers, tmp_path, capsys):
    timed_by(workers)
    results = run(tmp_path)
    text = " ".join(str(results).split())
    assert "As written: keras_tf is fastest. It is 1.50 times as fast as keras_torch" in text
    assert (
        "At their best: pure_torch:tuned is fastest. It is 1.50 times as fast as keras_tf:tuned"
        in text
    )
    assert "Tuning makes pure_torch 4.00 times and keras_tf 1.33 times as fast." in text
    assert "Tuning is not shown to help keras_torch." in text
    assert "use a fused optimizer" in text and "See keras_tf_tuned.py." in text
    assert (tmp_path / "keras_tf_tuned.py").exists() and len(results.comparisons) == 9
    progress = " ".join(capsys.readouterr().err.split())
    assert progress.index("Provisional epoch times (unchecked)") < progress.index("tuning")
    assert progress.count("Provisional") == progress.count("(unchecked)") == 2
    assert "at their best, " in progress and "fastest" not in progress


@pytest.mark.parametrize("noisy", ["stock_noise", "tuned_noise"])
def test_rounds_go_to_the_answer_that_is_still_wide(noisy, workers, tmp_path):
    timed_by(workers, **{noisy: 0.025})
    parts = run(tmp_path).answers().values()
    written, best = ({len(c.trials) for c in part.contenders} for part in parts)
    quiet, wide = (best, written) if noisy == "stock_noise" else (written, best)
    assert len(quiet) == len(wide) == 1 and min(wide) > min(quiet) >= 5


def test_named_contenders_and_replicas_get_one_answer(workers, tmp_path):
    assert not run(tmp_path / "a", "pure_torch", "pure_torch:tuned", rounds=1).has_two_answers
    assert len(run(tmp_path / "b", replicas=2, rounds=1).contenders) == 3


def test_a_sweep_names_the_winner_of_each_answer(workers, tmp_path):
    timed_by(workers)
    text = " ".join(str(run(tmp_path, batch_size="8,16")).split())
    assert "As written: keras_tf is fastest in every workload." in text
    assert "At their best: pure_torch:tuned is fastest in every workload." in text


def test_the_report_says_when_compiling_pays(workers, tmp_path):
    timed_by(workers)
    results = run(tmp_path, "pure_torch", "pure_torch:tuned", rounds=3)
    for step in results.contenders[1].choice.steps:
        step.warm_up_s = 1 if step.change == "stock" else 60
    assert "faster 20 epochs" in " ".join(str(results).split())
