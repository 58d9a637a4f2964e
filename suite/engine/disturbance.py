"""Detects what spoils a measurement: load from other programs, and pauses of the whole run."""

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import psutil

from suite.plan import nvml
from suite.results.schema import Disturbance
from suite.workers import cgroups, limits
from suite.workers.handle import WorkerHandle
from suite.workers.replica_group import OtherNodes

#: The load is judged over at least this long, because the kernel counts it in coarse ticks.
WINDOW_S = 2.0
_BUSY_SHARE = 0.15
_TICK_S = 0.25
_PAUSE_S = 1.5


def busy_cpu_s() -> float:
    """Return the CPU time that other processes, or a hypervisor, have taken from our cores."""
    each = psutil.cpu_times(percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(each))
    fields = ("user", "nice", "system", "steal")
    busy = sum(getattr(each[core], f, 0.0) for core in ours if core < len(each) for f in fields)
    return busy - time.process_time()


@dataclass(frozen=True)
class Usage:
    """Other programs' CPU time up to the moment `at`, on our cores and out of our quota."""

    at: float
    on_cores_s: float
    of_quota_s: float

    @staticmethod
    def now(workers_cpu_s: float = 0.0) -> "Usage":
        of_quota_s = cgroups.quota_used_s() - time.process_time() - workers_cpu_s
        return Usage(time.perf_counter(), busy_cpu_s() - workers_cpu_s, of_quota_s)

    def taken_since(self, before: "Usage") -> float:
        """Return the CPU time that other programs have taken from us since then."""
        taken_s = self.on_cores_s - before.on_cores_s
        if quota := limits.cpu_quota():
            # The cores beyond the quota are not ours, so load on those does no harm.
            spare_s = (limits.visible_cores() - quota) * (self.at - before.at)
            taken_s = max(taken_s - spare_s, self.of_quota_s - before.of_quota_s)
        return max(0.0, taken_s)


def slept_s() -> float:
    """Read a clock that advances only while the machine is suspended."""
    if sys.platform == "win32":  # There, the monotonic clock counts sleep too.
        ticks = ctypes.c_ulonglong()
        ctypes.windll.kernel32.QueryUnbiasedInterruptTime(ctypes.byref(ticks))
        return time.time() - ticks.value / 1e7
    return time.time() - time.monotonic()


def is_busy(load: float) -> bool:
    """`load` is the number of cores that other programs use."""
    return load > min(1.0, _BUSY_SHARE * limits.cores())


def load_over(seconds: float) -> float:
    """Measure how many cores other programs keep busy. No worker may be running."""
    before = Usage.now()
    time.sleep(seconds)
    return Usage.now().taken_since(before) / seconds


def wait_for_quiet(limit_s: int, gpus: Sequence[nvml.Gpu]) -> None:
    for _ in range(limit_s):
        began_s = time.time()
        if not is_busy(load_over(1)) and not any(gpu.busy_pids(began_s) for gpu in gpus):
            return


class PauseDetector:
    """Adds up the time in which this process did not run: Ctrl-Z, or a sleeping machine.

    A thread ticks, and a late tick counts as a pause. A signal handler would miss SIGSTOP and a
    suspended virtual machine, and cannot be set outside the main thread.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.last_tick, self.slept_s = time.monotonic(), slept_s()
        self.paused_s = 0.0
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
        """Return how many pauses there have been."""
        with self.lock:
            now, slept = time.monotonic(), slept_s()
            if now - self.last_tick > _PAUSE_S:
                self.paused_s += now - self.last_tick
                self.count += 1
            elif slept - self.slept_s > _PAUSE_S:
                self.count += 1
            self.last_tick, self.slept_s = now, slept
            return self.count

    def awake_s(self) -> float:
        """Read a clock that stands still during pauses."""
        self.tick()
        return self.last_tick - self.paused_s


class Disturbed(Exception):
    def __init__(self, cause: Disturbance) -> None:
        super().__init__(cause)
        self.cause = cause


class DisturbanceMonitor:
    """Looks out for disturbances during trials. Those in `redoable` raise `Disturbed`."""

    def __init__(
        self,
        pauses: PauseDetector,
        redoable: set[Disturbance],
        gpus: Sequence[nvml.Gpu] = (),
        nodes: OtherNodes | None = None,
    ) -> None:
        """Create it before any worker starts, so that it can tell who else is on the GPUs."""
        self.pauses, self.redoable, self.gpus, self.nodes = pauses, redoable, gpus, nodes
        self.earlier_pauses = pauses.tick()
        self.earlier_gpu_pids = {pid for gpu in gpus for pid in gpu.compute_pids()}
        self.disturbance: Disturbance | None = None
        self.other_cpu_s = self.watched_s = 0.0
        self.skip([])

    def skip(self, workers: Collection[WorkerHandle]) -> None:
        """Begin a new window, and so ignore the load until now."""
        self.usage = Usage.now(sum(worker.cpu_s() for worker in workers))
        self.since_s = time.time()
        self.earlier_reports = self.nodes.disturbances if self.nodes else 0

    def check(self, workers: Collection[WorkerHandle], last: bool = False) -> None:
        """Look for a pause, and judge the load if the window is full or this is the `last` call."""
        if self.pauses.tick() > self.earlier_pauses:
            self._report("paused")
        before = self.usage
        seconds = time.perf_counter() - before.at
        if last or seconds >= WINDOW_S:
            gpu_is_shared = any(self._is_shared(gpu, workers) for gpu in self.gpus)
            node_is_busy = self.nodes and self.nodes.disturbances > self.earlier_reports
            self.skip(workers)
            other_s = self.usage.taken_since(before)
            self.other_cpu_s += other_s
            self.watched_s += seconds
            if gpu_is_shared or node_is_busy or is_busy(other_s / max(seconds, WINDOW_S)):
                self._report("busy")

    def _is_shared(self, gpu: nvml.Gpu, workers: Collection[WorkerHandle]) -> bool:
        ours = {process.pid for worker in workers for process in worker.processes()}
        newcomers = gpu.compute_pids() - self.earlier_gpu_pids
        if not newcomers & ours and len(newcomers) <= len(ours):
            ours = newcomers  # In a container, NVML knows our processes by other ids.
        return bool(gpu.busy_pids(self.since_s) - ours)

    def _report(self, cause: Disturbance) -> None:
        self.disturbance = cause
        if cause in self.redoable:
            raise Disturbed(cause)

    @property
    def other_load(self) -> float:
        return self.other_cpu_s / self.watched_s if self.watched_s else 0.0
