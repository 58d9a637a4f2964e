"""`report OLD NEW` and `--fail-slower`."""

import pytest

from suite import BadInput
from suite.report.change_page import change_page
from suite.results import store
from suite.results.change import between_runs, within_run
from tests.fake_results import MACHINE, noisy, results, steady
from tests.running import epochbench


@pytest.mark.parametrize(
    ("new", "status", "message"),
    [
        ({"a": steady(1.3), "b": steady(1)}, 1, "a is more than 10% slower: +30.0%"),
        ({"a": steady(1.05), "b": steady(1)}, 0, "a got slower: +5.0%"),
        ({"a": noisy(1.2), "b": steady(1)}, 1, "too noisy to tell whether a"),
        ({"a": steady(1)}, 1, "b has gone missing"),
    ],
)
def test_fail_slower(new, status, message, tmp_path):
    store.save(results({"a": steady(1), "b": steady(1)}), tmp_path / "old")
    store.save(results(new), tmp_path / "new")
    done = epochbench("report", tmp_path / "old", tmp_path / "new", "--fail-slower", "10")
    text = " ".join(done.stdout.split())
    assert done.returncode == status and message in text and "drift" in text


def test_comparing_names_what_differs_and_refuses_other_work():
    old, new = results({"a": steady(1)}), results({"a": steady(1)})
    old.contenders[0].versions, new.contenders[0].versions = {"torch": "1"}, {"torch": "2"}
    new.machine = MACHINE.model_copy(update={"cores": 8})
    assert between_runs(old, new).differences == ["cores (2 against 8)", "a's torch (1 against 2)"]
    new.workload.batch_size = 64
    with pytest.raises(BadInput, match=r"batch size \(128 against 64\)"):
        between_runs(old, new)


@pytest.mark.parametrize(
    ("new", "fails"),
    [(steady(1.3), True), (steady(0.7), False), (noisy(1), True), ([0.5], True), ([], True)],
)
def test_the_interleaved_gate(new, fails):
    changes = within_run(results({"old": [1] * 6, "new": new}))
    changes.record_failures(10)
    assert bool(changes.failures) == fails


@pytest.mark.parametrize(
    ("old", "new", "sentence"),
    [
        ([1], [10], "Whether a changed is open: it measured +900.0%, but one round gives no"),
        (steady(1), noisy(1), "Whether a changed is open"),
        (steady(1), steady(1), "a changed little, if at all (95% interval -0.3% to +0.3%)"),
        ([], [], "Nothing was compared"),
    ],
)
def test_missing_evidence_is_not_called_no_change(old, new, sentence):
    page = change_page(between_runs(results({"a": old}), results({"a": new})))
    assert page.answer[0].startswith(sentence)


@pytest.mark.parametrize(
    ("status", "others", "failures"),
    [
        ("failed", {}, ["a failed in the new run."]),
        ("parity_failed", {"b": steady(1)}, ["a failed in the new run."]),
        ("unavailable", {}, ["Nothing was compared, so a slowdown cannot be ruled out."]),
        ("unavailable", {"b": steady(1)}, []),
    ],
)
def test_the_gate_for_a_contender_that_neither_run_ranked(status, others, failures):
    run = results({"a": []} | others)
    run.contenders[0].status = status
    changes = between_runs(run, run)
    changes.record_failures(10)
    assert changes.failures == failures
