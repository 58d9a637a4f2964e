"""The sentences that open a run's report. They claim no more than the intervals show."""

import math
from itertools import combinations

from suite.report.page import listed, percent, ratio, ratio_cells, seconds
from suite.results import standing
from suite.results.schema import Comparison, Results
from suite.results.spells import moving_ratio
from suite.text import counted, format_duration

#: More rounds are suggested only if the run would then take no longer than this.
_WORTH_WAITING_S = 3600


def answer(results: Results) -> list[str]:
    """Say in at most three sentences who is fastest or tied, by how much, and what is open."""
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
    if not any(pair.low for pair in _pairs(results)):
        remedy = [] if results.quick else ["Use --rounds 5 or more."]
        return ["No winner can be named: one round gives no interval.", *remedy]
    if winner := standing.winner(results):
        sentences = [f"{winner} is fastest{_scope(results)}.", _lead(results, winner)]
    elif results.baseline and len(ranking) > 2:
        sentences = _against_baseline(results, results.baseline)
    else:
        sentences = _without_winner(results)
    return [*sentences, *_still_open(results)][:3]


def answers(results: Results) -> list[str]:
    """Return one paragraph for each of the run's answers."""
    return [
        (f"{role.capitalize()}: " if role else "") + " ".join(answer(part))
        for role, part in results.answers().items()
    ]


def moves_with_the_machine(results: Results) -> list[str]:
    if not (found := moving_ratio(results)):
        return []
    return [
        "The machine's speed changed during the run, and the answer with it: by the trend, "
        f"{found.a} was {ratio(found.when_slow)} times as fast as {found.b} in the slowest "
        f"round, and {ratio(found.when_fast)} times in the fastest."
    ]


def provisional(results: Results) -> str:
    """Give the times so far. It names no winner: a look after every round would find false ones."""
    parts = [
        (f"{role}, " if role else "") + listed([f"{c.name} {seconds(c.seconds)}" for c in ranking])
        for role, part in results.answers().items()
        if (ranking := part.ranking())
    ]
    unchecked = "" if all(c.parity for c in results.ranking()) else " (unchecked)"
    return f"Provisional epoch times{unchecked}, whose order may still change: {'; '.join(parts)}."


def _pairs(results: Results) -> list[Comparison]:
    """Return the comparisons on the run's device, each with the faster contender first."""
    names = {contender.name for contender in results.ranking()}
    return [pair.faster_first() for pair in results.comparisons if pair.a in names]


def _unsettled(results: Results) -> list[Comparison]:
    return [pair for pair in _pairs(results) if pair.verdict == "inconclusive"]


def ranked_only(results: Results) -> str:
    """Return the words that qualify "fastest" when some contenders are not ranked."""
    return " of those that were ranked" if len(results.ranking()) < len(results.contenders) else ""


def _scope(results: Results) -> str:
    return (" at loading" if results.workload.load_only else "") + ranked_only(results)


def times_as_fast(pair: Comparison, label: str = "95% interval ") -> str:
    speedup, bounds = ratio_cells(pair.flipped())
    return f"{speedup} times as fast as {pair.b} ({label}{bounds})"


def _wins(results: Results, name: str) -> list[Comparison]:
    """Return the comparisons that `name` wins, the closest first."""
    wins = [pair for pair in _pairs(results) if pair.a == name and pair.verdict == "faster"]
    return sorted(wins, key=lambda pair: -pair.ratio)


def _lead(results: Results, winner: str) -> str:
    closest, *others = _wins(results, winner)
    if len(others) > 1:
        least = math.floor(100 * min(1 / (pair.high or 1) for pair in others)) / 100
        return (
            f"It is {times_as_fast(closest)}, and at least {least:.2f} times as fast as the others."
        )
    second = f" and {times_as_fast(others[0], label='')}" if others else ""
    return f"It is {times_as_fast(closest)}{second}."


def _without_winner(results: Results) -> list[str]:
    unbeaten = standing.unbeaten(results)
    among = [results.comparison(a, b) for a, b in combinations(unbeaten, 2)]
    if len(unbeaten) < 2:
        leader = (unbeaten or standing.groups(results)[0])[0]
        rest = [c.name for c in results.ranking() if c.name != leader]
        rivals = [name for name in rest if not standing.is_faster(results, leader, name)]
        first = f"No clear winner: {leader} is not shown to be faster than {' or '.join(rivals)}."
    elif all(pair and pair.verdict == "tied" for pair in among):
        first = f"{listed(unbeaten)} are tied for fastest{_scope(results)}{_gap(among)}."
    else:
        first = f"No clear winner: this run cannot separate {listed(unbeaten)}{_gap(among)}."
    wins = [pair for name in unbeaten for pair in _wins(results, name)]
    return [first, *(f"{pair.a} is {times_as_fast(pair)}." for pair in wins[:1])]


def _gap(pairs: list[Comparison | None]) -> str:
    """Describe the largest difference that the intervals allow, if it is less than double."""
    reach = max(max(p.high, 1 / p.low) if p and p.low and p.high else math.inf for p in pairs)
    if reach >= 2:
        return ""
    return f", with times that differ by at most {max(1, math.ceil(100 * (reach - 1)))}%"


def _against_baseline(results: Results, baseline: str) -> list[str]:
    against = [results.comparison(c.name, baseline) for c in results.ranking()]
    sentences = [
        f"{verdict.capitalize()} than {baseline}: {listed(names)}."
        for verdict in ("faster", "slower")
        if (names := [pair.a for pair in against if pair and pair.verdict == verdict])
    ]
    return sentences or [f"No contender is shown to differ from {baseline}."]


def _still_open(results: Results) -> list[str]:
    unsettled = _unsettled(results)
    if len(unsettled) == 1:
        return [f"Whether {unsettled[0].a} or {unsettled[0].b} is faster is still open."]
    return [f"The order of {len(unsettled)} pairs is still open."] if unsettled else []


def _rounds_needed(results: Results) -> int:
    return max((pair.rounds_needed or 0 for pair in _unsettled(results)), default=0)


def rounds_worth_running(results: Results, round_s: float) -> int:
    """Return the rounds in all that should settle every pair, or 0 if they would take too long."""
    needed = _rounds_needed(results)
    return needed if needed * round_s <= _WORTH_WAITING_S else 0


def open_questions(results: Results) -> list[str]:
    """Say how large the unsettled differences can be, and what would settle them."""
    unsettled = _unsettled(results)
    sentences = [
        f"{pair.a} may take from {percent(1 - pair.low)} less to {percent(pair.high - 1)} more "
        f"time than {pair.b}."
        for pair in unsettled
        if len(unsettled) <= 3 and pair.low and pair.high and pair.high < 10
    ]
    if needed := _rounds_needed(results):
        total_s = needed * results.round_s
        goal = f"{100 * results.resolution:g}%"
        sentences.append(
            f"Narrowing the open intervals to {goal} should take about {counted(needed, 'round')} "
            f"({format_duration(total_s)} in all): add --resume --rounds {needed}."
            if rounds_worth_running(results, results.round_s)
            else f"At this level of noise, narrowing the open intervals to {goal} would take over "
            "an hour. Try a quieter machine, or fewer --samples for shorter rounds."
        )
    return [" ".join(sentences)] if sentences else []
