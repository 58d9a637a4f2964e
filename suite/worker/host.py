"""Turns this process into a host for one implementation."""

import importlib
import importlib.util
import os
import platform
import sys
from pathlib import Path
from typing import cast

from suite.contract import Runtime, Trainer, Workload
from suite.contract.options import Implementation, Options, implementation
from suite.errors import Unavailable


def load_runtime(described: Implementation, options: Options, device: str) -> Runtime:
    for package in described.requires:
        if importlib.util.find_spec(package) is None:
            raise Unavailable(f"{package} is not installed (pip install {package})")
    os.environ.update(described.environment(options, device))
    return cast(Runtime, importlib.import_module(f"{described.name}.runtime"))


def start(
    name: str, workload: Workload, device: str, options: Options
) -> tuple[Runtime, type[Trainer]]:
    runtime = load_runtime(implementation(name), options, device)
    if device != "cpu" and device not in [found.id for found in runtime.devices()]:
        raise Unavailable(f"it cannot use {device}; `epochbench doctor` says what that needs")
    runtime.configure(workload, device, options)
    return runtime, importlib.import_module(f"{name}.trainer").Trainer


def versions(described: Implementation) -> dict[str, str]:
    found = {name: str(importlib.import_module(name).__version__) for name in described.requires}
    return found | {"python": platform.python_version()}


def peak_rss_bytes() -> int | None:
    """None on Windows, where the parent asks for it."""
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":
        # getrusage would count the parent's memory from before the exec.
        status = Path("/proc/self/status").read_text()
        if "VmHWM:" in status:
            return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
