"""Process-wide settings, which are torch's."""

from suite.backends.torch.runtime import (
    configure,
    devices,
    draw_counter,
    free_device_bytes,
    matmul,
    peak_device_bytes,
)

__all__ = [
    "configure",
    "devices",
    "draw_counter",
    "free_device_bytes",
    "matmul",
    "peak_device_bytes",
]
