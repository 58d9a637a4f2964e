"""A port's statements while it is written. Variables and layers get their names only at the end."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from suite.frameworks.codegen import Code
from suite.models.translate.graph import Scope, Weight

#: In a statement, these stand for the tensor and for the part with that number.
TENSOR, PART = re.compile(r"\x00(\d+)\x00"), re.compile(r"\x01(\d+)\x01")
#: In a part's code, this stands for its name.
NAME = "\x02"


def tensor(number: int) -> Code:
    return Code(f"\x00{number}\x00")


def variable_names() -> Iterator[str]:
    return itertools.chain("xyz", (f"x{number}" for number in itertools.count(1)))


@dataclass
class Part:
    """Whatever has a name in the port: a layer, a block of layers, or a loop over blocks."""

    #: The original's name for it, which may be empty, and its class.
    original: str
    kind: str
    #: The expression that makes it.
    code: str
    weights: tuple[Weight, ...] = ()
    #: The parts of each block that it stands for.
    inner: list[list["Part"]] = field(default_factory=list)
    #: The number of a loop's first block.
    first: int | None = None
    #: Its name within its block.
    name: str = ""


@dataclass(eq=False)
class Statement:
    #: The tensors that it assigns.
    targets: tuple[int, ...]
    text: str
    #: The calls of the original's layers that it is in, with the innermost last.
    scope: tuple[Scope, ...] = ()
    #: Whether it belongs to whatever reads it, as a constant does.
    floats: bool = False

    @property
    def reads(self) -> list[int]:
        return [*map(int, TENSOR.findall(self.text))]

    @property
    def parts(self) -> list[int]:
        return [*map(int, PART.findall(self.text))]


@dataclass
class Body:
    #: The variables of the model's inputs, which are the first tensors.
    inputs: list[str]
    statements: list[Statement] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    #: These two are given to each new statement.
    scope: tuple[Scope, ...] = ()
    floats: bool = False

    def assign(self, expression: str) -> Code:
        """Adds a statement that computes a tensor, and returns the tensor's placeholder."""
        if TENSOR.fullmatch(expression):
            return Code(expression)
        number = len(self.inputs) + len(self.statements)
        self.statements.append(Statement((number,), expression, self.scope, self.floats))
        return tensor(number)

    def add(self, line: str) -> None:
        self.statements.append(Statement((), line))

    def part(self, part: Part) -> Code:
        self.parts.append(part)
        return Code(f"\x01{len(self.parts) - 1}\x01")


def lines(
    statements: Sequence[Statement],
    inputs: Mapping[int, str],
    spelled: Mapping[int, str],
    kept: Collection[str] = (),
) -> list[str]:
    """Returns the code. A variable is reused after its tensor's last use, unless it is `kept`."""
    last_read = {n: place for place, each in enumerate(statements) for n in each.reads}
    live, kept, written = dict(inputs), {*kept}, []
    for place, statement in enumerate(statements):
        text = TENSOR.sub(lambda match: live[int(match[1])], statement.text)
        text = PART.sub(lambda match: spelled[int(match[1])], text)
        new = [target for target in statement.targets if target not in live]
        if len(new) == 1 and re.fullmatch(r"self\.\w+", text):
            live[new[0]] = text
            kept.add(text)
            continue
        done = {n for n in statement.reads if last_read[n] == place} - {*statement.targets}
        freed = {live.pop(n) for n in done} - kept
        for target in new:
            choices = itertools.chain(freed if len(freed) == 1 else (), variable_names())
            taken = {*live.values(), *kept}
            live[target] = next(name for name in choices if name not in taken)
        if (left := ", ".join(live[target] for target in new)) != text:
            written += (f"{left} = {text}" if new else text).split("\n")
    if written[1:] and written[-2].startswith(f"{written[-1].removeprefix('return ')} = "):
        written[-2:] = [f"return {written[-2].partition(' = ')[2]}"]
    return written
