"""Process-wide settings, which are torch's."""

from suite.torch_shared.runtime import configure, devices, matmul, peak_device_bytes

__all__ = ["configure", "devices", "matmul", "peak_device_bytes"]
