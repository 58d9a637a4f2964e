"""Pairs the units of two ports by their place in the graph.

The order of execution will not do: Keras runs a shortcut's convolution earlier than torch does.
"""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from suite.contract.code_model import Move
from suite.models.inspect.graph import INPUT, Trace, Unit

#: Kinds whose weights have no fixed order of axes.
_ANY_LAYOUT = ("bare", "layer_norm", "rms_norm")


@dataclass(frozen=True)
class Fork:
    """A choice that the graph leaves open, and only values can decide."""

    key: str
    options: int
    #: The torch units that could be mistaken for each other.
    twins: frozenset[str]


@dataclass
class Pairing:
    #: Keras' key for each of torch's, as far as the ports agree, in torch's order.
    partners: dict[str, str] = field(default_factory=dict)
    #: What brings a unit's weights into its partner's order of axes.
    moves: dict[str, tuple[Move, ...]] = field(default_factory=dict)
    forks: list[Fork] = field(default_factory=list)
    #: The torch unit that has no partner, after which none was paired.
    stuck: Unit | None = None
    #: The Keras units that are left.
    free: list[Unit] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.stuck and not self.free

    def mapped(self, keys: frozenset[str]) -> frozenset[str]:
        return frozenset(key if key == INPUT else self.partners.get(key, "") for key in keys)


def pair(ours: Trace, theirs: Trace, choices: Mapping[str, int]) -> Pairing:
    """`choices` says which option to take at a fork. The first follows the order of execution."""
    found, free, placed = Pairing(), list(theirs.units.values()), {INPUT}
    counts = [Counter(unit.signature for unit in t.units.values()) for t in (ours, theirs)]
    for unit in ours.units.values():
        parents = found.mapped(unit.parents)
        alike = [other for other in free if other.signature == unit.signature]
        fitting = [other for other in alike if other.parents == parents]
        if not fitting and counts[0][unit.signature] == counts[1][unit.signature]:
            # Perhaps a shortcut is missing. The values will show where.
            ready = [other for other in alike if other.parents <= placed]
            fitting = sorted(ready, key=lambda other: len(other.parents ^ parents))[:1]
        if not fitting:
            found.stuck = unit
            break
        if fitting[1:]:
            fitting.sort(key=lambda other: children(theirs, other) != children(ours, unit))
        options = [(other, moves) for other in fitting for moves in _layouts(unit, other)]
        if options[1:]:
            place = unit.signature, unit.parents
            twins = [u.key for u in ours.units.values() if (u.signature, u.parents) == place]
            found.forks.append(Fork(unit.key, len(options), frozenset(twins)))
        other, found.moves[unit.key] = options[choices.get(unit.key, 0) % len(options)]
        found.partners[unit.key] = other.key
        placed.add(other.key)
        free = [each for each in free if each is not other]
    # A Keras weight that is not trained may stand for a constant in torch.
    found.free = [unit for unit in free if unit.trainable or unit.kind != "bare"]
    return found


def children(trace: Trace, unit: Unit) -> Counter[object]:
    return Counter(each.signature for each in trace.units.values() if unit.key in each.parents)


def _layouts(ours: Unit, theirs: Unit) -> list[tuple[Move, ...]]:
    here, there = (tuple(n for n in unit.main.shape if n > 1) for unit in (ours, theirs))
    if ours.kind not in _ANY_LAYOUT or not 2 <= len(here) <= 5:
        return [()]
    orders = list(itertools.permutations(range(len(here))))
    fitting = [order for order in orders if tuple(here[axis] for axis in order) == there]
    channels_last = (*range(1, len(here)), 0)
    return [(("reshape", here), ("transpose", o)) for o in fitting or (orders[0], channels_last)]
