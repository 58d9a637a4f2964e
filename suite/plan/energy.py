"""Reads the energy counters that need no privileges: NVML's for GPUs, and RAPL's for CPUs."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pynvml

from suite.plan.nvml import Gpu

POWERCAP = Path("/sys/class/powercap")
_UNREADABLE = (OSError, ValueError, pynvml.NVMLError)


@dataclass(frozen=True)
class Counter:
    read_j: Callable[[], float]
    #: It starts again from 0 here.
    range_j: float = math.inf


@dataclass(frozen=True)
class Meter:
    #: What it measures, for the report.
    source: str
    counters: Sequence[Counter]

    def read(self) -> list[float]:
        try:
            return [counter.read_j() for counter in self.counters]
        except _UNREADABLE:
            return [math.nan] * len(self.counters)

    def joules_since(self, before: Sequence[float]) -> float:
        """Return NaN if either reading failed."""
        readings = zip(self.counters, before, self.read(), strict=True)
        return sum((now - then) % counter.range_j for counter, then, now in readings)


def _microjoules(file: Path) -> float:
    return int(file.read_text()) / 1e6


def _packages() -> Iterator[Counter]:
    """A package's zone includes the zones inside it. AMD's CPUs have the same names."""
    for zone in sorted(POWERCAP.glob("intel-rapl:*")):
        if (zone / "name").read_text().startswith("package"):
            _microjoules(zone / "energy_uj")  # Most kernels let only root read it.
            range_j = _microjoules(zone / "max_energy_range_uj")
            yield Counter(partial(_microjoules, zone / "energy_uj"), range_j)


def _gpu_joules(gpu: Gpu) -> float:
    return float(pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu.handle)) / 1e3


def meter_for(device: str, gpus: Sequence[Gpu]) -> Meter | None:
    """Return None unless the device that computes can be measured."""
    with contextlib.suppress(*_UNREADABLE):
        if device == "cpu" and (packages := list(_packages())):
            return Meter("the CPU's packages, by RAPL", packages)
        if gpus and all(map(_gpu_joules, gpus)):
            counters = [Counter(partial(_gpu_joules, gpu)) for gpu in gpus]
            return Meter("the GPU without its host, by NVML", counters)
    return None
