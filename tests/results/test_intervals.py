import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from suite.contract.sampler import epoch_order
from suite.engine.engine import Engine
from suite.plan.rounds import StoppingRule, rotation
from suite.results.intervals import compare, compare_unpaired, summarize
from suite.results.schema import AS_WRITTEN, AT_THEIR_BEST
from tests.fake_results import noisy, results, steady
from tests.running import plan

seconds = st.lists(st.tuples(st.floats(0.01, 100), st.floats(0.01, 100)), min_size=2, max_size=12)


def simulate(random, true_s, noise, rule, round_s):
    """The verdicts with which a run of these contenders ends."""
    pairs = list(combinations(range(len(true_s)), 2))
    looks = len(pairs) + rule.may_stop_early
    times = [{} for _ in true_s]
    for round in range(1000):
        for contender, value in zip(times, random.lognormal(np.log(true_s), noise), strict=True):
            contender[round] = value
        if round + 1 < rule.required_rounds:
            continue
        found = [compare(("a", "b"), times[a], times[b], looks, rule.resolution) for a, b in pairs]
        if rule.done(round + 1, found, (round + 1) * round_s, round_s):
            return [comparison.verdict for comparison in found]


def false_winners(contenders, noise, round_s, runs):
    random, rule = np.random.default_rng(0), StoppingRule()
    ends = [simulate(random, np.ones(contenders), noise, rule, round_s) for _ in range(runs)]
    return np.mean([bool({"faster", "slower"} & set(verdicts)) for verdicts in ends])


# At these levels of noise, stopping on width does the most harm.
@pytest.mark.parametrize(
    ("contenders", "noise", "runs"), [(2, 0.06, 4000), (3, 0.04, 3000), (6, 0.02, 1500)]
)
@pytest.mark.parametrize("round_s", [35, 0.1], ids=["time runs out", "resolution is reached"])
def test_identical_contenders_rarely_get_a_winner(contenders, noise, runs, round_s):
    assert false_winners(contenders, noise, round_s, runs) <= 0.055


