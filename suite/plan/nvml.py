"""What NVIDIA's management library knows of the GPUs. Without a driver, it knows of none."""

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

    def computing(self) -> set[int]:
        """The processes that hold it, by their numbers outside any container."""
        with contextlib.suppress(pynvml.NVMLError):
            return {each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle)}
        return set()

    def drawing(self) -> set[int]:
        with contextlib.suppress(pynvml.NVMLError):
            return {each.pid for each in pynvml.nvmlDeviceGetGraphicsRunningProcesses(self.handle)}
        return set()

    def working(self, since_s: float) -> set[int]:
        """Those of its processes that kept it busy. If it cannot tell, all that compute count."""
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(self.handle, int(since_s * 1e6))
        except pynvml.NVMLError as error:
            return set() if error.value == pynvml.NVML_ERROR_NOT_FOUND else self.computing()
        busy = {sample.pid for sample in samples if sample.smUtil >= _BUSY_PERCENT}
        return busy & (self.computing() | self.drawing())


@functools.cache
def gpus() -> tuple[Gpu, ...]:
    """All of the machine's, whatever CUDA_VISIBLE_DEVICES says."""
    found = []
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # It may belong to another job.
                found.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(index)))
    return tuple(found)


def _describe(handle: Any) -> Gpu:
    return Gpu(
        handle,
        pynvml.nvmlDeviceGetName(handle),
        pynvml.nvmlDeviceGetUUID(handle),
        tuple(pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
        pynvml.nvmlDeviceGetComputeMode(handle) == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
    )


def visible() -> list[Gpu]:
    """In the order of `cuda:N`, if they are all of one kind."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(gpus())
    return [
        gpu
        for name in filter(None, map(str.strip, chosen.split(",")))
        for index, gpu in enumerate(gpus())
        if name == str(index) or gpu.uuid.startswith(name)
    ]


def behind(device: Device, count: int = 1) -> Sequence[Gpu]:
    """The GPUs that so many replicas use from `device` on.

    CUDA puts faster kinds first and NVML does not. If they disagree, it is any of that kind.
    """
    by_id = {f"cuda:{index}": gpu for index, gpu in enumerate(visible())}
    found = [by_id[id] for id in local_devices(device.id, count) if id in by_id]
    if device.id.startswith("cuda") and not (found and found[0].name == device.name):
        return [gpu for gpu in gpus() if gpu.name == device.name]
    return found


def newest_cuda() -> int:
    """The major version that the driver and every GPU support. CUDA 13 begins with Turing."""
    with contextlib.suppress(pynvml.NVMLError):
        recent = gpus() and all(gpu.capability >= (7, 5) for gpu in gpus())
        if recent and pynvml.nvmlSystemGetCudaDriverVersion() >= 13_000:
            return 13
    return 12
