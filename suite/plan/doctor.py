"""Examines the installation and the machine."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from suite.cache import cache_folder
from suite.contract import Device
from suite.contract.registry import BUILT_IN, EXTRAS, implementation, missing, names
from suite.engine.disturbance import load_over
from suite.errors import BadInput
from suite.plan import environments, machine
from suite.plan.contenders import parse_contender
from suite.plan.devices import Sight, held_gpus
from suite.workers.jobs import Probe
from suite.workers.peer import WorkerFailed
from suite.workers.process import run_job


@dataclass
class Installed:
    name: str
    versions: dict[str, str] = field(default_factory=dict)
    devices: list[Device] = field(default_factory=list)
    python: str | None = None
    error: str | None = None
    unusable: dict[str, str] = field(default_factory=dict)

    @property
    def has_cuda(self) -> bool:
        return any(device.id.startswith("cuda") for device in self.devices)


@dataclass
class Diagnosis:
    machine: dict[str, object]
    implementations: list[Installed]
    cache: str
    cache_bytes: int
    problems: list[str]
    noise: list[str]


def _examine(name: str) -> Installed:
    python = environments.interpreter(name)
    try:
        found = run_job(Probe(name), python)
    except (WorkerFailed, BadInput) as failure:
        reason = failure.reason if isinstance(failure, WorkerFailed) else str(failure).rstrip(".")
        return Installed(name, python=python, error=reason)
    unusable = found.unusable | held_gpus()
    return Installed(name, found.versions, found.devices, python, unusable=unusable)


def _chosen(given: Sequence[str]) -> list[str]:
    """By default all, but for an extra that is not installed."""
    if given:
        return list(dict.fromkeys(parse_contender(text).implementation for text in given))
    return [name for name in names() if name not in EXTRAS or not missing(implementation(name))]


def fix(given: Sequence[str] = ()) -> list[Installed]:
    """Builds an environment for each implementation that needs one, and examines those."""
    built = []
    if sys.platform == "linux" and machine.has_nvidia_driver():
        for name in (name for name in _chosen(given) if name in BUILT_IN):
            lacks_one = environments.requirements(name) and not environments.interpreter(name)
            if lacks_one and not _examine(name).has_cuda:
                environments.build_environment(name)
                built.append(_examine(name))
                if built[-1].error:
                    environments.discard(name)
    return built


def diagnose(given: Sequence[str] = ()) -> Diagnosis:
    load = load_over(0.5)
    noise = machine.noise_sources()
    if load > 0.25:
        noise.append(f"Other programs keep {load:.1f} cores busy. Close them before a run.")
    found = [_examine(name) for name in _chosen(given)]
    gpus = {d.id: d.name for installed in found for d in installed.devices if d.id != "cpu"}
    best = next(iter(gpus), "cuda:0" if machine.has_nvidia_driver() else "cpu")
    problems = []
    for installed in found:
        sight = Sight(installed.name, installed.name, installed.devices, installed.unusable)
        if installed.error:
            problems.append(f"{installed.name} cannot run: {installed.error}.")
        elif not sight.has(best):
            advice = sight.remedy(best)
            if installed.python and best not in sight.unusable:
                advice = f"Update the driver, or delete the environment of {installed.python}."
            problems.append(f"{installed.name} cannot use {best}. {advice}".strip())
    files = [path for path in cache_folder().rglob("*") if path.is_file()]
    return Diagnosis(
        machine.describe_machine(gpus.get(best)).model_dump(),
        found,
        str(cache_folder()),
        sum(path.lstat().st_size for path in files),
        problems,
        noise,
    )