def ends_with_two_answers(random, noise, rounds_that_fit):
    """The verdicts of a default run of six identical contenders, in which an answer may rest."""
    roles = {str(number): (AS_WRITTEN, AT_THEIR_BEST)[number // 3] for number in range(6)}
    pairs = [
        (a, b) for a, b in combinations(roles, 2) if roles[a] == roles[b] or int(b) == int(a) + 3
    ]
    rule, times, wanted, spent = StoppingRule(), {name: {} for name in roles}, {*roles.values()}, 0
    for round in range(1000):
        for name in (name for name in roles if roles[name] in wanted):
            times[name][round] = random.lognormal(0, noise)
        spent += len(wanted) / 2
        if round + 1 >= rule.min_rounds:
            found = [compare((a, b), times[a], times[b], len(pairs) + 1, 0.05) for a, b in pairs]
            wanted = rule.roles_to_time(found, roles)
            if not wanted or spent >= rounds_that_fit:
                return {comparison.verdict for comparison in found}


@pytest.mark.parametrize(("noise", "rounds_that_fit"), [(0.02, 11), (0.035, 11), (0.035, 1000)])
def test_resting_answers_make_no_false_winners(noise, rounds_that_fit):
    random = np.random.default_rng(0)
    ends = [ends_with_two_answers(random, noise, rounds_that_fit) for _ in range(1200)]
    assert np.mean([bool({"faster", "slower"} & verdicts) for verdicts in ends]) <= 0.055


def test_the_engine_allows_for_stopping_as_the_simulation_does(workers):
    assert Engine().run(plan("pure_torch", "keras_tf")).may_stop_early
    assert not Engine().run(plan("pure_torch", "keras_tf", rounds=5)).may_stop_early
    (found,) = results({"a": noisy(1), "b": [1] * 6}, may_stop_early=True).comparisons
    times = dict(enumerate(noisy(1))), dict.fromkeys(range(6), 1)
    assert found == compare(("a", "b"), *times, 2, 0.05)


def test_ten_rounds_find_a_true_difference():
    random, rule = np.random.default_rng(0), StoppingRule(fixed_rounds=10)
    runs = [simulate(random, np.array([1, 1.3, 1.3]), 0.08, rule, 1) for _ in range(1000)]
    assert np.mean([run[:2] == ["faster", "faster"] for run in runs]) >= 0.95


def test_intervals_agree_with_scipy():
    a, b = [1.0, 1.2, 0.9, 1.1], [1.5, 1.4, 1.45, 1.9]
    paired = compare(("a", "b"), dict(enumerate(a)), dict(enumerate(b)), 3, 0.05)
    wanted = stats.ttest_rel(np.log(a), np.log(b)).confidence_interval(1 - 0.05 / 3)
    assert (paired.low, paired.high) == pytest.approx(np.exp(wanted))
    apart = compare_unpaired(a, b[:3], 1)
    wanted = stats.ttest_ind(np.log(a), np.log(b[:3]), equal_var=False).confidence_interval()
    assert (apart.low, apart.high) == pytest.approx(np.exp(wanted))


@given(seconds, st.floats(0.5, 2))
def test_a_ratio_ignores_drift_and_inverts_with_its_order(pairs, drift):
    a, b = (dict(enumerate(side)) for side in zip(*pairs, strict=True))
    found = compare(("a", "b"), a, b, 1, 0.05)
    a, b = ({round: value * drift**round for round, value in side.items()} for side in (a, b))
    turned = compare(("b", "a"), b, a, 1, 0.05).flipped()
    assert found.low <= found.ratio <= found.high
    assert (turned.low, turned.high) == pytest.approx((found.low, found.high), rel=1e-6)


@pytest.mark.parametrize(
    ("a", "verdict"),
    [
        (steady(0.8), "faster"),
        (steady(1.2), "slower"),
        (steady(1), "tied"),
        (noisy(1), "inconclusive"),
        ([0.1], "inconclusive"),
    ],
)
def test_verdicts(a, verdict):
    (found,) = results({"a": a, "b": [1] * 6}).comparisons
    assert found.verdict == verdict
    assert (found.low is None) == (len(a) == 1)


def test_an_inconclusive_pair_says_what_would_settle_it():
    (found,) = results({"a": steady(1, 0.1), "b": [1] * 6}).comparisons
    spread = np.std(np.log(steady(1, 0.1)), ddof=1)
    n = found.rounds_needed
    assert 0.045 < stats.t.ppf(0.975, n - 1) * spread / math.sqrt(n) <= math.log(1.05)


def test_failed_contenders_and_other_devices_are_not_compared():
    run = results({name: steady(1) for name in "abcd"})
    run.contender("c").status, run.contender("d").device = "parity_failed", "cuda:0"
    summarize(run)
    assert [(found.a, found.b) for found in run.comparisons] == [("a", "b")]
    assert {contender.name for contender in run.ranking()} == {"a", "b"}


def test_break_even():
    run = results({"a": [1] * 5, "b": [2] * 5}, startups={"a": 12.5, "b": 2})
    a, b = run.contenders
    assert run.comparisons[0].break_even_epochs == 12
    assert a.job_s(11) > b.job_s(11) and a.job_s(12) < b.job_s(12)


def test_stopping_looks_at_width_and_time_only():
    rule = StoppingRule()
    significant = results({"a": noisy(0.1), "b": [1] * 6}).comparisons
    narrow = results({"a": steady(1), "b": [1] * 6}).comparisons
    assert significant[0].verdict == "faster"
    assert not rule.done(6, significant, 100, 20)
    assert rule.done(6, significant, 290, 20)
    assert rule.done(5, narrow, 100, 20)
    assert not rule.done(4, narrow, 1000, 20)


@given(st.integers(1, 8), st.integers(0, 50))
def test_each_contender_takes_each_place(count, first):
    orders = [rotation(range(count), first + round) for round in range(count)]
    assert all(sorted(line) == list(range(count)) for line in [*orders, *zip(*orders, strict=True)])


@given(st.integers(0, 2**32 - 1), st.integers(0, 1000), st.integers(20, 500))
def test_an_order_is_a_permutation_that_seed_and_epoch_decide(seed, epoch, samples):
    order = epoch_order(seed, epoch, samples).tolist()
    assert sorted(order) == list(range(samples))
    assert order == epoch_order(seed, epoch, samples).tolist()
    assert order != epoch_order(seed, epoch + 1, samples).tolist()
    assert order != epoch_order(seed + 1, epoch, samples).tolist()
