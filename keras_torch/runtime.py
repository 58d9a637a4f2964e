"""Process-wide settings, which are torch's."""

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
    from keras.src.utils.module_utils import tensorflow

    # Keras imports TensorFlow, if it is installed, merely to test a value's type when it notes a
    # custom layer's arguments. That would charge this contender seconds and 600 MB.
    tensorflow._available = False
    runtime.configure(workload, device, options)
