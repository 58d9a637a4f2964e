"""How many cores and how much memory this process may use, within a container's limits."""

import os

import psutil

from suite.workers import cgroups


def cores() -> int:
    """Return how many cores threads can keep busy without being throttled."""
    return max(1, int(cpu_quota() or visible_cores()))


def cpu_quota() -> float | None:
    """Return the CPU quota in cores, if it is less than the visible cores.

    It matters because frameworks size their thread pools by the visible cores.
    """
    quota = cgroups.cpu_quota()
    return quota if quota and quota < visible_cores() else None


def visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def available_bytes() -> int:
    """Return the free memory, within a container's limit if there is one."""
    available, allowed = psutil.virtual_memory().available, cgroups.available_bytes()
    return available if allowed is None else min(available, allowed)
