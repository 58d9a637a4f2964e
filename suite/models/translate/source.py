"""Lays out generated code: safe names, few variables and short lines."""

import itertools
import keyword
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

#: ruff's default.
_WIDTH = 88
_LONGEST_NAME = 48
_MARK = re.compile(r"\0(\d+)\0")


def as_text(text: str, limit: int = 60) -> str:
    """For a comment or a docstring, which nothing in it can end or give a meaning to."""
    shown = ""
    for character in text:
        escaped = character.encode("unicode_escape").decode()
        escaped = f"\\x{ord(character):02x}" if character in '"#' else escaped
        if len(shown + escaped) > limit:
            return f"{shown}..."
        shown += escaped
    return shown


def literal(value: Any) -> str:
    match value:
        case str():
            return f'"{value}"'
        case tuple():
            return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case float() if abs(value) == float("inf"):
            return f'float("{value}")'
    return repr(value)


@dataclass(frozen=True)
class Code:
    """An argument that is written as it is."""

    text: str

    def __repr__(self) -> str:
        return self.text


def call(function: str, *arguments: Any, **keywords: Any) -> str:
    """Keywords whose value is None are left out."""
    named = [f"{key}={literal(value)}" for key, value in keywords.items() if value is not None]
    return f"{function}({', '.join([*map(literal, arguments), *named])})"


def unless(value: Any, default: Any) -> Any:
    return None if value == default else value


def one_or_all(values: tuple[int, ...]) -> int | tuple[int, ...]:
    return values[0] if len(set(values)) == 1 else values


@dataclass
class Names:
    """Identifiers that are as close to the original's names as Python and the frameworks allow."""

    taken: set[str]

    def new(self, wanted: str) -> str:
        name = re.sub(r"\W", "_", wanted, flags=re.ASCII).strip("_")[-_LONGEST_NAME:].lstrip("_")
        name = f"layer_{name}".rstrip("_") if not name[:1].isalpha() else name
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        free = (n for n in itertools.chain([name], numbered) if not keyword.iskeyword(n))
        self.taken.add(name := next(n for n in free if n not in self.taken))
        return name


def remark(original: str, name: str) -> list[str]:
    """A comment with the original's name, if more of that was lost than its separators."""
    kept = re.sub("[./]", "_", original) in name
    return [] if kept else [f"# The original calls it: {as_text(original, 50)}"]


def wrapped(line: str, indent: int) -> list[str]:
    """Breaks a long line in its widest pair of brackets. Our strings hold no brackets or commas."""
    depths = list(itertools.accumulate((c in "([") - (c in ")]") for c in line))
    opens = [i for i, c in enumerate(line) if c in "([" and depths[i] == 1]
    if indent + len(line) <= _WIDTH or not opens or line.startswith("#"):
        return [" " * indent + line if line else ""]
    start, end = max(((i, depths.index(0, i)) for i in opens), key=lambda pair: pair[1] - pair[0])
    inner = [" " * (indent + 4) + line[start + 1 : end]]
    if len(inner[0]) > _WIDTH:
        cuts = [start, *(i for i in range(start, end) if line[i] == "," and depths[i] == 1), end]
        items = filter(None, (line[a + 1 : b].strip() for a, b in itertools.pairwise(cuts)))
        inner = [part for item in items for part in wrapped(f"{item},", indent + 4)]
    return [" " * indent + line[: start + 1], *inner, " " * indent + line[end:]]


def block(lines: Iterable[str], indent: int) -> str:
    return "\n".join(part for line in lines for part in wrapped(line, indent))


@dataclass
class Body:
    """Statements whose tensors get their variables at the end, when their lifetimes are known."""

    #: Each with the number of the tensor that it makes, if it makes one.
    statements: list[tuple[int | None, str]] = field(default_factory=list)

    def assign(self, expression: str) -> Code:
        if re.fullmatch(r"self\.\w+", expression):
            return Code(expression)
        self.statements.append((number := len(self.statements) + 1, expression))
        return Code(f"\0{number}\0")

    def add(self, *lines: str) -> None:
        self.statements += [(None, line) for line in lines]

    def lines(self, input: str) -> list[str]:
        """`INPUT` is called `input`, and is overwritten only if that is x."""
        used = [[int(n) for n in _MARK.findall(text)] for _, text in self.statements]
        last = {number: place for place, numbers in enumerate(used) for number in numbers}
        names, lines = {0: input}, []
        for place, (made, text) in enumerate(self.statements):
            text = _MARK.sub(lambda mark: names[int(mark[1])], text)
            freed = [names.pop(n) for n in dict.fromkeys(used[place]) if last[n] == place]
            freed = [name for name in freed if name != "inputs"]
            if made:
                free = (name for name in _variables() if name not in names.values())
                names[made] = next(free) if len(freed) != 1 else freed[0]
                text = f"{names[made]} = {text}"
            joined = made and freed[1:] and len(set(names.values()) - {"inputs"}) == 1
            lines += [text, ""] if joined else [text]
        return lines


INPUT = Code("\0" + "0\0")


def _variables() -> Iterator[str]:
    return itertools.chain("xyz", (f"x{number}" for number in itertools.count(1)))
