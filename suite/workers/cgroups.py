"""The limits that Linux's control groups put on this process, as containers and SLURM set them.

A limit can be set on the process's own group or on any group above it, in either version of the
interface. Elsewhere there are no such files, and so no limits.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """Yield the process's group and those above it. A container may see its own as the root."""
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(name.lstrip("/"))
            mount = ROOT / controller if controllers else ROOT
            yield from (mount / group for group in (own, *own.parents))


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def _numbers(*paths: Path) -> list[int]:
    """Return the files' numbers, leaving out "max" and -1, which stand for no limit."""
    return [int(word) for path in paths for word in _read(path).split() if word.isdecimal()]


def _counts(path: Path) -> dict[str, int]:
    return {name: int(count) for name, count in map(str.split, _read(path).splitlines())}


def _tightest_quota() -> tuple[float, Path] | None:
    quotas = []
    for group in _groups("cpu"):
        match _numbers(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota_us, period_us]:
                quotas.append((quota_us / period_us, group))
    return min(quotas, default=None)


def cpu_quota() -> float | None:
    """Return the tightest CPU quota, in cores."""
    tightest = _tightest_quota()
    return tightest[0] if tightest else None


def quota_used_s() -> float:
    """Return the CPU time of all processes that share the tightest quota."""
    if not (tightest := _tightest_quota()):
        return 0.0
    _, group = tightest
    if group.is_relative_to(ROOT / "cpu") and (group / "cpu.cfs_quota_us").exists():
        accounts = ROOT / "cpuacct" / group.relative_to(ROOT / "cpu")  # The interface's version 1.
        return sum(_numbers(accounts / "cpuacct.usage")) / 1e9
    return _counts(group / "cpu.stat").get("usage_usec", 0) / 1e6


def available_bytes() -> int | None:
    """Return what the tightest limit leaves. Cached files can be dropped, so count as free."""
    left = []
    for group in _groups("memory"):
        names = ("memory.max", "memory.high", "memory.limit_in_bytes")
        if limits := _numbers(*(group / name for name in names)):
            counts = _counts(group / "memory.stat")
            used = counts.get("anon", counts.get("total_rss", 0))
            left.append(max(0, min(limits) - used))
    return min(left, default=None)
