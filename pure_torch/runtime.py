"""Process-wide settings, which are torch's."""

from suite.backends.torch.runtime import (
    configure,
    devices,
    free_device_bytes,
    matmul,
    peak_device_bytes,
)

__all__ = ["configure", "devices", "free_device_bytes", "matmul", "peak_device_bytes"]
