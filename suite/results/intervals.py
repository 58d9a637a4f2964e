"""Intervals and verdicts.

The process is the unit of replication: epochs of one process share its luck with memory and
cores, and an interval over them calls identical code different. So each trial gives one number,
and ratios are paired by round, which cancels the machine's slow drift.

A run that stops once its intervals are narrow tends to stop when its spread is small by luck. So
stopping counts as one more look, and gets its own share of the 5%.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations

from scipy.special import stdtrit

from suite.results.schema import Comparison, ContenderResult, Estimate, Results, Verdict

ALPHA = 0.05


@cache
def _t(freedom: float, looks: int) -> float:
    """Widened so that all of `looks` intervals hold together 95% of the time (Bonferroni)."""
    return float(stdtrit(freedom, 1 - ALPHA / (2 * looks)))


def _around(centre: float, half_width: float | None) -> Estimate:
    if half_width is None:
        return Estimate(estimate=math.exp(centre))
    low, high = (math.exp(centre + sign * min(half_width, 30)) for sign in (-1, 1))
    return Estimate(estimate=math.exp(centre), low=low, high=high)


def _spread(logs: Sequence[float]) -> float:
    mean = statistics.fmean(logs)
    return math.sqrt(sum((value - mean) ** 2 for value in logs) / (len(logs) - 1))


def _half_width(spread: float, count: int, looks: int) -> float:
    return _t(count - 1, looks) * spread / math.sqrt(count)


def geometric_mean(values: Sequence[float], looks: int = 1) -> Estimate:
    logs = [math.log(value) for value in values]
    half_width = _half_width(_spread(logs), len(logs), looks) if len(logs) > 1 else None
    return _around(statistics.fmean(logs), half_width)


def resolved(low: float | None, high: float | None, resolution: float) -> bool:
    return low is not None and high is not None and math.sqrt(high / low) - 1 <= resolution


def verdict(ratio: Estimate, resolution: float) -> Verdict:
    if ratio.high is not None and ratio.high < 1:
        return "faster"
    if ratio.low is not None and ratio.low > 1:
        return "slower"
    return "tied" if resolved(ratio.low, ratio.high, resolution) else "inconclusive"


def compare(
    names: tuple[str, str],
    a: Mapping[int, float],
    b: Mapping[int, float],
    looks: int,
    resolution: float,
) -> Comparison | None:
    """`a` and `b` are seconds by round. None if they have no round in common."""
    ratios = [a[round] / b[round] for round in a if round in b]
    if not ratios:
        return None
    ratio = geometric_mean(ratios, looks)
    found, needed = verdict(ratio, resolution), None
    if found == "inconclusive" and len(ratios) > 1:
        spread, wanted = _spread([math.log(r) for r in ratios]), math.log1p(resolution)
        needed = max(len(ratios) + 1, int((2 * spread / wanted) ** 2 * 0.9))
        while _half_width(spread, needed, looks) > wanted:
            needed += 1 + needed // 20
    return Comparison(
        a=names[0],
        b=names[1],
        ratio=ratio.estimate,
        low=ratio.low,
        high=ratio.high,
        verdict=found,
        rounds=len(ratios),
        rounds_needed=needed,
    )


def compare_unpaired(a: Sequence[float], b: Sequence[float], looks: int) -> Estimate:
    """Welch's interval for the ratio of two separate runs."""
    logs = [[math.log(value) for value in values] for values in (a, b)]
    centre = statistics.fmean(logs[0]) - statistics.fmean(logs[1])
    if min(len(a), len(b)) < 2:
        return _around(centre, None)
    u, v = (_spread(values) ** 2 / len(values) for values in logs)
    if u + v < 1e-24:
        return _around(centre, 0)
    freedom = (u + v) ** 2 / (u**2 / (len(a) - 1) + v**2 / (len(b) - 1))
    return _around(centre, _t(freedom, looks) * math.sqrt(u + v))


def break_even(a: ContenderResult, b: ContenderResult) -> int | None:
    """The shortest job, in epochs, that the one with the faster epochs finishes first."""
    fast, slow = sorted((a, b), key=lambda contender: contender.seconds)
    behind_s, gain_s = fast.job_s(1) - slow.job_s(1), slow.seconds - fast.seconds
    if behind_s < 0:
        return 1
    return 2 + int(behind_s / gain_s) if gain_s else None


def summarize(results: Results) -> None:
    """Work out every estimate and comparison from the trials."""
    for contender in results.contenders:
        times = list(contender.by_round().values()) if contender.status == "ok" else []
        contender.epoch_s = geometric_mean(times) if times else None
    ranked = [contender for contender in results.contenders if contender.ranked]
    pairs = [
        (a, b)
        for a, b in combinations(ranked, 2)
        if a.device == b.device and results.baseline in (None, a.name, b.name)
    ]
    looks = len(pairs) + results.may_stop_early
    found = (
        compare((a.name, b.name), a.by_round(), b.by_round(), looks, results.resolution)
        for a, b in pairs
    )
    results.comparisons = [comparison for comparison in found if comparison]
    for comparison in results.comparisons:
        if comparison.verdict in ("faster", "slower"):
            a, b = results.contender(comparison.a), results.contender(comparison.b)
            comparison.break_even_epochs = break_even(a, b)
