"""Reads the energy counters that need no privileges: NVML's for GPUs, and RAPL's for CPUs."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pynvml

from suite.plan.nvml import Gpu

POWERCAP = Path("/sys/class/powercap")
_UNREADABLE = (OSError, ValueError, pynvml.NVMLError)
#: NVML's counter moves about ten times a second.
_NVML_LAG_S = 0.1
_POLL_S = 0.01
_SHORTEST_METERING_S = 0.5

#: A moment, and a counter's joules at it.
Reading = tuple[float, float]


@dataclass(frozen=True)
class Counter:
    read_j: Callable[[], float]
    #: It starts again from 0 here.
    range_j: float = math.inf
    #: How old its value can be.
    lag_s: float = _NVML_LAG_S

    def read(self) -> Reading:
        """The joules are NaN if the reading failed."""
        try:
            joules = self.read_j()
        except _UNREADABLE:
            joules = math.nan
        return time.perf_counter(), joules

    @contextlib.contextmanager
    def readings(self) -> Iterator[list[Reading]]:
        """When the block ends, the list holds readings with only its own energy between them."""
        if not self.lag_s:
            yield (found := [self.read()])
            found.append(self.read())
            return
        found, over = [], threading.Event()
        with ThreadPoolExecutor(1) as pool:
            moves = pool.submit(list, self._moves(over))
            try:
                yield found
            finally:
                over.set()
        found += moves.result()

    def _moves(self, over: threading.Event) -> Iterator[Reading]:
        """Skip what an earlier turn left behind. A value's age is known only as it moves."""
        over.wait(self.lag_s)
        _, latest_j = self.read()
        while not over.wait(_POLL_S):
            moment, joules = self.read()
            if joules != latest_j:
                latest_j = joules
                yield moment, joules


@dataclass(frozen=True)
class Meter:
    #: What it measures, for the report.
    source: str
    counters: Sequence[Counter]


class Tally:
    """The mean power during one worker's turns."""

    def __init__(self, meter: Meter | None) -> None:
        self.counters = meter.counters if meter else ()
        self.joules, self.seconds = [0.0] * len(self.counters), [0.0] * len(self.counters)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            readings = [stack.enter_context(counter.readings()) for counter in self.counters]
            yield
        for number, own in enumerate(readings):
            for (began, before_j), (ended, after_j) in itertools.pairwise(own):
                self.seconds[number] += ended - began
                self.joules[number] += (after_j - before_j) % self.counters[number].range_j

    @property
    def watts(self) -> float | None:
        """None after too short a time, a failed reading, or on a counter that stands still."""
        if min(self.seconds, default=0) < _SHORTEST_METERING_S or not sum(self.joules) > 0:
            return None
        return sum(j / s for j, s in zip(self.joules, self.seconds, strict=True))


def _microjoules(file: Path) -> float:
    return int(file.read_text()) / 1e6


def _packages() -> Iterator[Counter]:
    """A package's zone includes the zones inside it. AMD's CPUs have the same names."""
    for zone in sorted(POWERCAP.glob("intel-rapl:*")):
        if (zone / "name").read_text().startswith("package"):
            _microjoules(zone / "energy_uj")  # Most kernels let only root read it.
            range_j = _microjoules(zone / "max_energy_range_uj")
            yield Counter(partial(_microjoules, zone / "energy_uj"), range_j, lag_s=0)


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
