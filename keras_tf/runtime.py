"""TensorFlow's devices and process-wide settings."""

import random
import sys
from collections.abc import Callable

import tensorflow as tf

from suite.backends import allocator
from suite.contract import Device, Options, Unavailable, Workload


def _gpus() -> dict[str, tf.config.PhysicalDevice]:
    found = tf.config.list_physical_devices("GPU")
    if sys.platform == "darwin":
        return {"mps": found[0]} if found else {}
    return {f"cuda:{index}": gpu for index, gpu in enumerate(found)}


def devices() -> list[Device]:
    details = tf.config.experimental.get_device_details
    gpus = [Device(id, details(gpu).get("device_name", "GPU")) for id, gpu in _gpus().items()]
    return [Device("cpu", "CPU"), *gpus]


def free_device_bytes(device: str) -> int | None:
    """TensorFlow does not say, and its pipelines keep the data on the host."""
    return None


def configure(workload: Workload, device: str, options: Options) -> None:
    # With only the chosen device visible, TensorFlow cannot pick another one.
    visible = [] if device == "cpu" else [_gpus()[device]]
    tf.config.set_visible_devices(visible, "GPU")
    capability = (0, 0)
    for gpu in visible:
        tf.config.experimental.set_memory_growth(gpu, True)
        capability = tf.config.experimental.get_device_details(gpu).get(
            "compute_capability", (0, 0)
        )
    if workload.precision == "tf32" and capability < (8, 0):
        raise Unavailable("tf32 needs an NVIDIA GPU of the Ampere generation or later")
    tf.config.experimental.enable_tensor_float_32_execution(workload.precision == "tf32")
    tf.config.threading.set_intra_op_parallelism_threads(options["threads"])
    tf.config.threading.set_inter_op_parallelism_threads(options["inter_threads"])
    random.seed(workload.seed)  # Keras draws its layers' seeds from it.
    tf.random.set_seed(workload.seed)
    allocator.configure(options)


def device_of(variable: tf.Variable) -> str:
    if tf.DeviceSpec.from_string(variable.device).device_type == "CPU":
        return "cpu"
    (visible,) = tf.config.get_visible_devices("GPU")
    return next(id for id, gpu in _gpus().items() if gpu == visible)


def matmul(device: str, size: int, compute_type: str) -> Callable[[], object]:
    matrix = tf.cast(tf.random.normal((size, size)), compute_type)
    return lambda: tf.matmul(matrix, matrix)[0, 0].numpy()


def peak_device_bytes(device: str) -> int | None:
    if not device.startswith("cuda"):
        return None
    return int(tf.config.experimental.get_memory_info("GPU:0")["peak"])


def draw_counter(device: str, options: Options) -> None:
    """The steps run as a graph, whose operations Python does not see."""
