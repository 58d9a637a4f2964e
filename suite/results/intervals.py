"""Confidence intervals for epoch times and their ratios, and the verdicts that follow.

The process is the unit of replication: epochs of one process share its luck with memory and
cores, and an interval over them calls identical code different. So each trial gives one number,
and ratios are paired by round, which cancels the machine's slow drift.

`looks` is the number of intervals that must hold together, which share the 5% (Bonferroni). A run
that stops once its intervals are narrow tends to stop when its spread is small by luck, so stopping
counts as one more look.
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
def t_quantile(freedom: float, looks: int) -> float:
    return float(stdtrit(freedom, 1 - ALPHA / (2 * looks)))


def _from_logs(centre: float, half_width: float | None) -> Estimate:
    if half_width is None:
        return Estimate(estimate=math.exp(centre))
    low, high = (math.exp(centre + sign * min(half_width, 30)) for sign in (-1, 1))
    return Estimate(estimate=math.exp(centre), low=low, high=high)


def _stdev(logs: Sequence[float]) -> float:
    mean = statistics.fmean(logs)
    return math.sqrt(sum((value - mean) ** 2 for value in logs) / (len(logs) - 1))


def _half_width(stdev: float, count: int, looks: int) -> float:
    return t_quantile(count - 1, looks) * stdev / math.sqrt(count)


def geometric_mean(values: Sequence[float], looks: int = 1) -> Estimate:
    logs = [math.log(value) for value in values]
    half_width = _half_width(_stdev(logs), len(logs), looks) if len(logs) > 1 else None
    return _from_logs(statistics.fmean(logs), half_width)


def resolved(low: float | None, high: float | None, resolution: float) -> bool:
    """Return whether the interval reaches no further than `resolution` from its centre."""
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
    """Compare two contenders' seconds by round. Return None if they have no round in common."""
    ratios = [a[round] / b[round] for round in a if round in b]
    if not ratios:
        return None
    ratio = geometric_mean(ratios, looks)
    outcome = verdict(ratio, resolution)
    needed = None
    if outcome == "inconclusive" and len(ratios) > 1:
        stdev, wanted = _stdev([math.log(r) for r in ratios]), math.log1p(resolution)
        needed = max(len(ratios) + 1, int((2 * stdev / wanted) ** 2 * 0.9))  # A low first guess.
        while _half_width(stdev, needed, looks) > wanted:
            needed += 1 + needed // 20
    return Comparison(
        a=names[0],
        b=names[1],
        ratio=ratio.estimate,
        low=ratio.low,
        high=ratio.high,
        verdict=outcome,
        rounds=len(ratios),
        rounds_needed=needed,
    )


def compare_unpaired(a: Sequence[float], b: Sequence[float], looks: int) -> Estimate:
    """Return the ratio of times from two separate runs, with Welch's interval."""
    logs = [[math.log(value) for value in values] for values in (a, b)]
    centre = statistics.fmean(logs[0]) - statistics.fmean(logs[1])
    if min(len(a), len(b)) < 2:
        return _from_logs(centre, None)
    u, v = (_stdev(values) ** 2 / len(values) for values in logs)
    if u + v < 1e-24:
        return _from_logs(centre, 0)
    freedom = (u + v) ** 2 / (u**2 / (len(a) - 1) + v**2 / (len(b) - 1))
    return _from_logs(centre, t_quantile(freedom, looks) * math.sqrt(u + v))


def break_even(a: ContenderResult, b: ContenderResult) -> int | None:
    """Return the fewest epochs after which the faster contender has made up for its start-up."""
    fast, slow = sorted((a, b), key=lambda contender: contender.seconds)
    behind_s = fast.job_s(1) - slow.job_s(1)
    gain_s = slow.seconds - fast.seconds
    if behind_s < 0:
        return 1
    return 2 + int(behind_s / gain_s) if gain_s else None


def summarize(results: Results) -> None:
    """Work out every estimate and comparison from the trials."""
    for contender in results.contenders:
        times = contender.round_times() if contender.status == "ok" else []
        contender.epoch_s = geometric_mean(times) if times else None
    ranked = [contender for contender in results.contenders if contender.ranked]
    pairs = [
        (a, b)
        for a, b in combinations(ranked, 2)
        if a.device == b.device and results.baseline in (None, a.name, b.name)
    ]
    if results.has_two_answers:
        pairs = [(a, b) for a, b in pairs if a.role == b.role or b.stock_name == a.name]
    looks = (len(pairs) + results.may_stop_early) * results.looks
    results.comparisons = []
    for a, b in pairs:
        if pair := compare((a.name, b.name), a.by_round(), b.by_round(), looks, results.resolution):
            if pair.verdict in ("faster", "slower"):
                pair.break_even_epochs = break_even(a, b)
            results.comparisons.append(pair)
