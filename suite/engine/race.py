"""Races candidate options for a few steps each, in workers that take turns.

Candidates enter in heats, against the leader so far. Slow kernels cost factors and not percents,
so a candidate that is far behind is stopped at once.
"""

import contextlib
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from suite.contract import Device, Options
from suite.engine.runner import Runner, TrialFailed, TrialSpec
from suite.engine.turns import has_room

#: A lap is an epoch of the race's few batches. A heat has at least 3, and more if they are short.
_FEWEST_LAPS, _MOST_LAPS, _LAPS_S = 3, 9, 1.5
#: Laps of this length vary so little that each decision needs one fewer.
_LONG_LAP_S = 0.75
#: A challenger must be this many times as fast as the leader, since processes differ by luck.
MARGIN = 1.03
#: An entrant is stopped if its best of two laps takes this many times as long as the best one,
#: or one lap takes the second factor and a second more.
_BEHIND, _FAR_BEHIND = 1.5, 5


@dataclass(eq=False)
class Entrant:
    spec: TrialSpec
    has_public_data: bool = False
    runner: Runner | None = None
    #: The median lap of its latest heat. It is None if it failed or was stopped in mid-lap.
    lap_s: float | None = None
    first_lap_s: float = 0.0
    wall_s: float = 0.0
    #: Why it has no time.
    problem: str | None = None
    #: Its options that found nothing to change in the model.
    idle: list[str] = field(default_factory=list)

    @property
    def options(self) -> Options:
        return self.spec.job.assignment.options

    def stop(self, problem: str | None = None) -> None:
        if problem:
            self.problem, self.lap_s = problem, None
        if self.runner:
            self.wall_s = self.runner.wall_s
            self.runner.worker.close()
        self.runner = None

    def note_idle(self) -> None:
        if readback := self.runner and self.runner.worker.readback:
            self.idle = readback.idle

    def lap(self, limit_s: float, if_late: str) -> float | None:
        assert self.runner
        with _noting_failure(self):
            # A script that comes to its end starts again, and that time is not part of its lap.
            if self.runner.try_epoch(limit_s + 30 * bool(self.options.get("script"))):
                self.note_idle()
                return self.runner.worker.epochs[-1].seconds
            self.stop(if_late)
        return None


class Race:
    """`side_by_side` is false where only one process may use the device."""

    def __init__(self, device: Device, budget_s: float, side_by_side: bool) -> None:
        self.device, self.side_by_side = device, side_by_side
        self.deadline = time.perf_counter() + budget_s
        self.entrants: list[Entrant] = []

    @property
    def left_s(self) -> float:
        return self.deadline - time.perf_counter()

    def close(self) -> None:
        for entrant in self.entrants:
            entrant.stop()

    def heat(self, entrants: Sequence[Entrant], leader: Entrant | None) -> None:
        """Time the entrants, and the leader beside them if its worker is still there."""
        for other in set(self.entrants) - {leader}:
            other.stop()
        self.entrants += entrants
        warm = [leader] if leader and leader.runner else []
        if self.side_by_side:
            _start(entrants)
        for entrant in entrants:
            runners = [each.runner for each in warm if each.runner]
            if runners and not (self.side_by_side and has_room(runners, 1, self.device)):
                self._laps(warm)
                while warm:
                    warm.pop().stop()
            if not entrant.runner and not entrant.problem:
                _start([entrant])
            if entrant.runner and self._warm_up(entrant):
                warm.append(entrant)
        self._laps(warm)

    def _warm_up(self, entrant: Entrant) -> bool:
        """A first lap may compile. It gets the time that is left, or thrice what others needed."""
        others_s = max((each.first_lap_s for each in self.entrants if not each.problem), default=0)
        limit_s = max(self.left_s, 3 * others_s + 10) if others_s else math.inf
        entrant.first_lap_s = entrant.lap(limit_s, "not finished: out of time") or 0.0
        return bool(entrant.first_lap_s)

    def _laps(self, entrants: Sequence[Entrant]) -> None:
        times: dict[Entrant, list[float]] = {entrant: [] for entrant in entrants}

        def best_s() -> float:
            return min((min(own) for own in times.values() if own), default=math.inf)

        for lap in range(1, _MOST_LAPS + 1):
            for entrant in (each for each in entrants if each.runner):
                if seconds := entrant.lap(_FAR_BEHIND * best_s() + 1, "dropped: far behind"):
                    times[entrant].append(seconds)
                    entrant.lap_s = statistics.median(times[entrant])
            weight = lap + (best_s() > _LONG_LAP_S)
            for entrant in entrants:
                if entrant.runner and weight > 1 and min(times[entrant]) > _BEHIND * best_s():
                    entrant.stop()
            running = sum(bool(entrant.runner) for entrant in entrants)
            if weight >= _FEWEST_LAPS and (running < 2 or lap * best_s() > _LAPS_S):
                break


def _start(entrants: Sequence[Entrant]) -> None:
    for entrant in entrants:
        with _noting_failure(entrant):
            entrant.runner = Runner(entrant.spec, shares_machine=True)
    for entrant in entrants:
        with _noting_failure(entrant):
            if entrant.runner:
                entrant.runner.await_start(beside=len(entrants) - 1)
                entrant.note_idle()


@contextlib.contextmanager
def _noting_failure(entrant: Entrant) -> Iterator[None]:
    try:
        yield
    except TrialFailed as failed:
        failure = failed.failure
        # A race is remembered for other data of the same shape, so it must quote no private data.
        text = failure.reason if entrant.has_public_data else failure.summary
        entrant.stop(f"{failure.status}: {text}")
