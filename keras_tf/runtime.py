"""TensorFlow's devices and process-wide settings."""

import random
import sys
from collections.abc import Callable

import tensorflow as tf

from keras_tf import internals, replicas
from suite.contract import CPU, Device, Options, Runtime, Unavailable, Workload
from suite.contract.replicas import local_devices
from suite.frameworks.gpu_errors import raise_unless_out_of_memory


def _gpus() -> dict[str, tf.config.PhysicalDevice]:
    found = tf.config.list_physical_devices("GPU")
    if sys.platform == "darwin":
        return {"mps": found[0]} if found else {}
    return {f"cuda:{index}": gpu for index, gpu in enumerate(found)}


def devices() -> list[Device]:
    found = [CPU]
    for id, gpu in _gpus().items():
        details = tf.config.experimental.get_device_details(gpu)
        name = details.get("device_name", "GPU")
        found.append(Device(id, name, capability=details.get("compute_capability")))
    return found


def try_device(device: str) -> int | None:
    """Returns TensorFlow's limit for the GPU: what was free when it started, less a reserve."""
    for gpu in _gpus().values():
        tf.config.experimental.set_memory_growth(gpu, True)
    name = f"/device:GPU:{list(_gpus()).index(device)}"
    try:
        with tf.device(name):
            tf.reduce_sum(tf.ones(2)).numpy()
        limits = {found.name: found.memory_limit for found in internals.LOCAL_DEVICES.get()()}
    except Unavailable:
        return None
    except (tf.errors.OpError, RuntimeError) as error:
        raise_unless_out_of_memory(f"TensorFlow {tf.__version__}", device, error)
        return None
    return limits.get(name) or None


def apply_settings(devices: list[str], precision: str, options: Options, varies: bool) -> None:
    if lacking := {*devices} - {"cpu", *_gpus()}:
        raise Unavailable(f"TensorFlow does not find {min(lacking)}. It may lack its GPU libraries")
    # With only the chosen devices visible, TensorFlow cannot pick another one.
    visible = [_gpus()[each] for each in devices if each != "cpu"]
    tf.config.set_visible_devices(visible, "GPU")
    for gpu in visible:
        tf.config.experimental.set_memory_growth(gpu, True)
    tf.config.experimental.enable_tensor_float_32_execution(precision == "tf32")
    tf.config.threading.set_intra_op_parallelism_threads(options["threads"])
    tf.config.threading.set_inter_op_parallelism_threads(options["inter_threads"])


def configure(workload: Workload, device: str, options: Options) -> None:
    chosen = local_devices(device, workload.own_replicas)
    apply_settings(chosen, workload.precision, options, workload.data.varies)
    replicas.strategy_for(workload, device)
    random.seed(workload.seed)  # Keras draws its layers' seeds from it.
    tf.random.set_seed(workload.seed)


def options_in_effect(options: Options) -> Options:
    found = {
        "threads": tf.config.threading.get_intra_op_parallelism_threads(),
        "inter_threads": tf.config.threading.get_inter_op_parallelism_threads(),
    }
    try:
        found["onednn"] = "on" if internals.USES_ONEDNN.get()() else "off"
    except Unavailable:
        if options["onednn"] != "auto":
            raise
    return found


def device_of(variable: tf.Variable) -> str:
    if tf.DeviceSpec.from_string(variable.device).device_type == "CPU":
        return "cpu"
    visible = tf.config.get_visible_devices("GPU")[0]
    return next(id for id, gpu in _gpus().items() if gpu == visible)


def matmul(device: str, size: int, compute_type: str) -> Callable[[], object]:
    matrix = tf.cast(tf.random.normal((size, size)), compute_type)
    return lambda: tf.matmul(matrix, matrix)[0, 0].numpy()


def peak_device_bytes(device: str) -> int | None:
    if not device.startswith("cuda"):
        return None
    number = tf.config.get_visible_devices("GPU").index(_gpus()[device])
    return int(tf.config.experimental.get_memory_info(f"GPU:{number}")["peak"])


def synchronize(device: str) -> None:
    if device != "cpu":
        tf.test.experimental.sync_devices()


RUNTIME = Runtime(
    devices,
    try_device,
    configure,
    matmul,
    peak_device_bytes,
    synchronize=synchronize,
    device_of=device_of,
)
