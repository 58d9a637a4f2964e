"""Lines up the profiles of a run's contenders, so that each row means the same layers in all."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from suite.contract.profile import OVERHEAD, Place, Profile
from suite.profiling.kinds import ATTENTION, RECURRENT
from suite.results.schema import ContenderResult, Results

Key = TypeVar("Key", bound=Hashable)
#: The row of what a model does before the first layer that all of its ports have.
_START = "(start of the model)"


@dataclass(frozen=True)
class Entry:
    """One `Cost` of one trial. It is scaled so that the trial's add up to its unprofiled step."""

    #: If a compiler fused several, the one with the most instructions comes first.
    rows: tuple[str, ...]
    #: The contender's own name for the layer, its kind, and whether its row is named after it.
    layer: str
    layer_kind: str
    is_titled: bool
    phase: str
    kind: str
    kernel: str
    seconds: float


@dataclass(frozen=True)
class Breakdown:
    contender: ContenderResult
    by_round: dict[int, list[Entry]]
    #: The mean step as the profiler saw it.
    profiled_s: float
    has_layers: bool

    def mean(self, key: Callable[[Entry], Key]) -> dict[Key, float]:
        """Return the seconds of a mean step for each value of `key`."""
        sums: dict[Key, float] = defaultdict(float)
        for entries in self.by_round.values():
            for entry in entries:
                sums[key(entry)] += entry.seconds / len(self.by_round)
        return sums

    @property
    def step_s(self) -> float:
        return sum(self.mean(lambda entry: None).values())

    @property
    def overstated_s(self) -> float:
        """How much of the overhead is the profiler's own, if all that it added fell there."""
        computing = 1 - self.mean(lambda entry: entry.phase)[OVERHEAD] / self.step_s
        return max(0.0, self.profiled_s - self.step_s) * computing


@dataclass(frozen=True)
class Breakdowns:
    #: By name, fastest first.
    contenders: dict[str, Breakdown]
    #: The arithmetic of each layer's row for one sample, in the order of the forward pass.
    flops: dict[str, int]


def part_row(part: str) -> str:
    return f"({part})"


def _layers(profile: Profile) -> list[Place]:
    return [place for place in profile.places if place.type and place.name]


def _title(names: Iterable[str]) -> str:
    """Join the names that differ in more than their separators."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(re.sub(r"[\W_]", "", name), name)
    return " / ".join(spellings.values())


def _titles(results: Results, first: dict[str, Profile]) -> dict[str, str]:
    """Return the user's name for each key that all contenders with layers have."""
    names = {
        name: {place.key: place.name for place in _layers(profile)}
        for name, profile in first.items()
        if _layers(profile)
    }
    generated = results.workload.model.generated
    own = [names[name] for name in names if first[name].api != generated] or [*names.values()]
    shared = [key for key in own[0] if all(key in each for each in names.values())] if own else []
    return {key: _title(each[key] for each in own) for key in shared}


def _rows(profile: Profile, titles: dict[str, str]) -> list[str]:
    """A layer that another port lacks is counted with the layer before it."""
    rows, latest = [], _START
    for place in profile.places:
        latest = titles.get(place.key, latest)
        rows.append(latest if place.type else part_row(place.name))
    return rows


def _agree_on_kind(kind: str, steps: list[Breakdown], layers: Collection[str]) -> None:
    """One port may have a single operation where another has its pieces, which look unrelated.

    In such a row, every contender's operations count as that kind.
    """
    having = [
        {row for row, own in s.mean(lambda e: (e.rows[0], e.kind)) if own == kind} for s in steps
    ]
    rows = {row for row in layers if len({row in own for own in having}) > 1}
    for entries in (entries for step in steps for entries in step.by_round.values()):
        entries[:] = (
            replace(e, kind=kind) if e.rows[0] in rows and e.phase != OVERHEAD else e
            for e in entries
        )


def break_down(results: Results) -> Breakdowns:
    profiles = {c.name: [(t, t.profile) for t in c.trials if t.profile] for c in results.ranking()}
    first = {name: own[0][1] for name, own in profiles.items() if own}
    titles = _titles(results, first)
    contenders, flops = {}, dict.fromkeys(titles.values(), 0)
    for name, sample in first.items():
        by_round = {}
        for trial, profile in profiles[name]:
            rows = _rows(profile, titles)
            scale = trial.median_s / results.workload.steps / profile.step_s
            by_round[trial.round] = [
                Entry(
                    tuple(dict.fromkeys(rows[place] for place in cost.places)),
                    profile.places[cost.places[0]].name,
                    profile.places[cost.places[0]].kind,
                    profile.places[cost.places[0]].key in titles,
                    cost.phase,
                    cost.kind,
                    cost.kernel,
                    cost.seconds * scale,
                )
                for cost in profile.costs
            ]
        profiled_s = statistics.fmean(profile.step_s for _, profile in profiles[name])
        contenders[name] = Breakdown(
            results.contender(name), by_round, profiled_s, bool(_layers(sample))
        )
        own: dict[str, int] = defaultdict(int)
        for row, place in zip(_rows(sample, titles), sample.places, strict=True):
            own[row] += place.flops
        flops = {row: max(count, own[row]) for row, count in flops.items()}
    for kind in (ATTENTION, RECURRENT):
        _agree_on_kind(kind, [step for step in contenders.values() if step.has_layers], flops)
    return Breakdowns(contenders, flops)
