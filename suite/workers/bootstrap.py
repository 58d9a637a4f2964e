"""Sets up a worker process for one implementation, and reports its versions and memory."""

import contextlib
import gc
import importlib
import importlib.util
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from suite.contract import CPU, Runtime, Trainer, Workload
from suite.contract.options import Implementation, Options
from suite.contract.registry import BUILT_IN, implementation, missing, package_of
from suite.errors import Unavailable
from suite.frameworks.addresses import confine_exchange

_TRAINER_METHODS = [name for name in vars(Trainer) if not name.startswith("_")]
#: Keras imports these for plots and audio files, merely because epochbench has installed them.
_NOT_FOR_TRAINING = ("matplotlib", "scipy.signal")


def load_runtime(
    described: Implementation, options: Options, device: str, hides: bool = True
) -> Runtime:
    """Set the environment variables that the framework reads, and then import it."""
    if absent := missing(described):
        raise Unavailable(f"{absent[0]} is not installed (pip install {absent[0]})")
    os.environ.update(described.environment(options, device))
    for hidden in described.hidden_modules if hides else ():
        sys.modules.setdefault(hidden, None)  # type: ignore[arg-type]
    module = f"{package_of(described.name)}.runtime"
    if importlib.util.find_spec(module) is None:
        return Runtime()
    runtime: Runtime = importlib.import_module(module).RUNTIME
    return runtime


@contextlib.contextmanager
def _hidden(modules: Sequence[str]) -> Iterator[None]:
    absent = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


@contextlib.contextmanager
def collecting_once() -> Iterator[None]:
    """Put garbage collection off until the end, which saves a fifth of a framework's import."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.collect()


def start(
    name: str, workload: Workload, device: str, options: Options, hides: bool = True
) -> tuple[Runtime, type[Trainer]]:
    """Load and configure the implementation. Return its runtime and its trainer class."""
    hides &= not workload.data.loader  # The user's loader may need any library.
    with _hidden(_NOT_FOR_TRAINING if hides and name in BUILT_IN else ()):
        runtime = load_runtime(implementation(name), options, device, hides)
        _configure(runtime, workload, device, options)
        trainer = importlib.import_module(f"{package_of(name)}.trainer").Trainer
    if lacking := [method for method in _TRAINER_METHODS if not hasattr(trainer, method)]:
        raise TypeError(f"the Trainer of {name} needs the methods {', '.join(lacking)}")
    return runtime, trainer


def _configure(runtime: Runtime, workload: Workload, device: str, options: Options) -> None:
    if workload.replicas:
        confine_exchange(workload.place)
        runtime.join(workload, device)
    visible = CPU if device == "cpu" else {d.id: d for d in runtime.devices()}.get(device)
    if visible is None:
        raise Unavailable(f"it cannot use {device}; `epochbench doctor` says what that needs")
    if workload.precision == "tf32" and not visible.is_ampere_or_later:
        raise Unavailable("tf32 needs an NVIDIA GPU of the Ampere generation or later")
    runtime.configure(workload, device, options)


def versions(described: Implementation) -> dict[str, str]:
    modules = {name: importlib.import_module(name) for name in described.requires}
    own = {name: str(getattr(m, "__version__", "unknown")) for name, m in modules.items()}
    return own | {"python": platform.python_version()}


def peak_rss_bytes() -> int | None:
    """Return None on Windows, where the parent reads the peak instead."""
    if sys.platform == "win32":
        return None
    # getrusage would count the parent's memory from before the exec.
    if sys.platform == "linux" and (peak := _status_bytes("VmHWM")):
        return peak
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def limit_memory(most_bytes: int) -> None:
    """On Linux, make allocations fail that could bring this process's own memory above that."""
    if sys.platform == "linux":
        import resource

        untouched = max(0, _status_bytes("VmData") - _status_bytes("RssAnon"))
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > untouched + most_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (untouched + most_bytes, hard))


def _status_bytes(key: str) -> int:
    """Return 0 if this kernel does not give it."""
    _, found, rest = Path("/proc/self/status").read_text().partition(f"{key}:")
    return int(rest.split()[0]) * 1024 if found else 0
