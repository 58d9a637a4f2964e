"""Examines the installation and the machine."""

import sys
from dataclasses import dataclass, field

from suite.contract import Device
from suite.contract.options import IMPLEMENTATIONS
from suite.engine.devices import remedy
from suite.engine.disturbance import load_over
from suite.engine.process import WorkerFailed, run_job
from suite.plan import environments, machine
from suite.storage import cache_folder
from suite.worker.jobs import Probe


@dataclass
class Installed:
    name: str
    versions: dict[str, str] = field(default_factory=dict)
    devices: list[Device] = field(default_factory=list)
    python: str | None = None
    error: str | None = None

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
        inventory = run_job(Probe(name), python)
    except WorkerFailed as failure:
        return Installed(name, python=python, error=failure.reason)
    return Installed(name, inventory.versions, inventory.devices, python)


def fix() -> bool:
    """Build TensorFlow's environment if it needs one. Returns whether it did."""
    if sys.platform != "linux" or not machine.has_nvidia_driver():
        return False
    if environments.interpreter("keras_tf") or _examine("keras_tf").has_cuda:
        return False
    environments.build_environment("keras_tf", environments.tensorflow_requirements())
    return True


def diagnose() -> Diagnosis:
    load = load_over(0.5)
    noise = machine.noise_sources()
    if load > 0.25:
        noise.append(f"Other programs keep {load:.1f} cores busy. Close them before a run.")
    found = [_examine(name) for name in IMPLEMENTATIONS]
    gpus = {d.id: d.name for installed in found for d in installed.devices if d.id != "cpu"}
    best = next(iter(gpus), "cuda:0" if machine.has_nvidia_driver() else "cpu")
    problems = []
    for installed in found:
        if installed.error:
            problems.append(f"{installed.name} cannot run: {installed.error}.")
        elif best not in [device.id for device in installed.devices]:
            advice = remedy(installed.name, best)
            if installed.python:
                advice = f"Update the driver, or delete the environment of {installed.python}."
            problems.append(f"{installed.name} cannot use {best}. {advice}")
    files = [path for path in cache_folder().rglob("*") if path.is_file()]
    return Diagnosis(
        machine.describe_machine(gpus.get(best)).model_dump(),
        found,
        str(cache_folder()),
        sum(path.lstat().st_size for path in files),
        problems,
        noise,
    )
