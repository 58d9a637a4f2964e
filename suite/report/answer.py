"""The sentences that open a run's report. They claim no more than the intervals show."""

from suite.report.page import interval, listed, ratio, seconds
from suite.results.schema import Comparison, Results
from suite.text import format_duration


def winner(results: Results) -> str | None:
    """The contender that is faster than every other one."""
    ranking = [contender.name for contender in results.ranking()]
    for name in ranking if len(ranking) > 1 else ():
        against = [results.comparison(name, other) for other in ranking if other != name]
        if all(found and found.verdict == "faster" for found in against):
            return name
    return None


def speed(found: Comparison) -> str:
    """How many times as fast `a` is."""
    turned = found.flipped()
    return f"{ratio(turned.ratio)}x {found.b}, 95% interval {interval(turned.low, turned.high)}"


def answer(results: Results) -> list[str]:
    ranking = [contender.name for contender in results.ranking()]
    if not ranking:
        return ["No contender was timed, so there is no ranking."]
    if len(ranking) == 1:
        only = results.contender(ranking[0])
        return [f"{only.name} takes {seconds(only.seconds)} an epoch. Nothing else was ranked."]
    leader = winner(results) or ranking[0]
    against = [found for name in ranking if (found := results.comparison(leader, name))]
    if winner(results):
        return [f"{leader} is fastest: {'; '.join(map(speed, against))}."]
    if not any(found.low for found in against):
        return ["No winner can be named: one round gives no interval. Use --rounds 5 or more."]
    beaten = [found for found in against if found.verdict == "faster"]
    level = [name for name in ranking if name not in [found.b for found in beaten]]
    tied = [found for found in against if found.verdict == "tied"]
    if len(tied) == len(level) - 1:
        sentences = [
            f"No winner: {listed(level)} are tied at a resolution of {results.resolution:.0%}."
        ]
    else:
        sentences = [f"No clear winner: this run cannot separate {listed(level)}."]
    if beaten:
        sentences.append(f"{leader} is faster than the rest: {'; '.join(map(speed, beaten))}.")
    return [" ".join(sentences)]


def open_questions(results: Results) -> list[str]:
    """How large each unsettled difference can be, and what would settle them."""
    unsettled = [c.quicker_first() for c in results.comparisons if c.verdict == "inconclusive"]
    sentences = [
        f"{found.a} may take from {1 - found.low:.0%} less to {found.high - 1:.0%} more time than "
        f"{found.b}."
        for found in unsettled[:3]
        if found.low and found.high and found.high < 10
    ]
    if needed := max((found.rounds_needed or 0 for found in unsettled), default=0):
        total_s = needed * results.round_s
        sentences.append(
            f"About {needed} rounds ({format_duration(total_s)} in all) would settle every pair "
            f"to {results.resolution:.0%}: continue with --resume and more --max-minutes "
            "or --rounds."
        )
    return [" ".join(sentences)] if sentences else []


def alerts(results: Results) -> list[str]:
    found = []
    if results.unchecked:
        found.append(
            "UNCHECKED: these contenders are not proven equal, so they may do different work."
        )
    if not results.complete:
        found.append("PARTIAL: this run did not finish. Continue it with --resume.")
    verbs = {
        "failed": "failed and is not ranked",
        "parity_failed": "failed parity and is not ranked",
        "unavailable": "is unavailable",
        "ok": "is timed although it failed parity",
    }
    for contender in results.contenders:
        if contender.status != "ok" or contender.reason:
            reason = (contender.reason or "no cause was recorded").rstrip(".")
            found.append(f"{contender.name} {verbs[contender.status]}: {reason}.")
    return found
