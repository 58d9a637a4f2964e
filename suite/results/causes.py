"""Finds the layer or the kinds of operation that make up the gap between two contenders."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from suite.contract.profile import LOSS, UNKNOWN
from suite.profiling.kinds import BETWEEN, COMPILED
from suite.results.breakdown import Breakdown, Entry, part_row

#: A layer is named first if it makes up this share of the gap, and half of what any kind does.
_LAYER_SHARE = 0.35
#: A kind is named from this share on. A second one follows if the first is not most of the gap.
_KIND_SHARE, _MOST = 0.2, 0.5
#: From this share of the gap on, time whose place is in doubt is allowed for.
_DOUBT_SHARE = 0.1

#: Gives the name under which an entry counts, if any, and then those that were fused into it.
Names = Callable[[Entry], tuple[str, ...]]
Times = dict[tuple[str, ...], float]


@dataclass(frozen=True)
class Cause:
    name: str
    #: Of the gap. It is over 1 if the slower contender makes up time elsewhere.
    share: float
    #: The slower contender's largest part of it.
    largest: Entry
    #: Whether the share is only a lower bound.
    at_least: bool = False
    #: For a kind, the layer in which most of it lies.
    layer: "Cause | None" = None


class Gap:
    def __init__(self, slower: Breakdown, faster: Breakdown) -> None:
        self.slower, self.faster = slower, faster
        self.rounds = sorted(slower.by_round.keys() & faster.by_round.keys())
        self.seconds = statistics.fmean(self._differences(lambda entry: ("",))[""])

    def _differences(self, names: Names) -> dict[str, list[float]]:
        """Return each name's extra seconds in the slower contender, by round."""
        found: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(self.rounds))
        for sign, side in ((1, self.slower), (-1, self.faster)):
            for number, round in enumerate(self.rounds):
                for entry in side.by_round[round]:
                    for name in names(entry)[:1]:
                        found[name][number] += sign * entry.seconds
        return found

    def _causes(
        self, names: Names, is_hidden: Callable[[Entry], bool] = lambda entry: False
    ) -> list[Cause]:
        """Return what is slower in every round, the largest first.

        The faster contender's hidden time might be the counterpart of any of them.
        """
        hidden_s, causes = self.faster.mean(is_hidden)[True], []
        differences = self._differences(names)
        moved_s = _moved_s(self.slower.mean(names), self.faster.mean(names), differences)
        for name, extra in differences.items():
            doubt_s = hidden_s + moved_s[name] + self.slower.overstated_s * (name == BETWEEN)
            doubt_s = doubt_s if doubt_s > _DOUBT_SHARE * self.seconds else 0
            if min(extra) > doubt_s:
                own = (e for e in self.slower.by_round[self.rounds[-1]] if name in names(e)[:1])
                share = (statistics.fmean(extra) - doubt_s) / self.seconds
                causes.append(Cause(name, share, max(own, key=lambda e: e.seconds), doubt_s > 0))
        return sorted(causes, key=lambda cause: -cause.share)

    def _layers(self, kind: str = "") -> list[Cause]:
        def rows(entry: Entry) -> tuple[str, ...]:
            is_layer = entry.rows[0] != part_row(entry.layer) or entry.layer == LOSS
            return entry.rows if is_layer and kind in ("", entry.kind) else ()

        if not (self.slower.has_layers and self.faster.has_layers):
            return []
        return self._causes(
            rows, lambda entry: entry.rows[0] == part_row(UNKNOWN) and kind in ("", entry.kind)
        )

    def layer(self) -> Cause | None:
        """Return the layer that is the main cause, if one is. `largest` is of its slowest kind."""
        top, kinds = next(iter(self._layers()), None), self.kinds()
        if not top or top.share < max(_LAYER_SHARE, kinds[0].share / 2 if kinds else 0):
            return None
        inside = self._causes(lambda entry: (entry.kind,) if entry.rows[0] == top.name else ())
        return Cause(
            top.name, top.share, inside[0].largest if inside else top.largest, top.at_least
        )

    def kinds(self) -> list[Cause]:
        found = self._causes(lambda entry: entry.kinds, lambda entry: entry.kind == COMPILED)
        found = [cause for cause in found[:2] if cause.share >= _KIND_SHARE]
        return [
            Cause(c.name, c.share, c.largest, c.at_least, next(iter(self._layers(c.name)), None))
            for c in found[: 1 if found and found[0].share > _MOST else 2]
        ]


def _moved_s(slower: Times, faster: Times, differences: dict[str, list[float]]) -> dict[str, float]:
    """Return how much of each name's extra time a compiler's fusions may only have moved there.

    The faster contender may have its work under another name. And the slower one may have others'
    work under this name, though no more than those others seem to have gained.
    """
    moved_s: dict[str, float] = defaultdict(float)
    for names, seconds in faster.items():
        for name in names[1:]:
            moved_s[name] += seconds
    for first in {names[0] for names in slower if names[1:]}:
        shared = [names for names in slower if names[1:] and names[0] == first]
        others = {name for names in shared for name in names[1:]} & differences.keys()
        gained_s = sum(max(0.0, -statistics.fmean(differences[name])) for name in others)
        moved_s[first] += min(gained_s, sum(slower[names] for names in shared))
    return moved_s
