"""Asks NVML, NVIDIA's management library, about the GPUs. Without a driver it finds none."""

import contextlib
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pynvml

from suite.contract import Device
from suite.contract.replicas import local_devices

#: The percentage of a GPU's time from which another program disturbs a measurement.
_BUSY_PERCENT = 5


@dataclass(frozen=True)
class Gpu:
    handle: Any
    name: str
    uuid: str
    capability: tuple[int, int]
    #: Its compute mode allows only one process at a time.
    exclusive: bool

    def compute_pids(self) -> set[int]:
        """Return the ids of the processes that hold the GPU, as seen from outside any container."""
        return self._pids(pynvml.nvmlDeviceGetComputeRunningProcesses)

    def busy_pids(self, since_s: float) -> set[int]:
        """Return the processes that kept the GPU busy, or all that hold it if NVML cannot tell."""
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(self.handle, int(since_s * 1e6))
        except pynvml.NVMLError as error:
            return set() if error.value == pynvml.NVML_ERROR_NOT_FOUND else self.compute_pids()
        busy = {sample.pid for sample in samples if sample.smUtil >= _BUSY_PERCENT}
        return busy & (
            self.compute_pids() | self._pids(pynvml.nvmlDeviceGetGraphicsRunningProcesses)
        )

    def _pids(self, query: Any) -> set[int]:
        with contextlib.suppress(pynvml.NVMLError):
            return {process.pid for process in query(self.handle)}
        return set()


@functools.cache
def gpus() -> tuple[Gpu, ...]:
    """Return all of the machine's GPUs, whatever CUDA_VISIBLE_DEVICES says."""
    described = []
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # It may belong to another job.
                described.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(index)))
    return tuple(described)


def _describe(handle: Any) -> Gpu:
    return Gpu(
        handle,
        pynvml.nvmlDeviceGetName(handle),
        pynvml.nvmlDeviceGetUUID(handle),
        tuple(pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
        pynvml.nvmlDeviceGetComputeMode(handle) == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
    )


def visible() -> list[Gpu]:
    """Return the GPUs that CUDA sees, in the order of `cuda:N` if they are all of one model."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(gpus())
    return [
        gpu
        for name in filter(None, map(str.strip, chosen.split(",")))
        for index, gpu in enumerate(gpus())
        if name == str(index) or gpu.uuid.startswith(name)
    ]


def gpus_for(device: Device, count: int = 1) -> Sequence[Gpu]:
    """Return the GPUs that `count` replicas use, starting with `device`.

    CUDA puts faster models first and NVML does not. If they disagree, all of that model count.
    """
    by_id = {f"cuda:{index}": gpu for index, gpu in enumerate(visible())}
    used = [by_id[id] for id in local_devices(device.id, count) if id in by_id]
    if device.id.startswith("cuda") and not (used and used[0].name == device.name):
        return [gpu for gpu in gpus() if gpu.name == device.name]
    return used


def too_old_for_cuda_13() -> list[Gpu]:
    """CUDA 13 dropped the GPUs before Turing."""
    return [gpu for gpu in gpus() if gpu.capability < (7, 5)]


def drivers_cuda() -> int | None:
    """Return the newest major version of CUDA that the driver supports."""
    with contextlib.suppress(pynvml.NVMLError):
        return int(pynvml.nvmlSystemGetCudaDriverVersion()) // 1000 if gpus() else None
    return None


def newest_cuda() -> int:
    """Return the newest major version of CUDA that the driver and every GPU support."""
    return 13 if (drivers_cuda() or 0) >= 13 and not too_old_for_cuda_13() else 12
