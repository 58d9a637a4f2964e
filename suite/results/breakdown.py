"""Lines up the profiles of a run's contenders, so that each row means the same layers in all."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from suite.contract.profile import OVERHEAD, UPDATE, Cost, Place, Profile
from suite.profiling.kinds import ATTENTION, OTHER, RECURRENT
from suite.results.schema import ContenderResult, Results

Key = TypeVar("Key", bound=Hashable)
#: The row of what a model does before the first layer that all of its ports have.
_START = "(start of the model)"
#: A row's title also names a layer that is counted with it, from this share of its time on.
_NAMED_SHARE = 0.25


@dataclass(frozen=True)
class Entry:
    """One `Cost` of one trial. The trial's are scaled to add up to its unprofiled step."""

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
    #: The kinds of the further layers and parts of the step that were fused into it.
    fused_kinds: tuple[str, ...]

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.kind, *self.fused_kinds)))


@dataclass(frozen=True)
class Breakdown:
    contender: ContenderResult
    by_round: dict[int, list[Entry]]
    #: The mean step as the profiler saw it.
    profiled_s: float
    has_layers: bool
    on_gpu: bool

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
        if self.on_gpu:  # There, that has been taken out of the overhead alone.
            return 0.0
        computing = 1 - self.mean(lambda entry: entry.phase)[OVERHEAD] / self.step_s
        return max(0.0, self.profiled_s - self.step_s) * computing


@dataclass(frozen=True)
class Breakdowns:
    #: By name, fastest first.
    contenders: dict[str, Breakdown]
    #: The arithmetic of each layer's row for one sample, in the order of the forward pass.
    flops: dict[str, int]
    #: By row: the user's layers that are counted with it, and take much of its time.
    included: dict[str, list[str]]

    def title(self, row: str) -> str:
        return ", with ".join(filter(None, [row, " and ".join(self.included.get(row, ()))]))


def part_row(part: str) -> str:
    return f"({part})"


def _layers(profile: Profile) -> list[Place]:
    return [place for place in profile.places if place.type and place.name]


def _kind(place: Place) -> str:
    return UPDATE if place == Place(UPDATE) else place.kind or OTHER


def _title(names: Iterable[str]) -> str:
    """Join the names that differ in more than their separators."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(re.sub(r"[\W_]", "", name), name)
    return " / ".join(spellings.values())


def _written_by_user(results: Results, first: dict[str, Profile]) -> list[str]:
    """Return the contenders whose layers give the names: a generated port's only if it is alone."""
    seen = [name for name, profile in first.items() if _layers(profile)]
    return [name for name in seen if first[name].api != results.workload.model.generated] or seen


def _titles(first: dict[str, Profile], naming: list[str]) -> dict[str, str]:
    """Return the user's name for each key that all contenders with layers have."""
    names = {
        name: {place.key: place.name for place in _layers(profile)}
        for name, profile in first.items()
        if _layers(profile)
    }
    own = [names[name] for name in naming]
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


def _included(steps: Iterable[Breakdown]) -> dict[str, list[str]]:
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for step in steps:
        whole = step.mean(lambda entry: entry.rows[0])
        parts = step.mean(lambda entry: (entry.rows[0], "" if entry.is_titled else entry.layer))
        for (row, layer), seconds in parts.items():
            if layer and row != part_row(layer) and seconds > _NAMED_SHARE * whole[row]:
                found[row][layer] = None
    return {row: [*layers] for row, layers in found.items()}


def _scaled(profile: Profile, step_s: float, on_gpu: bool) -> list[Cost]:
    """Return the costs, fitted to the step that was timed without a profiler.

    On a GPU, a profiler slows the host and not the kernels. So those keep their times, and all
    else shares the rest of the step.
    """
    kernels_s = sum(cost.seconds for cost in profile.costs if cost.computes)
    waiting_s = sum(cost.seconds for cost in profile.costs if not cost.computes)
    computing = waiting = step_s / profile.step_s
    if on_gpu and kernels_s and waiting_s:
        computing, waiting = min(1, step_s / kernels_s), max(0, step_s - kernels_s) / waiting_s
    return [
        replace(cost, seconds=cost.seconds * (computing if cost.computes else waiting))
        for cost in profile.costs
    ]


def break_down(results: Results) -> Breakdowns:
    profiles = {c.name: [(t, t.profile) for t in c.trials if t.profile] for c in results.ranking()}
    first = {name: own[0][1] for name, own in profiles.items() if own}
    naming, on_gpu = _written_by_user(results, first), results.device.startswith("cuda")
    titles = _titles(first, naming)
    contenders, flops = {}, dict.fromkeys(titles.values(), 0)
    for name, sample in first.items():
        by_round = {}
        for trial, profile in profiles[name]:
            rows = _rows(profile, titles)
            by_round[trial.round] = [
                Entry(
                    tuple(dict.fromkeys(rows[place] for place in cost.places)),
                    profile.places[cost.places[0]].name,
                    profile.places[cost.places[0]].kind,
                    profile.places[cost.places[0]].key in titles,
                    cost.phase,
                    cost.kind,
                    cost.kernel,
                    cost.seconds,
                    tuple(_kind(profile.places[place]) for place in cost.places[1:]),
                )
                for cost in _scaled(profile, trial.median_s / results.workload.steps, on_gpu)
            ]
        profiled_s = statistics.fmean(profile.step_s for _, profile in profiles[name])
        contenders[name] = Breakdown(
            results.contender(name), by_round, profiled_s, bool(_layers(sample)), on_gpu
        )
        own: dict[str, int] = defaultdict(int)
        for row, place in zip(_rows(sample, titles), sample.places, strict=True):
            own[row] += place.flops
        flops = {row: max(count, own[row]) for row, count in flops.items()}
    for kind in (ATTENTION, RECURRENT):
        _agree_on_kind(kind, [step for step in contenders.values() if step.has_layers], flops)
    return Breakdowns(contenders, flops, _included(contenders[name] for name in naming))
