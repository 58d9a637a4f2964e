"""Contender strings: `IMPLEMENTATION[:tuned,OPTION=VALUE,SWITCH,python=PATH]`."""

import difflib
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from suite.contract.options import IMPLEMENTATIONS, Option, Options, Value, implementation
from suite.errors import BadInput
from suite.results.privacy import scrub

_SWITCH = {"on": True, "true": True, "yes": True, "1": True} | dict.fromkeys(
    ("off", "false", "no", "0"), False
)


@dataclass(frozen=True)
class Contender:
    name: str
    implementation: str
    tuned: bool = False
    #: The options that the string gives.
    given: Mapping[str, Value] = field(default_factory=dict)
    given_python: str | None = None
    #: Filled in by the plan: its interpreter, every option's value, and why it cannot run.
    python: str | None = None
    options: Options = field(default_factory=dict)
    unavailable: str | None = None


def parse_contenders(texts: Sequence[str]) -> list[Contender]:
    seen: Counter[str] = Counter()
    contenders = []
    for contender in map(parse_contender, texts):
        seen[contender.name] += 1
        suffix = f"#{seen[contender.name]}" if seen[contender.name] > 1 else ""
        contenders.append(replace(contender, name=contender.name + suffix))
    return contenders


def parse_contender(text: str) -> Contender:
    name, _, items = text.strip().partition(":")
    if name not in IMPLEMENTATIONS:
        raise BadInput(f"Unknown contender {name!r}. {_choices(name, IMPLEMENTATIONS)}")
    known = {option.name: option for option in implementation(name).options}
    tuned, python, given = False, None, {}
    for item in filter(None, map(str.strip, items.split(","))):
        key, equals, value = map(str.strip, item.partition("="))
        if item == "tuned":
            tuned = True
        elif key == "python":
            python = shutil.which(str(Path(value).expanduser())) if value else None
            if python is None:
                raise BadInput(f"{text}: {value!r} is not a program. Give a Python interpreter.")
            python = str(Path(python).absolute())
        elif key not in known:
            raise BadInput(
                f"{name} has no option {key!r}. {_choices(key, ['tuned', *known, 'python'])}"
            )
        elif key in given:
            raise BadInput(f"{text} gives {key} twice. Keep one.")
        else:
            given[key] = _value(known[key], value if equals else "on", text)
    if given.get("pipeline") == "preload" or "pipeline" not in given:
        for key in ("workers", "pin_memory"):
            if given.get(key):
                raise BadInput(
                    f"{text}: {key} has no effect on preloaded data. Add a pipeline, such as "
                    "pipeline=per_sample."
                )
    return Contender(scrub(text.strip()), name, tuned, given, python)


def spell(name: str, options: Options, python: str | None = None) -> str:
    """The shortest contender string that gives these options."""
    defaults = implementation(name).defaults()
    items = [spell_option(key, options[key]) for key in defaults if options[key] != defaults[key]]
    items += [f"python={python}"] if python else []
    return f"{name}:{','.join(items)}" if items else name


def spell_option(key: str, value: Value) -> str:
    if isinstance(value, bool):
        return key if value else f"{key}=off"
    return f"{key}={value}"


def _value(option: Option, text: str, contender: str) -> Value:
    word = text.lower()
    if option.choices:
        if word not in option.choices and word in _SWITCH:
            word = "on" if _SWITCH[word] else "off"
        if word in option.choices:
            return word
        wanted = f"one of {', '.join(option.choices)}"
    elif isinstance(option.default, bool):
        if word in _SWITCH:
            return _SWITCH[word]
        wanted = "on or off"
    else:
        if word.isdecimal() and len(word) < 7 and int(word) >= option.minimum:
            return int(word)
        wanted = f"a whole number, {option.minimum} or more"
    raise BadInput(f"{contender}: {option.name} cannot be {text!r}. Give {wanted}.")


def _choices(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word, known, 1)
    return f"{f'Did you mean {close[0]}? ' if close else ''}Choose from: {', '.join(known)}."
