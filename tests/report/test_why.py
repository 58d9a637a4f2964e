"""What `explain` says of profiles whose true causes are known."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import suite
from suite import BadInput
from suite.contract.profile import FORWARD, OVERHEAD, UNKNOWN, Cost, MissedPath, Place, Profile
from suite.profiling import kinds
from suite.report.study_page import page_of
from suite.results import store
from suite.results.breakdown import break_down
from suite.results.schema import Choice, SearchStep
from suite.results.study import Study
from suite.studies.commands import as_html, as_text
from tests.fake_results import MACHINE, results
from tests.report.test_reports import Parsed

KINDS = {"conv": kinds.CONVOLUTIONS, "pool": kinds.POOLING, "lstm": kinds.RECURRENT}
EVEN = {"conv": 4, "pool": 2, "lstm": 3, OVERHEAD: 1}
#: `fake_results` has so many in an epoch.
STEPS = 8


def profile(milliseconds, missed=()):
    places, costs = [], []
    for name, time in milliseconds.items():
        is_layer = name not in (OVERHEAD, UNKNOWN)
        places.append(
            Place(name, "Layer", name, KINDS.get(name, ""), 10**5) if is_layer else Place(name)
        )
        kind = kinds.BETWEEN if name == OVERHEAD else KINDS.get(name, kinds.COMPILED)
        phase = FORWARD if is_layer else name
        costs.append(Cost((len(places) - 1,), phase, kind, f"{name}_kernel", time / 1e3))
    return Profile("torch", tuple(places), tuple(costs), missed)


def study(slow, fast=EVEN, missed=(), noise=0.002, seed=0, profiled=None, **fields):
    """`profiled` is what the profiler sees of the slow contender, if that is not the truth."""
    random = np.random.default_rng(seed)
    rounds = {
        name: [{k: t * random.lognormal(0, noise) for k, t in times.items()} for _ in range(4)]
        for name, times in {"keras_torch": slow, "pure_torch": fast}.items()
    }
    epochs = {name: [STEPS * sum(r.values()) / 1e3 for r in own] for name, own in rounds.items()}
    run = results(epochs, ceiling_gflops=32.0)
    for contender, own in zip(run.contenders, rounds.values(), strict=True):
        for trial, times in zip(contender.trials, own, strict=True):
            is_slow = contender.name == "keras_torch"
            trial.profile = profile(profiled or times, missed) if is_slow else profile(times)
    return Study(kind="explain", machine=MACHINE, runs={"steps": run}, **fields)


def answer(*arguments, **keywords):
    (text,) = page_of(study(*arguments, **keywords)).answer
    assert len(re.findall(r"\.( |$)", text)) <= 3
    return text


@given(st.sampled_from(list(KINDS)), st.floats(0.6, 1), st.floats(5, 100), st.integers(0, 99))
def test_a_planted_layer_is_named_first_with_its_share(layer, share, gap, seed):
    slow = EVEN | {layer: EVEN[layer] + share * gap, OVERHEAD: 1 + (1 - share) * gap}
    found = re.search(r"step\. The layer (\w+) makes up (\d+)%", answer(slow, seed=seed))
    assert found[1] == layer and int(found[2]) == pytest.approx(100 * share, abs=1.5)


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.002, 0.05, 0.3]))
@settings(max_examples=100)
def test_no_cause_is_named_without_a_gap_that_the_interval_shows(seed, noise):
    made = study(EVEN, noise=noise, seed=seed)
    (text,), (pair,) = page_of(made).answer, made.runs["steps"].comparisons
    assert ("no cause is named" in text) == (pair.verdict in ("tied", "inconclusive"))


def test_a_layer_that_is_slower_in_only_some_rounds_is_not_blamed():
    made = study(EVEN | {"conv": 24})
    made.runs["steps"].contenders[0].trials[0].profile = profile(EVEN | {"conv": 3, "pool": 23})
    assert "No one layer or kind of operation is shown" in page_of(made).answer[0]


def test_time_that_the_faster_one_cannot_attribute_is_not_counted_as_a_lead():
    text = answer(EVEN | {"conv": 14}, {"conv": 1, "pool": 2, "lstm": 3, OVERHEAD: 1, UNKNOWN: 3})
    assert "The layer conv makes up at least 100% of the gap" in text


def test_the_profilers_own_cost_is_not_blamed_on_the_framework():
    assert "100% of the gap is in time between" in answer(EVEN | {OVERHEAD: 6})
    slow = {"conv": 4.8, "pool": 2.4, "lstm": 3.6, OVERHEAD: 1.2}
    assert "between operations" not in answer(slow, profiled=slow | {OVERHEAD: 5})


def test_a_missed_fast_path_and_an_option_are_named_only_where_they_matter():
    missed = (MissedPath(kinds.RECURRENT, "has no fused kernel"),)
    steps = [
        SearchStep(change="the preset", contender="", speedup=2, outcome="kept"),
        SearchStep(change="stock", contender="", epoch_s=3, outcome="kept"),
        SearchStep(change="inplace", contender="", speedup=0.5, outcome="dropped"),
        SearchStep(change="fused", contender="", speedup=1.5, outcome="kept"),
    ]
    races = {"keras_torch": Choice(options={"fused_lstm": True, "fused": True}, steps=steps)}
    assert answer(EVEN | {"lstm": 13}, missed=missed, races=races).endswith(
        "keras_torch has no fused kernel; keras_torch:tuned was about 3.0 times as fast in its "
        "race, enough to close the gap, and uses fused_lstm there."
    )
    assert answer(EVEN | {"pool": 42}, missed=missed, races=races).endswith(
        "pass. keras_torch:tuned was about 3.0 times as fast in its race."
    )
    assert "epochbench tune keras_torch" in answer(EVEN | {"pool": 42})


def test_an_unfused_layer_is_named_although_its_time_lies_between_its_operations():
    made = study(EVEN | {"lstm": 13}, missed=(MissedPath(kinds.RECURRENT, "has no fused kernel"),))
    for trial in made.runs["steps"].contenders[0].trials:
        costs = [*trial.profile.costs]
        costs[2] = replace(costs[2], phase=OVERHEAD, kind=kinds.BETWEEN)
        trial.profile = replace(trial.profile, costs=tuple(costs))
    assert "between operations. keras_torch has no fused kernel" in page_of(made).answer[0]


def test_the_pieces_of_a_fused_operation_count_as_its_kind():
    made = study(EVEN | {"conv": 5})
    for trial in made.runs["steps"].contenders[0].trials:
        costs = [*trial.profile.costs]
        costs[2] = replace(costs[2], kind=kinds.PRODUCTS)
        trial.profile = replace(trial.profile, costs=tuple(costs))
    assert kinds.PRODUCTS not in as_text(made) and "The layer conv" in page_of(made).answer[0]


def test_without_a_profile_no_cause_is_named():
    made = study(EVEN | {"conv": 24})
    for trial in made.runs["steps"].contenders[0].trials:
        trial.profile = None
    assert "because keras_torch could not be profiled" in page_of(made).answer[0]


def test_a_layer_that_one_port_lacks_is_counted_with_the_one_before():
    made = study({"conv": 4, "extra": 10, "pool": 2, "lstm": 3, OVERHEAD: 1})
    rows = break_down(made.runs["steps"]).contenders["keras_torch"].mean(lambda e: e.rows)
    assert rows["conv",] == pytest.approx(0.014, rel=0.01)
    (text,) = page_of(made).answer
    assert "The layer conv, with extra, makes up 100%" in text and "pass of extra." in text
    assert re.search(r"^conv, with extra +4\.0", as_text(made), re.MULTILINE)


def test_a_generated_ports_own_layer_is_not_named():
    made = study({"conv": 4, "extra": 10, "pool": 2, "lstm": 3, OVERHEAD: 1})
    run = made.runs["steps"]
    run.workload.model.generated = "keras"
    for trial in run.contenders[0].trials:
        trial.profile = replace(trial.profile, api="keras")
    assert "The layer conv makes up 100%" in page_of(made).answer[0]


def test_a_layer_that_is_named_is_shown_however_many_are_slower():
    large = {f"large{number}": 20 for number in range(12)}
    made = study(large | {"small": 11}, large | {"small": 1}, noise=0)
    assert "The layer small" in page_of(made).answer[0]
    assert re.search(r"^small +1\.00", as_text(made), re.MULTILINE) and "2 more" in as_text(made)


@pytest.mark.parametrize("fusing", [0, 1])
def test_work_that_a_compiler_moved_between_layers_is_not_blamed(fusing):
    """One contender runs conv and pool as one kernel, and only the overhead really differs."""
    made = study(EVEN | {OVERHEAD: 2})
    for trial in made.runs["steps"].contenders[fusing].trials:
        conv, pool, *rest = trial.profile.costs
        both = replace(conv, places=(0, 1), seconds=conv.seconds + pool.seconds)
        trial.profile = replace(trial.profile, costs=(both, *rest))
    assert "is in time between operations" in page_of(made).answer[0]


@pytest.mark.parametrize(("slow", "cause"), [({OVERHEAD: 7}, "between"), ({"conv": 10}, "conv")])
def test_on_a_gpu_the_profilers_cost_does_not_shrink_the_kernels(slow, cause):
    """The faster contender's host is much slower under the profiler, as when XLA drops graphs."""
    made = study(EVEN | slow, noise=0)
    run = made.runs["steps"]
    run.device = "cuda:0"
    for contender in run.contenders:
        contender.device = run.device
    for trial in run.contenders[1].trials:
        trial.profile = profile(EVEN | {OVERHEAD: 30})
    rows = break_down(run).contenders["pure_torch"].mean(lambda entry: entry.layer)
    assert rows == pytest.approx({name: time / 1e3 for name, time in EVEN.items()})
    page = page_of(made)
    assert "100% of the gap" in page.answer[0] and cause in page.answer[0]
    assert not any("overstated" in warning for warning in page.warnings)


def test_the_page_has_bars_and_shares_of_the_ceiling_and_a_name_stays_text():
    name = "<script>\x1b[2J"
    made = study({name: 9, UNKNOWN: 1}, {name: 4, UNKNOWN: 1}, noise=0)
    page, text = as_html(made), as_text(made)
    assert page.count('class="bar p') >= 4 and "script" not in Parsed(page).tags
    assert "4.00 (10%)" in text and "(not attributed)" in text and "\x1b" not in text


def test_a_profile_that_names_a_missing_place_is_damaged(tmp_path):
    run = study(EVEN).runs["steps"]
    run.contenders[0].trials[0].profile = Profile("torch", (), (Cost((3,), "", "", "", 1.0),))
    (tmp_path / "results.json").write_text(store.as_json(run))
    with pytest.raises(BadInput, match="damaged"):
        suite.load(tmp_path)
