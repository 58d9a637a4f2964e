"""Contender strings: `IMPLEMENTATION[:tuned,OPTION=VALUE,SWITCH,python=PATH]`."""

import difflib
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from suite.contract.options import Option, Options, Value
from suite.contract.registry import BUILT_IN, implementation, names
from suite.contract.replicas import Replicas
from suite.errors import BadInput
from suite.results.privacy import scrub
from suite.storage import user_path

_SWITCH = {"on": True, "true": True, "yes": True, "1": True} | dict.fromkeys(
    ("off", "false", "no", "0"), False
)


@dataclass(frozen=True)
class Contender:
    implementation: str
    tuned: bool = False
    #: The options that it sets itself.
    given: Mapping[str, Value] = field(default_factory=dict)
    given_python: str | None = None
    #: As the user typed it. Empty for one that a study made.
    typed: str = ""
    #: From 2 on, for the same contender given again.
    number: int = 1
    #: The part that it plays in a study's experiment.
    role: str | None = None
    replicas: Replicas = field(default_factory=Replicas)
    #: The run also has it with other numbers of replicas.
    scaled: bool = False
    #: Filled in by the plan: its interpreter, every option's value, and why it cannot run.
    python: str | None = None
    options: Options = field(default_factory=dict)
    unavailable: str | None = None

    @property
    def text(self) -> str:
        """The string that gives this contender."""
        items = ["tuned"] * self.tuned + [spell_option(*item) for item in self.given.items()]
        items += [f"python={self.given_python}"] * bool(self.given_python)
        return self.typed or f"{self.implementation}:{','.join(items)}".removesuffix(":")

    @property
    def name(self) -> str:
        suffix = f"@{self.replicas.count}" * self.scaled
        return scrub(self.text) + f"#{self.number}" * (self.number > 1) + suffix

    def with_preset(self) -> "Contender":
        separator = "," if ":" in self.text else ":"
        return replace(self, tuned=True, typed=f"{self.text}{separator}tuned")

    def with_options(self, options: Options, flags: Options) -> "Contender":
        """The shortest contender that has these options, in a run whose flags set others."""
        described = implementation(self.implementation)
        from_flags = described.from_flags(flags)
        given = {
            option.name: value
            for option in described.options
            for value in [options[option.name]]
            if {option.default, from_flags.get(option.name, value)} != {value}
            and not option.overruled(options)
        }
        return Contender(self.implementation, given=given, given_python=self.given_python)


def numbered(contenders: Iterable[Contender]) -> list[Contender]:
    """With names that differ."""
    seen: Counter[str] = Counter()
    found = []
    for contender in contenders:
        seen[key := scrub(contender.text)] += 1
        found.append(replace(contender, number=seen[key]))
    return found


def parse_contenders(texts: Sequence[str]) -> list[Contender]:
    return numbered(map(parse_contender, texts))


def parse_contender(text: str) -> Contender:
    name, _, items = text.strip().partition(":")
    if name not in BUILT_IN and name not in names():
        raise BadInput(f"Unknown contender {name!r}. {_choices(name, names())}")
    known = {option.name: option for option in implementation(name).options}
    tuned, python, given = False, None, {}
    for item in filter(None, map(str.strip, items.split(","))):
        key, equals, value = map(str.strip, item.partition("="))
        if item == "tuned":
            tuned = True
        elif key == "python":
            python = shutil.which(str(user_path(value))) if value else None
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
    for key, setting in given.items():
        clash = known[key].useless_with
        if setting and clash and known[key].overruled(implementation(name).defaults() | given):
            others = [spell_option(clash[0], c) for c in known[clash[0]].choices if c != clash[1]]
            raise BadInput(
                f"{text}: {key} has no effect with {spell_option(*clash)}. Use one of: "
                f"{', '.join(others)}."
            )
    return Contender(name, tuned, given, python, text.strip())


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
