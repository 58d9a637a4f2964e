"""Parses contenders, and chooses the default ones.

A contender is written `IMPLEMENTATION[:tuned,OPTION=VALUE,SWITCH,python=PATH]`.
"""

import difflib
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from suite.contract.options import Option, Options, Value
from suite.contract.registry import BUILT_IN, DEFAULTS, EXTRAS, implementation, missing, names
from suite.contract.replicas import Replicas
from suite.errors import BadInput, Remark
from suite.plan.settings import Settings
from suite.results.privacy import scrub
from suite.results.schema import AS_WRITTEN, AT_THEIR_BEST
from suite.storage import user_path

_ON, _OFF = ("on", "true", "yes", "1"), ("off", "false", "no", "0")


@dataclass(frozen=True)
class Contender:
    implementation: str
    tuned: bool = False
    #: The options that its string sets.
    given: Mapping[str, Value] = field(default_factory=dict)
    given_python: str | None = None
    #: Its string as the user typed it. A contender that a study made has none.
    typed: str = ""
    #: Counts from 2 on when the same contender is given again.
    number: int = 1
    #: The part that it plays in a study's experiment.
    role: str | None = None
    replicas: Replicas = field(default_factory=Replicas)
    #: Whether the run also has it with other numbers of replicas.
    scaled: bool = False
    #: The planner fills these in: its interpreter, every option's value, and why it cannot run.
    python: str | None = None
    options: Options = field(default_factory=dict)
    unavailable: str | None = None
    #: The options that stand for settings in the user's code. They are part of stock.
    written: dict[str, Value] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The string that parses to this contender."""
        items = ["tuned"] if self.tuned else []
        items += [format_option(key, value) for key, value in self.given.items()]
        if self.given_python:
            items.append(f"python={self.given_python}")
        return self.typed or f"{self.implementation}:{','.join(items)}".removesuffix(":")

    @property
    def name(self) -> str:
        """Its name in results, which is unique within a run and holds no private path."""
        number = f"#{self.number}" if self.number > 1 else ""
        replicas = f"@{self.replicas.count}" if self.scaled else ""
        return scrub(self.text) + number + replicas

    @property
    def runs_script(self) -> bool:
        return bool(self.given.get("script"))

    def with_preset(self) -> "Contender":
        separator = "," if ":" in self.text else ":"
        return replace(self, tuned=True, typed=f"{self.text}{separator}tuned")

    def with_options(self, options: Options, flags: Options) -> "Contender":
        """Return the shortest contender that has `options` in a run whose flags set `flags`."""
        described = implementation(self.implementation)
        from_flags = described.from_flags(flags)
        given = {}
        for option in described.options:
            value = options[option.name]
            stock = self.written.get(option.name, option.default)
            implied = value == stock and value == from_flags.get(option.name, value)
            if not implied and not option.overruled(options):
                given[option.name] = value
        return Contender(self.implementation, given=given, given_python=self.given_python)


def default_contenders(settings: Settings) -> Sequence[str]:
    if _only_torch_model(settings):
        return ("pure_torch", "pure_torch:tuned", "pure_torch:pipeline=per_sample")
    return usable_implementations(settings)


def as_written_and_best(settings: Settings) -> list[Contender]:
    """Return each default implementation stock and tuned, or nothing where that does not apply."""
    replicated = settings.replicas != (1,) or settings.nodes > 1
    stock_only = settings.quick or settings.load_only or replicated
    if settings.contenders or stock_only or _only_torch_model(settings):
        return []
    return [
        Contender(name, tuned=role == AT_THEIR_BEST, role=role)
        for role in (AS_WRITTEN, AT_THEIR_BEST)
        for name in usable_implementations(settings)
    ]


def usable_implementations(settings: Settings) -> list[str]:
    """Return the default implementations that will have a model to train."""
    own = settings.own_models()
    if settings.port or not any(own.values()):
        return list(DEFAULTS)
    return [name for name in DEFAULTS if own[implementation(name).api]]


def extras_notices(settings: Settings) -> list[str]:
    """Return a notice for each installed extra that the default contenders leave out."""
    if settings.contenders or _only_torch_model(settings):
        return []
    return [
        Remark(
            f"{name} is installed too. To add it, name all the contenders: "
            f"{' '.join([*default_contenders(settings), name])}."
        )
        for name in EXTRAS
        if not missing(implementation(name))
    ]


def _only_torch_model(settings: Settings) -> bool:
    return bool(settings.torch_model) and not (settings.keras_model or settings.port)


def numbered(contenders: Iterable[Contender]) -> list[Contender]:
    """Number the contenders that are given more than once, so that all names differ."""
    texts, result = [], []
    for contender in contenders:
        texts.append(scrub(contender.text))
        result.append(replace(contender, number=texts.count(texts[-1])))
    return result


def parse_contender(text: str) -> Contender:
    name, _, items = text.strip().partition(":")
    if name not in BUILT_IN and name not in names():
        raise BadInput(f"Unknown contender {name!r}. {_suggest(name, names())}")
    known = {option.name: option for option in implementation(name).options}
    tuned = False
    python = None
    given: dict[str, Value] = {}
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
                f"{name} has no option {key!r}. {_suggest(key, ['tuned', *known, 'python'])}"
            )
        elif key in given:
            raise BadInput(f"{text} gives {key} twice. Keep one.")
        else:
            given[key] = _parse_value(known[key], value if equals else "on", text)
    for key, setting in given.items():
        clash = known[key].useless_with
        if given.get("script"):  # It has a pipeline of its own.
            break
        if setting and clash and known[key].overruled(implementation(name).defaults() | given):
            others = [format_option(clash[0], c) for c in known[clash[0]].choices if c != clash[1]]
            raise BadInput(
                f"{text}: {key} has no effect with {format_option(*clash)}. Use one of: "
                f"{', '.join(others)}."
            )
    return Contender(name, tuned, given, python, text.strip())


def format_option(key: str, value: Value) -> str:
    if isinstance(value, bool):
        return key if value else f"{key}=off"
    return f"{key}={value}"


def _parse_value(option: Option, text: str, contender: str) -> Value:
    word = text.lower()
    if option.choices:
        if word not in option.choices and word in _ON + _OFF:
            word = "on" if word in _ON else "off"
        if word in option.choices:
            return word
        wanted = f"one of {', '.join(option.choices)}"
    elif isinstance(option.default, bool):
        if word in _ON + _OFF:
            return word in _ON
        wanted = "on or off"
    else:
        if word.isdecimal() and len(word) < 7 and int(word) >= option.minimum:
            return int(word)
        wanted = f"a whole number, {option.minimum} or more"
    raise BadInput(f"{contender}: {option.name} cannot be {text!r}. Give {wanted}.")


def _suggest(word: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(word, known, 1)
    guess = f"Did you mean {close[0]}? " if close else ""
    return f"{guess}Choose from: {', '.join(known)}."
