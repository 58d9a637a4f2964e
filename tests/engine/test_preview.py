"""The first trials run before parity, and count only after it."""

import pytest

from suite import api
from suite.engine import measure, verify
from suite.engine.engine import Engine
from suite.engine.parity_cache import Verification
from suite.engine.turns import NotEnoughMemory
from suite.results import store
from suite.results.schema import Check
from tests.running import plan


def test_trials_count_only_with_the_options_that_passed_parity(workers, monkeypatch, tmp_path):
    def check(verifier, planned, contenders, reuse, nodes):
        assert len(workers.order) == 3 and not any(
            c.trials for c in store.load(tmp_path).contenders
        )
        for contender in contenders:
            wrong = contender.options["bias_last"] or contender.name == "keras_tf"
            checks = [Check(check="logits", error=wrong, tolerance=0.5)]
            yield contender, Verification(checks, "logits is off" if wrong else None, "cpu")

    monkeypatch.setattr(verify.Verifier, "verify", check)
    workers.before = lambda job: setattr(
        workers, "seconds", 2 - job.assignment.options["bias_last"]
    )
    results = Engine().run(plan("pure_torch:tuned", "keras_torch", "keras_tf", rounds=1), tmp_path)
    assert [c.round_times() for c in results.contenders] == [[2], [2], []]
    assert workers.order == ["pure_torch", "keras_torch", "keras_tf", "pure_torch"]


@pytest.mark.parametrize(("room", "together", "note"), [(3, 3, "apart from"), (2, 1, "one after")])
def test_answers_that_do_not_fit_together_take_turns_apart(
    room, together, note, workers, monkeypatch, tmp_path
):
    def take_turns(specs, *arguments, **keywords):
        if len(specs) > room:
            assert keywords["start_alone"], "they would all have started at once"
            raise NotEnoughMemory
        return workers(specs, *arguments, **keywords)

    monkeypatch.setattr(measure, "take_turns", take_turns)
    results, _ = api.execute("run", {"device": "cpu", "samples": 64, "rounds": 3}, tmp_path, False)
    assert workers.together == together and note in results.warnings[-1]
    assert [len(contender.trials) for contender in results.contenders] == [3] * 6
