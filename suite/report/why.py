"""The sentences that say why one contender is slower than another."""

import math
from dataclasses import dataclass

from suite.contract.profile import BACKWARD, FORWARD, INPUT, OVERHEAD, UPDATE, MissedPath
from suite.contract.registry import BUILT_IN, implementation
from suite.plan.contenders import format_option
from suite.profiling.kinds import BETWEEN
from suite.report.page import listed, ratio, ratio_cells, seconds
from suite.results.breakdown import Breakdowns
from suite.results.causes import Cause, Gap
from suite.results.schema import Choice, Comparison, ContenderResult, Results

_TITLES = {INPUT: "the input pipeline", UPDATE: "the update", BETWEEN: "time between operations"}


@dataclass(frozen=True)
class Explanation:
    text: str
    #: The row of the layer that it names, which the table must show.
    row: str | None = None


def missed_paths(contender: ContenderResult) -> list[MissedPath]:
    """Return those that every one of its profiles shows."""
    every = [trial.profile.missed for trial in contender.trials if trial.profile]
    return [path for path in every[0] if all(path in each for each in every)] if every else []


def explanations(
    run: Results, part: Results, breakdowns: Breakdowns, races: dict[str, Choice]
) -> list[Explanation]:
    """Return a paragraph for each contender of `part` that is shown to be slower than its fastest.

    The slowest comes first.
    """
    fastest, *others = part.ranking()
    pairs = (part.comparison(other.name, fastest.name) for other in reversed(others))
    return [
        _explanation(run, pair, breakdowns, races)
        for pair in pairs
        if pair and pair.verdict == "slower"
    ]


def _explanation(
    run: Results, pair: Comparison, breakdowns: Breakdowns, races: dict[str, Choice]
) -> Explanation:
    times, bounds = ratio_cells(pair)
    first = f"{pair.a} takes {times} times as long as {pair.b} (95% interval {bounds})"
    if lacking := [name for name in (pair.a, pair.b) if name not in breakdowns.contenders]:
        why = f"{lacking[0]} could not be profiled"
        return Explanation(f"{first}. No cause is named, because {why}.")
    gap = Gap(breakdowns.contenders[pair.a], breakdowns.contenders[pair.b])
    if layer := gap.layer():
        cause = _layer_sentence(layer, breakdowns)
        kinds = [layer.largest.kind, layer.largest.layer_kind]
    elif found := gap.kinds():
        cause, kinds = _kinds_sentence(found, breakdowns), [each.name for each in found]
        kinds += [layer.largest.layer_kind] if (layer := _leader(found[0])) else []
    else:
        cause, kinds = "No one layer or kind of operation is shown to make up much of that.", []
    missed = [
        path.what
        for path in missed_paths(gap.slower.contender)
        if path.kind in ("", *kinds) and path not in missed_paths(gap.faster.contender)
    ]
    clauses = [f"{pair.a} {listed([*dict.fromkeys(missed)])}"] if missed else []
    clauses += _remedy(run, pair, races.get(pair.a), kinds)
    last = [f"{'; '.join(clauses)}."] if clauses else []
    sentences = [f"{first}, or {seconds(gap.seconds)} more a step.", cause, *last]
    return Explanation(" ".join(sentences), layer.name if layer else None)


def _share(cause: Cause) -> str:
    if cause.share > 1.005:
        return "more than the whole gap"
    return f"{'at least ' if cause.at_least else ''}{cause.share:.0%} of the gap"


def _layer_sentence(cause: Cause, breakdowns: Breakdowns) -> str:
    """The subject is a row of the table, since only whole rows can be compared."""
    entry, included = cause.largest, breakdowns.included.get(cause.name, [])
    subject = f"The {cause.name[1:-1]}" if cause.name.startswith("(") else f"The layer {cause.name}"
    if others := included + ["what was fused into it"] * (len(entry.rows) > 1):
        subject += f", with {listed(others)},"
    where = {FORWARD: " in the forward pass", BACKWARD: " in the backward pass"}.get(
        entry.phase, ""
    )
    part = _TITLES[BETWEEN] if entry.phase == OVERHEAD else f"{entry.kernel}{where}"
    part += f" of {entry.layer}" if entry.layer in included else ""
    return f"{subject} makes up {_share(cause)}, and its largest part is {part}."


def _leader(kind: Cause) -> Cause | None:
    """Return the layer that holds the most of this kind, if that is a fifth or more."""
    return kind.layer if kind.layer and kind.layer.share >= kind.share / 5 else None


def _kinds_sentence(causes: list[Cause], breakdowns: Breakdowns) -> str:
    first, *others = (
        f"{_share(each)} is in {_TITLES.get(each.name, each.name)}" for each in causes
    )
    text = f"{first[0].upper()}{first[1:]}"
    if layer := _leader(causes[0]):
        kernel = f", in {layer.largest.kernel}" if layer.largest.kernel else ""
        text += f", led by {breakdowns.title(layer.name)} ({layer.share:.0%}{kernel})"
    return f"{', and '.join([text, *others])}."


def _remedy(run: Results, pair: Comparison, race: Choice | None, kinds: list[str]) -> list[str]:
    """Fresh trials of the tuned contender count if there are any, and else the race's own laps."""
    if pair.a in BUILT_IN and not race:
        return [f"epochbench tune {pair.a}, with the same flags, looks for options that help"]
    if not (race and race.options):
        return []
    tuned = f"{pair.a}:tuned"
    # Each new leader was timed against the one before it, and the first of them was stock.
    leads = [step.speedup for step in race.steps if step.outcome == "kept" and step.speedup]
    has_stock = any(step.change == "stock" and step.epoch_s for step in race.steps)
    if measured := run.comparison(pair.a, tuned):
        if measured.verdict != "slower":
            return []
        gain, text = measured.ratio, f"{tuned} is {ratio(measured.ratio)} times as fast"
    elif has_stock and leads:
        gain = math.prod(leads)
        text = f"{tuned} was about {gain:.1f} times as fast in its race"
    else:
        gain, text = 0, f"{tuned} won its race"
    helps = {option.name: option.helps for option in implementation(pair.a).options}
    relevant = [
        format_option(k, v) for k, v in race.options.items() if {*kinds} & {*helps.get(k, ())}
    ]
    text += ", enough to close the gap" if gain >= pair.ratio else ""
    return [f"{text}, and uses {listed(relevant)} there" if relevant else text]
