"""What there is to say about a table, in few words however large it is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from suite.errors import BadInput

_MOST_PROBLEMS, _LONGEST_QUOTE = 10, 40


@dataclass
class Findings:
    notices: list[str] = field(default_factory=list)
    #: Each is a place, a cause and a remedy. They are gathered, so that one refusal has them all.
    problems: list[str] = field(default_factory=list)

    def add(self, other: "Findings") -> None:
        self.notices += other.notices
        self.problems += other.problems

    def refusal(self, *last: str) -> BadInput:
        problems = list(dict.fromkeys([*self.problems, *last]))
        if len(problems) == 1:
            return BadInput(problems[0])
        lines = [f"- {problem}" for problem in problems[:_MOST_PROBLEMS]]
        if more := len(problems) - len(lines):
            lines.append(f"- And {more:,} more.")
        return BadInput("\n".join([f"The table has {len(problems):,} problems:", *lines]))

    def refuse_if_needed(self) -> None:
        if self.problems:
            raise self.refusal()


def quote(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def listed(items: Sequence[object], most: int = 5) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def quoted(texts: Iterable[str], most: int = 5) -> str:
    return listed([quote(text) for text in texts], most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def lines_named(numbers: Sequence[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {listed(numbers)}"
