"""Spells a run's flags as the command that repeats it."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def fraction(value: Any) -> float:
    """Parse a share. 5%, 5 and 0.05 all mean five percent."""
    text = str(value).strip()
    number = float(text.removesuffix("%"))
    return number / 100 if text.endswith("%") or number >= 1 else number


def with_percent(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags with the resolution in percent, because a bare fraction is ambiguous."""
    if "resolution" not in flags:
        return dict(flags)
    return {**flags, "resolution": f"{100 * fraction(flags['resolution']):g}%"}


def format_command(command: str, flags: Mapping[str, Any], in_memory: Sequence[str]) -> str:
    """Return a command line, or a call of `suite.run` if some values were Python objects."""
    flags = with_percent(flags)
    if in_memory:
        arguments = [*map(repr, flags.pop("contenders", ()))]
        arguments += [f"{key}=YOUR_{key.upper()}" for key in in_memory]
        arguments += [f"{key}={value!r}" for key, value in flags.items()]
        return f"suite.run({', '.join(arguments)})"
    if int(flags.get("nodes", 1)) > 1:
        flags |= {"node_rank": "RANK", "rendezvous": "HOST:PORT"}
    words = ["epochbench", command, *flags.pop("contenders", ())]
    for key, value in flags.items():
        if value is True:
            words.append(flag(key))
        elif isinstance(value, list):
            words += [flag(key), ",".join(map(str, value))]
        elif value is not False:
            words += [flag(key), str(value)]
    return shlex.join(words)
