"""Process-wide settings, which are torch's."""

from suite.backends.keras.without_tensorflow import keep_tensorflow_out
from suite.backends.torch import runtime
from suite.backends.torch.runtime import (
    devices,
    draw_counter,
    free_device_bytes,
    matmul,
    peak_device_bytes,
)
from suite.contract import Options, Workload

__all__ = [
    "configure",
    "devices",
    "draw_counter",
    "free_device_bytes",
    "matmul",
    "peak_device_bytes",
]


def configure(workload: Workload, device: str, options: Options) -> None:
    keep_tensorflow_out()
    runtime.configure(workload, device, options)
