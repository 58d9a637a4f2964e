"""Facts about this machine, and what disturbs a measurement on it."""

import contextlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from suite.plan import nvml
from suite.results.facts import Machine
from suite.workers import limits

_CPU_INFO = Path("/proc/cpuinfo")


def describe_machine(accelerator: str | None) -> Machine:
    return Machine(
        cpu=_cpu_name(),
        cores=limits.cores(),
        accelerator=accelerator,
        os=f"{platform.system()} {platform.release().partition('-')[0]} {platform.machine()}",
        python=platform.python_version(),
    )


def _cpu_name() -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
        for line in _CPU_INFO.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def cpu_supports(compute_type: str) -> bool | None:
    """Return whether the CPU has instructions for this 16-bit type, or None if that is unknown."""
    features = {
        "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
        "float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
    }
    with contextlib.suppress(OSError):
        for line in _CPU_INFO.read_text().splitlines():
            if line.startswith(("flags", "Features")):
                return bool(features[compute_type] & set(line.split()))
    return None


def has_nvidia_driver() -> bool:
    """Return whether a driver is installed, even a broken one with which NVML does not start."""
    return bool(nvml.gpus() or shutil.which("nvidia-smi")) or Path("/dev/nvidiactl").exists()


def gpu_name() -> str | None:
    """Return the name of a GPU that the machine has, whether or not any framework can use it."""
    if has_nvidia_driver():
        return next((gpu.name for gpu in nvml.gpus()), "an NVIDIA GPU")
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "Apple's GPU"
    return "an AMD GPU" if Path("/dev/kfd").exists() else None


def may_have_accelerator() -> bool:
    """Return whether it is worth starting the frameworks to ask them for their GPUs."""
    return bool(gpu_name()) or Path("/dev/dxg").exists()  # That is how WSL shows a GPU.


def noise_sources() -> list[str]:
    """Return a warning for each lasting condition that changes timings."""
    warnings = []
    with contextlib.suppress(AttributeError, OSError):
        battery = psutil.sensors_battery()
        if battery and battery.power_plugged is False:
            warnings.append("The machine runs on battery, so its clock speed may vary. Plug it in.")
    prefixes = (
        *("MALLOC_", "OMP_NUM", "MKL_NUM", "TF_ENABLE_ONEDNN", "TF_NUM_", "TF_XLA", "XLA_"),
        *("JAX_", "PJRT_", "NPROC"),
    )
    exact = ("LD_PRELOAD", "NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING")
    if names := sorted(n for n in os.environ if n.startswith(prefixes) or n in exact):
        warnings.append(
            f"The environment sets {', '.join(names)}, which can favour one framework. "
            "Unset them, unless you train that way."
        )
    return warnings
