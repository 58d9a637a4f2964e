"""Finds a ratio of times that moves with the machine's speed, as in its fast and slow spells.

A round's speed is judged without the contender that is suspected of feeling it more, whose own
noise would otherwise pass for that. Its rival's noise can then only hide a connection.
"""

import math
import statistics
from dataclasses import dataclass
from itertools import permutations

from suite.results.intervals import t_quantile
from suite.results.schema import ContenderResult, Results

_FEWEST_ROUNDS = 4


@dataclass(frozen=True)
class MovingRatio:
    """How many times as fast as `b` the contender `a` was, in the slowest and the fastest round."""

    a: str
    b: str
    when_slow: float
    when_fast: float


def moving_ratio(results: Results) -> MovingRatio | None:
    """Return the answers' ratio that moves most, if that exceeds both noise and the resolution."""
    pairs = [
        (a, b)
        for part in results.answers().values()
        for a, b in permutations(part.ranking(), 2)
        if part.comparison(a.name, b.name)
    ]
    found = filter(None, (_fit(results, a, b, len(pairs)) for a, b in pairs))
    widest = max(found, key=lambda each: each.when_fast / each.when_slow, default=None)
    matters = widest and widest.when_fast / widest.when_slow > 1 + results.resolution
    return widest if matters else None


def _fit(
    results: Results, a: ContenderResult, b: ContenderResult, looks: int
) -> MovingRatio | None:
    own, rival = a.by_round(), b.by_round()
    if len(rounds := sorted(own.keys() & rival.keys())) < _FEWEST_ROUNDS:
        return None
    others = [(c.by_round(), c.seconds) for c in results.ranking() if c is not a]
    slowness = [
        statistics.fmean(math.log(times[r] / usual) for times, usual in others if r in times)
        for r in rounds
    ]
    leads = [math.log(rival[r] / own[r]) for r in rounds]
    if len(set(slowness)) == 1 or len(set(leads)) == 1:
        return None
    freedom = len(rounds) - 2
    t = t_quantile(freedom, looks)
    if -statistics.correlation(slowness, leads) <= t / math.sqrt(freedom + t**2):
        return None
    slope, intercept = statistics.linear_regression(slowness, leads)
    ends = (math.exp(intercept + slope * end) for end in (max(slowness), min(slowness)))
    return MovingRatio(a.name, b.name, *ends)
