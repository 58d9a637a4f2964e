"""Finds what is wrong with the installation or the machine, and builds missing environments."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from suite.cache import cache_folder
from suite.contract.registry import BUILT_IN, EXTRAS, implementation, missing, names
from suite.errors import BadInput
from suite.plan import environments, machine
from suite.plan.contenders import parse_contender
from suite.plan.devices import Installation, examine


@dataclass
class Diagnosis:
    """What `doctor` reports. `doctor --json` prints these fields."""

    machine: dict[str, object]
    implementations: list[Installation]
    cache: str
    cache_bytes: int
    problems: list[str]
    noise: list[str]


def diagnose(given: Sequence[str] = (), busy_cores: float = 0.0) -> Diagnosis:
    """Examine the given implementations, or all. `busy_cores` is other programs' load."""
    noise = machine.noise_sources()
    if busy_cores > 0.25:
        noise.append(f"Other programs keep {busy_cores:.1f} cores busy. Close them before a run.")
    installed = [_examine(name) for name in _chosen(given)]
    gpus = {d.id: d.name for each in installed for d in each.devices if d.id != "cpu"}
    best = next(iter(gpus), "cuda:0" if machine.has_nvidia_driver() else "cpu")
    problems = []
    for each in installed:
        if each.error:
            problems.append(f"{each.name} cannot run: {each.error}.")
        elif not each.has(best):
            advice = each.remedy(best)
            if each.python and best not in each.unusable:
                advice = f"Update the driver, or delete the environment of {each.python}."
            problems.append(f"{each.name} cannot use {best}. {advice}".strip())
    cache_bytes = sum(path.lstat().st_size for path in cache_folder().rglob("*") if path.is_file())
    facts = machine.describe_machine(gpus.get(best)).model_dump()
    return Diagnosis(facts, installed, str(cache_folder()), cache_bytes, problems, noise)


def fix(given: Sequence[str] = ()) -> list[Installation]:
    """Build an environment for each implementation that needs one, and examine those."""
    if sys.platform != "linux" or not machine.has_nvidia_driver():
        return []
    built = []
    for name in _chosen(given):
        can_have_one = name in BUILT_IN and environments.requirements(name)
        if can_have_one and not environments.interpreter(name) and not _examine(name).has_cuda:
            environments.build(name)
            built.append(_examine(name))
            if built[-1].error:
                environments.discard(name)
    return built


def _chosen(given: Sequence[str]) -> list[str]:
    """Return the given implementations, or else all but the extras that are not installed."""
    if given:
        return list(dict.fromkeys(parse_contender(text).implementation for text in given))
    return [name for name in names() if name not in EXTRAS or not missing(implementation(name))]


def _examine(name: str) -> Installation:
    python = environments.interpreter(name)
    try:
        return examine([(name, python)])[0]
    except BadInput as error:  # Its package is broken.
        return Installation(name, python=python, error=str(error).rstrip("."))
