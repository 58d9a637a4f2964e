"""The order of the trials in a round, and the rule for when a run has had enough rounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from suite.results.intervals import resolved
from suite.results.schema import AT_THEIR_BEST, Comparison

T = TypeVar("T")
#: The spread of fewer rounds is too often small by luck.
_FEWEST_FOR_NARROW = 5


def rotation(contenders: Sequence[T], round: int) -> list[T]:
    """Return this round's order. It rotates, so that none always follows an idle machine."""
    shift = round % len(contenders) if contenders else 0
    return [*contenders[shift:], *contenders[:shift]]


@dataclass(frozen=True)
class StoppingRule:
    resolution: float = 0.05
    budget_s: float = 300.0
    fixed_rounds: int | None = None
    min_rounds: int = 5
    #: How many intervals of a study share the risk of each of this run's.
    looks: int = 1

    @property
    def required_rounds(self) -> int:
        """The rounds that run whatever the results are."""
        return self.fixed_rounds or self.min_rounds

    @property
    def may_stop_early(self) -> bool:
        return not self.fixed_rounds

    def done(
        self, rounds: int, comparisons: Sequence[Comparison], elapsed_s: float, round_s: float
    ) -> bool:
        """Return whether the confidence intervals are narrow enough, or the time is used up.

        Only their widths count. Stopping once a difference shows would manufacture differences.
        """
        if self.fixed_rounds or rounds < self.min_rounds:
            return rounds >= self.required_rounds
        narrow = all(resolved(c.low, c.high, self.resolution) for c in comparisons)
        return (narrow and rounds >= _FEWEST_FOR_NARROW) or elapsed_s + round_s > self.budget_s

    def roles_to_time(
        self, comparisons: Sequence[Comparison], roles: Mapping[str, str]
    ) -> set[str]:
        """For a run with two answers: return the roles whose intervals need another round most.

        The answer at their best comes first. The other joins it while it, or a gain from tuning,
        is wider than twice the resolution, and gets the rounds that remain afterwards. All
        contenders of an answer run together, so that their times cover the same rounds.
        """

        def wider_than(resolution: float) -> list[set[str]]:
            wide = (c for c in comparisons if not resolved(c.low, c.high, resolution))
            return [{roles[pair.a], roles[pair.b]} for pair in wide]

        answers = [each for each in wider_than(self.resolution) if len(each) == 1]
        urgent = [each for each in answers if AT_THEIR_BEST in each]
        urgent += wider_than(2 * self.resolution)
        return set().union(*(urgent or answers))
