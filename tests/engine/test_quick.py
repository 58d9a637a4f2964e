"""`--quick`, with a stand-in for the workers."""

import pytest

from suite import BadInput, api
from suite.engine import disturbance, verify
from suite.engine.parity_cache import Verification
from suite.plan.rounds import StoppingRule
from suite.results.schema import Check
from suite.studies.commands import as_text

QUICK = {"device": "cpu", "quick": True}


def brief(results):
    return " ".join(as_text(results, verbose=False).split())


def test_it_times_a_few_steps_of_the_stock_contenders_and_says_so(workers, tmp_path):
    results, _ = api.execute("run", QUICK, tmp_path, False)
    assert [c.name for c in results.contenders] == ["pure_torch", "keras_torch", "keras_tf"]
    assert 0 < results.timed_steps < 12 and not workers.raced and results.work == "not_checked"
    assert not any(c.parity for c in results.contenders)
    assert brief(results).startswith("ROUGH") and "without --quick" in brief(results)


def test_a_busy_machine_gets_one_round_and_no_winner(workers, tmp_path, monkeypatch):
    def slow(job):
        workers.seconds = 1 + 9 * (job.assignment.implementation != "keras_tf")

    def busy(monitor, workers, last=False):
        assert "busy" not in monitor.redoable, "a round that is done again would overrun"
        monitor.disturbance = "busy"

    workers.before = slow
    monkeypatch.setattr(disturbance.DisturbanceMonitor, "check", busy)
    results, _ = api.execute("run", QUICK | {"max_minutes": 0.1}, tmp_path, False)
    assert len(workers.order) == 3 and "DISTURBED" in brief(results)
    assert "No winner can be named" in brief(results) and "fastest" not in brief(results)


def test_a_port_that_is_known_to_differ_is_not_ranked(workers, tmp_path, monkeypatch):
    wrong = Verification([Check(check="outputs", error=1, tolerance=0)], "it differs", "cpu")

    def mismatch(verifier, plan, contender):
        return wrong if contender.implementation == "keras_tf" else None

    def known(verifier, plan, contenders, reuse, nodes):
        yield from ((contender, wrong) for contender in contenders)

    monkeypatch.setattr(verify.Verifier, "mismatch", mismatch)
    monkeypatch.setattr(verify.Verifier, "verify", known)
    results, _ = api.execute("run", QUICK, tmp_path, False)
    assert [c.status for c in results.contenders] == ["ok", "ok", "parity_failed"]


def test_two_rounds_that_happen_to_agree_do_not_end_it():
    rule = StoppingRule(budget_s=45, min_rounds=1)
    assert [rule.done(rounds, [], 10, 5) for rounds in (1, 4, 5)] == [False, False, True]
    assert rule.done(1, [], 41, 5)


def test_other_questions_have_no_quick_answer(tmp_path):
    with pytest.raises(BadInput, match="Leave out --quick"):
        api.execute("run", QUICK | {"batch_size": "max"}, tmp_path, False)
    with pytest.raises(BadInput, match="Leave out quick"):
        api.measure("explain", (), tmp_path, False, QUICK)
