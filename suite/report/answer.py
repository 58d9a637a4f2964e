"""The sentences that open a run's report. They claim no more than the intervals show."""

import math
from itertools import combinations

from suite.report.page import counted, interval, listed, percent, ratio, seconds
from suite.results import standing
from suite.results.schema import Comparison, Results
from suite.text import format_duration

#: A longer run than this is no advice.
_WORTH_WAITING_S = 3600


def answer(results: Results) -> list[str]:
    """At most three sentences: who is fastest or tied, by how much, and what is still open."""
    ranking = results.ranking()
    if not ranking:
        return ["No contender was ranked."]
    if len(ranking) == 1:
        work = "to load an epoch" if results.workload.load_only else "an epoch"
        return [
            f"{ranking[0].name} takes {seconds(ranking[0].seconds)} {work}.",
            "Nothing else was ranked.",
        ]
    if not _pairs(results):
        return ["No winner can be named: no two of the ranked contenders were compared."]
    if not any(found.low for found in _pairs(results)):
        return ["No winner can be named: one round gives no interval.", "Use --rounds 5 or more."]
    if winner := standing.winner(results):
        sentences = [f"{winner} is fastest{_scope(results)}.", _lead(results, winner)]
    elif results.baseline and len(ranking) > 2:
        sentences = _against_baseline(results, results.baseline)
    else:
        sentences = _without_winner(results)
    return [*sentences, *_still_open(results)][:3]


def _pairs(results: Results) -> list[Comparison]:
    """Those on the run's device, with the quicker one first."""
    names = {contender.name for contender in results.ranking()}
    return [found.faster_first() for found in results.comparisons if found.a in names]


def _unsettled(results: Results) -> list[Comparison]:
    return [found for found in _pairs(results) if found.verdict == "inconclusive"]


def _scope(results: Results) -> str:
    some = len(results.ranking()) < len(results.contenders)
    return " at loading" * results.workload.load_only + " of those that were ranked" * some


def speed(found: Comparison, label: str = "95% interval ") -> str:
    turned = found.flipped()
    bounds = interval(turned.low, turned.high)
    return f"{ratio(turned.ratio)} times as fast as {found.b} ({label}{bounds})"


def _wins(results: Results, name: str) -> list[Comparison]:
    """The closest first."""
    wins = [found for found in _pairs(results) if found.a == name and found.verdict == "faster"]
    return sorted(wins, key=lambda found: -found.ratio)


def _lead(results: Results, winner: str) -> str:
    closest, *others = _wins(results, winner)
    if len(others) > 1:
        least = math.floor(100 * min(1 / (found.high or 1) for found in others)) / 100
        return f"It is {speed(closest)}, and at least {least:.2f} times as fast as the others."
    return f"It is {' and '.join([speed(closest), *(speed(found, '') for found in others)])}."


def _without_winner(results: Results) -> list[str]:
    front = standing.unbeaten(results)
    among = [results.comparison(a, b) for a, b in combinations(front, 2)]
    if len(front) < 2:
        leader = [*front, *standing.groups(results)[0]][0]
        rest = [c.name for c in results.ranking() if c.name != leader]
        level = [name for name in rest if not standing.is_faster(results, leader, name)]
        first = f"No clear winner: {leader} is not shown to be faster than {' or '.join(level)}."
    elif all(found and found.verdict == "tied" for found in among):
        first = f"{listed(front)} are tied for fastest{_scope(results)}{_gap(among)}."
    else:
        first = f"No clear winner: this run cannot separate {listed(front)}{_gap(among)}."
    wins = [found for name in front for found in _wins(results, name)]
    return [first, *(f"{found.a} is {speed(found)}." for found in wins[:1])]


def _gap(pairs: list[Comparison | None]) -> str:
    """The largest difference that their intervals allow, if that says something."""
    reach = max(max(p.high, 1 / p.low) if p and p.low and p.high else math.inf for p in pairs)
    if reach >= 2:
        return ""
    return f", with times that differ by at most {max(1, math.ceil(100 * (reach - 1)))}%"


def _against_baseline(results: Results, baseline: str) -> list[str]:
    against = [results.comparison(c.name, baseline) for c in results.ranking()]
    sentences = [
        f"{verdict.capitalize()} than {baseline}: {listed(names)}."
        for verdict in ("faster", "slower")
        if (names := [found.a for found in against if found and found.verdict == verdict])
    ]
    return sentences or [f"No contender is shown to differ from {baseline}."]


def _still_open(results: Results) -> list[str]:
    unsettled = _unsettled(results)
    if len(unsettled) == 1:
        return [f"Whether {unsettled[0].a} or {unsettled[0].b} is faster is still open."]
    return [f"The order of {len(unsettled)} pairs is still open."] if unsettled else []


def open_questions(results: Results) -> list[str]:
    """How large the unsettled differences can be, and what would settle them."""
    unsettled = _unsettled(results)
    sentences = [
        f"{found.a} may take from {percent(1 - found.low)} less to {percent(found.high - 1)} more "
        f"time than {found.b}."
        for found in (unsettled if len(unsettled) <= 3 else ())
        if found.low and found.high and found.high < 10
    ]
    if needed := max((found.rounds_needed or 0 for found in unsettled), default=0):
        total_s, goal = needed * results.round_s, f"{100 * results.resolution:g}%"
        sentences.append(
            f"Narrowing the open intervals to {goal} should take about {counted(needed, 'round')} "
            f"({format_duration(total_s)} in all): add --resume --rounds {needed}."
            if total_s <= _WORTH_WAITING_S
            else f"At this level of noise, narrowing the open intervals to {goal} would take over "
            "an hour. Try a quieter machine, or fewer --samples for shorter rounds."
        )
    return [" ".join(sentences)] if sentences else []
