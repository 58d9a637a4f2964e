"""JAX's devices and process-wide settings."""

import contextlib
import random
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp

from suite.contract import CPU, Device, Options, Runtime, Workload
from suite.contract.replicas import local_devices
from suite.frameworks.addresses import format_address
from suite.frameworks.gpu_errors import raise_unless_out_of_memory
from suite.frameworks.keras.internals import keep_tensorflow_out


def _gpus() -> dict[str, jax.Device]:
    try:
        return {f"cuda:{gpu.local_hardware_id}": gpu for gpu in jax.local_devices(backend="cuda")}
    except RuntimeError:  # It has no CUDA plug-in, or that finds no GPU.
        return {}


def devices() -> list[Device]:
    found = [CPU]
    for id, gpu in _gpus().items():
        major, minor = map(int, gpu.compute_capability.split("."))
        found.append(Device(id, gpu.device_kind, capability=(major, minor)))
    return found


def try_device(device: str) -> int | None:
    """Returns the memory that JAX allows itself, since it does not say how much is free."""
    gpu = _gpus()[device]
    try:
        jnp.ones(2, device=gpu).sum().item()
    except RuntimeError as error:
        raise_unless_out_of_memory(f"JAX {jax.__version__}", device, error)
    return (gpu.memory_stats() or {}).get("bytes_limit")


def join(workload: Workload, device: str) -> None:
    """Connects to the other nodes. It must come before JAX lists its devices, and acts once."""
    place, own = workload.place, workload.own_replicas
    if device == "cpu" and jax.config.jax_num_cpu_devices != own:
        jax.config.update("jax_num_cpu_devices", own)
    if place.addresses and not jax.distributed.is_initialized():
        (host, port), first = place.addresses[0], int(device.partition(":")[2] or 0)
        jax.distributed.initialize(
            format_address(host, port),
            place.processes,
            place.rank,
            None if device == "cpu" else range(first, first + own),
            "deactivate",
            coordinator_bind_address=format_address(host, port),
        )


def distribute(workload: Workload, device: str) -> list[jax.Device]:
    """Sets Keras' data parallelism, and returns the devices of all replicas in all processes."""
    import keras  # Only here, so that `join` comes before Keras is imported.

    if not workload.replicas:
        keras.distribution.set_distribution(None)
        return []
    if device == "cpu" or workload.place.addresses:
        found = jax.devices()
    else:
        found = [_gpus()[each] for each in local_devices(device, workload.own_replicas)]
    # The workload has given each process its rows already.
    parallel = keras.distribution.DataParallel(devices=found, auto_shard_dataset=False)
    keras.distribution.set_distribution(parallel)
    return found


def apply_settings(devices: list[str], precision: str, options: Options, varies: bool) -> None:
    if devices[0] == "cpu":
        jax.config.update("jax_platforms", "cpu")
    else:
        jax.config.update("jax_default_device", _gpus()[devices[0]])
    # By default JAX allows TF32 wherever the GPU has it.
    products = "tensorfloat32" if precision == "tf32" else "float32"
    jax.config.update("jax_default_matmul_precision", products)


def configure(workload: Workload, device: str, options: Options) -> None:
    keep_tensorflow_out()
    apply_settings([device], workload.precision, options, workload.data.varies)
    random.seed(workload.seed)  # Keras draws its layers' seeds from it.


def options_in_effect() -> Options:
    """JAX has no function that gives its number of threads, but Linux shows their names."""
    names = []
    for file in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # The thread has ended.
            names.append(file.read_text().strip())
    threads = names.count("tf_XLAEigen")
    # A GPU may have further pools of that name.
    return {"threads": threads} if threads and jax.default_backend() == "cpu" else {}


def device_of(array: jax.Array) -> str:
    device = min(array.sharding.addressable_devices, key=lambda each: each.id)
    return next((id for id, gpu in _gpus().items() if gpu == device), device.platform)


def matmul(device: str, size: int, compute_type: str) -> Callable[[], object]:
    matrix = jax.random.normal(jax.random.key(0), (size, size)).astype(compute_type)
    return lambda: (matrix @ matrix).block_until_ready()


def peak_device_bytes(device: str) -> int | None:
    counts = None if device == "cpu" else _gpus()[device].memory_stats()
    return (counts or {}).get("peak_bytes_in_use")


def synchronize(device: str) -> None:
    jax.block_until_ready(jax.live_arrays())


RUNTIME = Runtime(
    devices,
    try_device,
    configure,
    matmul,
    peak_device_bytes,
    join=join,
    synchronize=synchronize,
    device_of=device_of,
)
