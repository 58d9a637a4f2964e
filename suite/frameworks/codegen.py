"""Builds Python source text: literals, calls, safe names and short lines."""

import itertools
import keyword
import math
import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

#: ruff's default line length.
_WIDTH = 88
_LONGEST_NAME = 48


def escape(text: str, limit: int = 60) -> str:
    """Shortens and escapes text so that it cannot end a docstring or be a linter's directive."""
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
            return '"' + value.encode("unicode_escape").decode().replace('"', r"\x22") + '"'
        case tuple():
            return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case dict():
            return f"{{{', '.join(f'{literal(k)}: {literal(v)}' for k, v in value.items())}}}"
        case float() if not math.isfinite(value):
            return f'float("{value}")'
    return repr(value)


@dataclass(frozen=True)
class Code:
    """An expression, which is written without quotes. Calling it gives the code for that call."""

    text: str

    def __repr__(self) -> str:
        return self.text

    def __call__(self, *arguments: Any, **keywords: Any) -> str:
        return call(self.text, *arguments, **keywords)


def call(function: str, *arguments: Any, **keywords: Any) -> str:
    """Returns the code for a call, without the keywords whose value is None."""
    named = [f"{key}={literal(value)}" for key, value in keywords.items() if value is not None]
    return f"{function}({', '.join([*map(literal, arguments), *named])})"


def unless(value: Any, default: Any) -> Any:
    """Turns a default into None, so that `call` leaves its keyword out."""
    return None if value == default else value


def one_or_all(values: tuple[int, ...]) -> int | tuple[int, ...]:
    return values[0] if len(set(values)) == 1 else values


@dataclass
class Names:
    """Makes unique identifiers, as close to the original's names as Python and Keras allow."""

    taken: set[str]

    def new(self, wanted: str, joint: str = "_") -> str:
        name = re.sub(r"\W", "_", wanted, flags=re.ASCII).strip("_")[-_LONGEST_NAME:].lstrip("_")
        name = f"layer_{name}".rstrip("_") if not name[:1].isalpha() else name
        candidates = itertools.chain([name], (f"{name}{joint}{n}" for n in itertools.count(2)))
        name = next(n for n in candidates if n not in self.taken and not keyword.iskeyword(n))
        self.taken.add(name)
        return name


def _wrap(line: str, indent: int) -> list[str]:
    """Breaks a long line in its widest pair of brackets."""
    code = re.sub(r'"[^"]*"', lambda string: "_" * len(string[0]), line)
    depths = list(itertools.accumulate((c in "([{") - (c in ")]}") for c in code))
    opens = [i for i, c in enumerate(code) if c in "([{" and depths[i] == 1]
    if indent + len(line) <= _WIDTH or not opens or line.startswith("#"):
        return [" " * indent + line if line else ""]
    start, end = max(((i, depths.index(0, i)) for i in opens), key=lambda pair: pair[1] - pair[0])
    inner = [" " * (indent + 4) + line[start + 1 : end]]
    if len(inner[0]) > _WIDTH:
        cuts = [start, *(i for i in range(start, end) if code[i] == "," and depths[i] == 1), end]
        items = filter(None, (line[a + 1 : b].strip() for a, b in itertools.pairwise(cuts)))
        inner = [part for item in items for part in _wrap(f"{item},", indent + 4)]
    return [" " * indent + line[: start + 1], *inner, " " * indent + line[end:]]


def block(lines: Iterable[str], indent: int) -> str:
    depths = ((line.lstrip(), indent + len(line) - len(line.lstrip())) for line in lines)
    return "\n".join(part for line, depth in depths for part in _wrap(line, depth))


def formatted(source: str) -> str:
    """Lays a file out as ruff does by default."""
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache", "-"]
    return subprocess.check_output(command, input=source, encoding="utf-8")
