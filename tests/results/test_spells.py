"""A ratio that moves with the machine's state is reported, and one that is only noisy is not."""

import re

import numpy as np
import pytest

from suite.report.study_page import page_of
from suite.results.spells import moving_ratio
from tests.fake_results import results


def run(seed, feels, noise, rounds=16):
    """A fast spell makes each contender so many times as fast as `feels` says."""
    random = np.random.default_rng(seed)
    fast = random.permutation(np.linspace(0, 1, rounds))
    times = {
        f"c{n}": (n + 1) / factor**fast * random.lognormal(0, spread, rounds)
        for n, (factor, spread) in enumerate(zip(feels, noise, strict=True))
    }
    return results(times)


@pytest.mark.parametrize(
    ("feels", "noise"),
    [([1, 1], [0.2, 0.01]), ([1.4] * 2, [0.01, 0.1]), ([1.4] * 3, [0.1, 0.01, 0.03])],
)
def test_noise_and_a_drift_that_all_feel_alike_are_not_reported(feels, noise):
    assert sum(bool(moving_ratio(run(seed, feels, noise))) for seed in range(200)) <= 10


def test_the_sentence_gives_the_range_of_a_ratio_that_moves():
    runs = [run(seed, [1.3, 1.05, 1.2], [0.01] * 3) for seed in range(50)]
    assert sum(bool(moving_ratio(each)) for each in runs) >= 48
    pattern = (
        r"c0 was (\S+) times as fast as c1 in the slowest round, and (\S+) times in the fastest"
    )
    found = re.search(pattern, page_of(runs[0]).answer[-1])
    assert [*map(float, found.groups())] == pytest.approx([2, 2 * 1.3 / 1.05], rel=0.03)


def test_a_movement_within_the_resolution_is_not_worth_a_sentence():
    assert not moving_ratio(run(0, [1.3, 1.27], [0, 0]))
