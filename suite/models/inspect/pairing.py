"""Pairs the weight groups of two ports by their place in the graph.

The order of execution will not do: Keras runs a shortcut's convolution earlier than torch does.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from suite.contract.code_model import LayoutStep
from suite.models.inspect.graph import INPUT, Trace, WeightGroup

T = TypeVar("T")


@dataclass(frozen=True)
class Unpaired:
    """Why two ports cannot be compared value by value from some layer on."""

    layer: str
    why: str


@dataclass(frozen=True)
class Ambiguity:
    """A torch group with several possible partners or layouts, between which only values decide."""

    key: str
    options: int
    #: The torch groups that could be mistaken for each other.
    lookalikes: frozenset[str]


@dataclass
class Pairing:
    """Two traces and their pairs. All traces of a model use the same keys, so either trace can be
    replaced by another of the same model."""

    torch: Trace
    keras: Trace
    #: Keras' key for each of torch's, as far as the ports agree, in torch's order.
    partners: dict[str, str] = field(default_factory=dict)
    #: For each torch key, the moves that put its weights in the partner's order of axes.
    moves: dict[str, tuple[LayoutStep, ...]] = field(default_factory=dict)
    ambiguities: list[Ambiguity] = field(default_factory=list)
    #: The first torch group without a partner, where pairing stopped, and the Keras groups left.
    stuck: WeightGroup | None = None
    leftover: list[WeightGroup] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.stuck and not self.leftover

    @property
    def traces(self) -> tuple[Trace, Trace]:
        return self.torch, self.keras

    @property
    def pairs(self) -> list[tuple[WeightGroup, WeightGroup]]:
        return [(self.torch.groups[a], self.keras.groups[b]) for a, b in self.partners.items()]

    @property
    def is_even(self) -> bool:
        """Whether neither port has a layer too many."""
        return len(self.torch.groups) - len(self.partners) == len(self.leftover)

    @property
    def rivals(self) -> list[WeightGroup]:
        """The Keras groups without a partner that stand where pairing stopped."""
        parents = self.stuck and self.keras_keys(self.torch, self.stuck.parents)
        return [self.keras.groups[b.key] for b in self.leftover if b.parents == parents]

    def other(self, trace: Trace) -> Trace:
        return self.keras if trace is self.torch else self.torch

    def keras_keys(self, trace: Trace, keys: frozenset[str]) -> frozenset[str]:
        """Translates keys of either trace into Keras' keys, so that places can be compared."""
        if trace is self.keras:
            return keys
        return frozenset(key if key == INPUT else self.partners.get(key, "") for key in keys)

    def buckets(
        self, keyed: Callable[[Trace], Iterable[tuple[Hashable, T]]]
    ) -> list[tuple[list[T], list[T]]]:
        """Collects (key, item) pairs from both traces. Returns torch's and Keras' items by key."""
        buckets: dict[Hashable, tuple[list[T], list[T]]] = {}
        for side, trace in enumerate(self.traces):
            for key, item in keyed(trace):
                buckets.setdefault(key, ([], []))[side].append(item)
        return list(buckets.values())

    def no_counterpart(self, trace: Trace, what: object, after: frozenset[str]) -> str:
        return (
            f"{what} in {trace.framework}, after {trace.name_last(after)}, "
            f"has no counterpart in {self.other(trace).framework}"
        )


def both(a: object, b: object) -> str:
    return f"{a} in torch and {b} in Keras"


def pair(torch: Trace, keras: Trace, choices: Mapping[str, int]) -> Pairing:
    """`choices` picks an option at each ambiguity. Option 0 follows the order of execution."""
    pairing, free = Pairing(torch, keras), list(keras.groups.values())
    counts = [Counter(g.signature for g in trace.groups.values()) for trace in (torch, keras)]
    for a in torch.groups.values():
        parents = pairing.keras_keys(torch, a.parents)
        alike = [b for b in free if b.signature == a.signature]
        candidates = [b for b in alike if b.parents == parents]
        if not candidates and counts[0][a.signature] == counts[1][a.signature]:
            # Perhaps a shortcut is missing. The values will show where.
            ready = [b for b in alike if b.parents <= {INPUT, *pairing.partners.values()}]
            candidates = sorted(ready, key=lambda b: len(b.parents ^ parents))[:1]
        if not candidates:
            pairing.stuck = a
            break
        if len(candidates) > 1:
            candidates.sort(key=lambda b: _children(keras, b) != _children(torch, a))
        options = [(b, moves) for b in candidates for moves in _layouts(a, b)]
        if len(options) > 1:
            place = a.signature, a.parents
            same = [g.key for g in torch.groups.values() if (g.signature, g.parents) == place]
            pairing.ambiguities.append(Ambiguity(a.key, len(options), frozenset(same)))
        partner, pairing.moves[a.key] = options[choices.get(a.key, 0) % len(options)]
        pairing.partners[a.key] = partner.key
        free = [b for b in free if b is not partner]
    # A Keras weight that is not trained may stand for a constant in torch.
    pairing.leftover = [b for b in free if b.trainable or not b.bare]
    return pairing


def _children(trace: Trace, group: WeightGroup) -> Counter[object]:
    """Counts the signatures of the groups that this one feeds."""
    return Counter(each.signature for each in trace.groups.values() if group.key in each.parents)


def _layouts(a: WeightGroup, b: WeightGroup) -> list[tuple[LayoutStep, ...]]:
    """Lists the ways in which the axes of `a` might map to those of `b`."""
    shape, wanted = (tuple(n for n in group.main.shape if n > 1) for group in (a, b))
    if not a.any_layout or not 2 <= len(shape) <= 5:
        return [()]
    orders = list(itertools.permutations(range(len(shape))))
    fitting = [order for order in orders if tuple(shape[axis] for axis in order) == wanted]
    channels_last = (*range(1, len(shape)), 0)
    return [(("reshape", shape), ("transpose", o)) for o in fitting or (orders[0], channels_last)]
