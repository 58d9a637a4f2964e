"""Notices what spoils a measurement: other programs at work, and pauses."""

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import psutil

from suite.plan import machine, nvml
from suite.results.schema import Disturbance
from suite.workers import cgroups
from suite.workers.peer import Peer
from suite.workers.team import OtherNodes

#: The load is judged over at least this long, because the kernel counts it in coarse ticks.
WINDOW_S = 2.0
_BUSY_SHARE = 0.15
_TICK_S, _PAUSE_S = 0.25, 1.5


def busy_cpu_s() -> float:
    """CPU time that other processes have used on our cores, or that a hypervisor took."""
    each = psutil.cpu_times(percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(each))
    fields = ("user", "nice", "system", "steal")
    busy = sum(getattr(each[core], f, 0.0) for core in ours if core < len(each) for f in fields)
    return busy - time.process_time()


@dataclass(frozen=True)
class Usage:
    """Other programs' CPU time up to one moment: on our cores, and out of our quota."""

    at: float
    on_cores_s: float
    of_quota_s: float

    @staticmethod
    def now(workers_cpu_s: float = 0.0) -> "Usage":
        of_quota_s = cgroups.quota_used_s() - time.process_time() - workers_cpu_s
        return Usage(time.perf_counter(), busy_cpu_s() - workers_cpu_s, of_quota_s)

    def taken_since(self, before: "Usage") -> float:
        """Under a quota, the host's other cores are not ours, and may be as busy as they like."""
        taken_s = self.on_cores_s - before.on_cores_s
        if quota := machine.cpu_quota():
            spare_s = (machine.visible_cores() - quota) * (self.at - before.at)
            taken_s = max(taken_s - spare_s, self.of_quota_s - before.of_quota_s)
        return max(0.0, taken_s)


def slept_s() -> float:
    """A clock that advances only while the machine is suspended."""
    if sys.platform == "win32":  # There, the monotonic clock counts sleep too.
        ticks = ctypes.c_ulonglong()
        ctypes.windll.kernel32.QueryUnbiasedInterruptTime(ctypes.byref(ticks))
        return time.time() - ticks.value / 1e7
    return time.time() - time.monotonic()


def is_busy(load: float) -> bool:
    """`load` is the number of cores that other programs use."""
    return load > min(1.0, _BUSY_SHARE * machine.cores())


def load_over(seconds: float) -> float:
    """While no worker runs."""
    before = Usage.now()
    time.sleep(seconds)
    return Usage.now().taken_since(before) / seconds


def wait_for_quiet(limit_s: int, gpus: Sequence[nvml.Gpu]) -> None:
    for _ in range(limit_s):
        began_s = time.time()
        if not is_busy(load_over(1)) and not any(gpu.working(began_s) for gpu in gpus):
            return


class Pauses:
    """Adds up the time in which this process did not run: Ctrl-Z, or a sleeping machine.

    It ticks, and takes a late tick for a pause. A signal handler would miss SIGSTOP and a
    suspended virtual machine, and cannot be set from a library's thread.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.last, self.slept_s, self.gaps_s = time.monotonic(), slept_s(), 0.0
        self.count = 0

    @contextlib.contextmanager
    def ticking(self) -> Iterator[None]:
        over = threading.Event()

        def keep_ticking() -> None:
            while not over.wait(_TICK_S):
                self.tick()

        threading.Thread(target=keep_ticking, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def tick(self) -> int:
        """Returns how many pauses there have been."""
        with self.lock:
            now, slept = time.monotonic(), slept_s()
            late = now - self.last > _PAUSE_S
            self.gaps_s += (now - self.last) * late
            self.count += late or slept - self.slept_s > _PAUSE_S
            self.last, self.slept_s = now, slept
            return self.count

    def awake_s(self) -> float:
        """A clock that stands still during pauses."""
        self.tick()
        return self.last - self.gaps_s


class Disturbed(Exception):
    def __init__(self, cause: Disturbance) -> None:
        super().__init__(cause)
        self.cause = cause


class Watch:
    """Watches while clocks run. It raises `Disturbed` for the causes in `redoable`."""

    def __init__(
        self,
        pauses: Pauses,
        redoable: set[Disturbance],
        gpus: Sequence[nvml.Gpu] = (),
        nodes: OtherNodes | None = None,
    ) -> None:
        """No worker has been started yet."""
        self.pauses, self.earlier_pauses, self.redoable = pauses, pauses.tick(), redoable
        self.found: Disturbance | None = None
        self.other_cpu_s = self.watched_s = 0.0
        self.gpus, self.strangers = gpus, set[int]().union(*(gpu.computing() for gpu in gpus))
        self.reported = lambda: nodes.disturbances if nodes else 0
        self.skip([])

    def skip(self, workers: Sequence[Peer]) -> None:
        """Ignore the load until now."""
        self.usage, self.since_s = Usage.now(sum(each.cpu_s() for each in workers)), time.time()
        self.reported_before = self.reported()

    def check(self, workers: Sequence[Peer], last: bool = False) -> None:
        if self.pauses.tick() > self.earlier_pauses:
            self._report("paused")
        seconds, before = time.perf_counter() - self.usage.at, self.usage
        if last or seconds >= WINDOW_S:
            shared = any(self._is_shared(gpu, workers) for gpu in self.gpus)
            elsewhere = self.reported() > self.reported_before
            self.skip(workers)
            other_s = self.usage.taken_since(before)
            self.other_cpu_s, self.watched_s = self.other_cpu_s + other_s, self.watched_s + seconds
            if shared or elsewhere or is_busy(other_s / max(seconds, WINDOW_S)):
                self._report("busy")

    def _is_shared(self, gpu: nvml.Gpu, workers: Sequence[Peer]) -> bool:
        ours = {process.pid for worker in workers for process in worker.family()}
        newcomers = gpu.computing() - self.strangers
        if not newcomers & ours and len(newcomers) <= len(ours):
            ours = newcomers  # In a container, NVML knows our processes by other numbers.
        return bool(gpu.working(self.since_s) - ours)

    def _report(self, cause: Disturbance) -> None:
        self.found = cause
        if cause in self.redoable:
            raise Disturbed(cause)

    @property
    def other_load(self) -> float:
        return self.other_cpu_s / self.watched_s if self.watched_s else 0.0
