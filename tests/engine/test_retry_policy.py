"""A disturbance or a failure costs a round, not the run. The workers are a stand-in."""

import itertools

import pytest

from suite.engine import disturbance
from suite.engine.engine import Engine
from suite.engine.turns import MostlyWaiting, NotEnoughMemory
from suite.studies import commands
from suite.studies.commands import as_text
from suite.workers.handle import WorkerFailed
from tests.running import plan

THREE = ("pure_torch", "keras_torch", "keras_tf")
schedules = pytest.mark.parametrize("schedule", ["turns", "serial"])


def text(results):
    return " ".join(as_text(results).split())


def rounds(results):
    return [list(contender.by_round()) for contender in results.contenders]


def failing(workers, attempts, failure=None):
    """keras_tf fails in these of its attempts, counted from 0."""
    counter = itertools.count()

    def before(job):
        if job.assignment.implementation == "keras_tf" and next(counter) in attempts:
            raise failure or WorkerFailed("failed", "it hung")

    workers.before = before


@schedules
def test_a_round_that_the_machine_slept_through_is_redone(workers, monkeypatch, schedule):
    monkeypatch.setattr(disturbance, "slept_s", lambda: 60 if len(workers.order) >= 6 else 0)
    results = Engine().run(plan(*THREE, rounds=2, schedule=schedule))
    assert len(workers.order) == 9 and rounds(results) == [[0, 1]] * 3
    assert "1 round was thrown away: 1 because the run was paused" in text(results)


@schedules
def test_a_round_beside_other_programs_is_redone(workers, monkeypatch, schedule):
    monkeypatch.setattr(disturbance, "busy_cpu_s", lambda: 10 if len(workers.order) >= 3 else 0)

    def before(job):
        workers.seconds, workers.ceiling = (20, 500) if len(workers.order) == 2 else (3, 100)

    workers.before = before
    results = Engine().run(plan(*THREE, rounds=3, schedule=schedule))
    assert results.redone == ["busy"] and rounds(results) == [[0, 1, 2]] * 3
    assert {trial.median_s for c in results.contenders for trial in c.trials} == {3}
    assert results.ceiling_gflops == 100 and "DISTURBED" not in text(results)


def test_a_machine_that_stays_busy_gets_an_answer_under_an_alert(workers, monkeypatch):
    monkeypatch.setattr(disturbance, "busy_cpu_s", itertools.count(0, 10).__next__)
    engine = Engine()
    results = engine.run(plan(*THREE, rounds=2))
    assert results.redone == ["busy"] * 3 and rounds(results) == [[0, 1]] * 3
    assert text(results).startswith("DISTURBED: other programs kept the machine busy during 2")
    assert results.ceiling_gflops is None
    assert engine.run(plan(*THREE, rounds=2)).redone == [], "a study's next run redoes nothing"


@schedules
def test_a_failed_trial_is_tried_again(workers, schedule):
    failing(workers, {1, 3})
    results = Engine().run(plan(*THREE, rounds=3, schedule=schedule))
    assert rounds(results) == [[0, 1, 2]] * 3 and commands.succeeded(results)
    assert "keras_tf had 2 failed trials and was tried again" in text(results)


@schedules
def test_good_trials_outlive_their_contender_and_resume_tries_it_again(workers, tmp_path, schedule):
    failing(workers, {2, 3})
    results = Engine().run(plan(*THREE, rounds=3, schedule=schedule), tmp_path)
    assert rounds(results) == [[0, 1, 2], [0, 1, 2], [0, 1]] and not commands.succeeded(results)
    assert len(results.comparisons) == 3
    assert text(results).startswith("keras_tf failed after 2 good trials, on which it is ranked")
    results = Engine().run(plan(*THREE, rounds=3, schedule=schedule), tmp_path)
    assert rounds(results)[2] == [0, 1, 3] and commands.succeeded(results)


def test_resume_gives_a_round_to_one_that_failed_even_when_the_rule_is_met(workers, tmp_path):
    failing(workers, {2, 3})
    Engine().run(plan(*THREE, rounds=3), tmp_path)
    assert rounds(Engine().run(plan(*THREE, rounds=2), tmp_path))[2] == [0, 1, 3]


def test_one_that_never_ran_is_unranked_until_a_resume_catches_it_up(workers, tmp_path):
    failing(workers, {0, 1})
    first = Engine().run(plan(*THREE, rounds=2), tmp_path).contender("keras_tf")
    assert (first.status, first.reason, first.trials) == ("failed", "it hung", [])
    results = Engine().run(plan(*THREE, rounds=2), tmp_path)
    assert rounds(results) == [[0, 1, 2, 3], [0, 1, 2, 3], [2, 3]]
    assert results.contender("keras_tf").reason is None and commands.succeeded(results)


def test_one_that_runs_out_of_memory_only_beside_others_makes_the_run_serial(workers):
    def before(job):
        if job.assignment.implementation == "keras_tf" and workers.together > 1:
            raise WorkerFailed("failed", "out of memory", out_of_memory=True)

    workers.before = before
    results = Engine().run(plan(*THREE, rounds=2))
    assert rounds(results) == [[0, 1]] * 3 and results.schedule == "serial"
    assert "keras_tf failed beside the others and ran alone" in text(results)


def test_one_that_runs_out_of_memory_alone_too_leaves_the_others_their_turns(workers):
    failing(workers, range(9), WorkerFailed("failed", "out of memory", out_of_memory=True))
    results = Engine().run(plan(*THREE, rounds=2))
    assert results.contender("keras_tf").status == "failed"
    assert "one after another" not in " ".join(results.warnings)
    assert results.contenders[0].trials[-1].turn == "slices"


@pytest.mark.parametrize(
    ("problem", "turn", "note"),
    [
        (NotEnoughMemory(), "serial", "may not fit in memory together"),
        (MostlyWaiting("keras_tf"), "epochs", "keras_tf spent much of its epochs waiting"),
    ],
)
def test_unsound_turns_give_way_and_say_so(workers, problem, turn, note):
    failing(workers, {0}, problem)
    results = Engine().run(plan(*THREE, rounds=2))
    assert {trial.turn for c in results.contenders for trial in c.trials} == {turn}
    assert note in text(results)
