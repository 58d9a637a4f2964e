"""torch's devices and process-wide settings."""

import contextlib
import os
import shutil
from collections import Counter
from collections.abc import Callable

import torch

from suite.contract import CPU, Device, DrawCounter, Options, Runtime, Unavailable, Workload
from suite.frameworks.gpu_errors import refuse_unless_full
from suite.frameworks.torch import internals
from suite.frameworks.torch.graphs import Replayed
from suite.frameworks.torch.loaders import Loaded
from suite.frameworks.torch.op_counter import Census
from suite.frameworks.torch.replicas import join

_ALL_THREADS = torch.get_num_threads()
if hasattr(os, "sched_getaffinity"):  # Builds without MKL count the host's cores.
    _ALL_THREADS = min(_ALL_THREADS, len(os.sched_getaffinity(0)))


def devices() -> list[Device]:
    found = [CPU]
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        name, capability = (
            torch.cuda.get_device_name(index),
            torch.cuda.get_device_capability(index),
        )
        found.append(Device(f"cuda:{index}", name, capability=capability))
    if torch.backends.mps.is_available():
        found.append(Device("mps", "Apple GPU"))
    return found


def try_device(device: str) -> int | None:
    """torch also lists GPUs that its build has no kernels for, so this runs one."""
    try:
        torch.ones(2, device=device).sum().item()
        return torch.cuda.mem_get_info(device)[0] if device.startswith("cuda") else None
    except RuntimeError as error:
        refuse_unless_full(f"torch {torch.__version__}", device, error)
        return None


def configure(workload: Workload, device: str, options: Options) -> None:
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
        try_device(device)
    tf32 = workload.precision == "tf32"
    compilers = (os.environ["CXX"],) if "CXX" in os.environ else ("g++", "clang++", "cl")
    if options["compile"] != "off" and device == "cpu" and not any(map(shutil.which, compilers)):
        raise Unavailable("torch.compile needs a C++ compiler on the PATH")
    if options["compile"] != "off":
        # Parity trains several models in one process. Past its limit of recompilations, Dynamo
        # would run the later ones eagerly.
        torch.compiler.reset()
        _dynamo_counts().clear()
        # Or the short last batch would have the step compiled again for batches of any size.
        internals.DYNAMIC_SHAPES.set(internals.DYNAMO_CONFIG.get(), False)
    # By default torch allows TF32 in convolutions and forbids it in matrix products.
    torch.backends.cuda.matmul.allow_tf32 = tf32
    torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = options["autotune"]
    torch.backends.mkldnn.enabled = options["onednn"]
    if options["threads"]:
        torch.set_num_threads(options["threads"])
    else:
        share = max(1, _ALL_THREADS // (workload.replicas.per_node if device == "cpu" else 1))
        if share < torch.get_num_threads():
            torch.set_num_threads(share)
    torch.manual_seed(workload.seed + workload.place.rank)


def _dynamo_counts() -> Counter[str]:
    return internals.DYNAMO_COUNTERS.get()["stats"]


def has_compiled(options: Options) -> bool:
    """Since `configure`."""
    return options["compile"] != "off" and bool(_dynamo_counts()["unique_graphs"])


def options_in_effect(options: Options, batches: object, step: object, trained: bool) -> Options:
    """Those that both torch implementations have."""
    found: dict[str, object] = {
        "threads": torch.get_num_threads(),
        "onednn": torch.backends.mkldnn.enabled and torch.backends.mkldnn.is_available(),
        "autotune": torch.backends.cudnn.benchmark,
    }
    if isinstance(batches, Loaded):
        found |= {"workers": batches.loader.num_workers, "pin_memory": batches.loader.pin_memory}
    if trained:
        found["compile"] = options["compile"] if has_compiled(options) else "off"
        found["graph"] = isinstance(step, Replayed) and bool(step.graphs)
    return found


def tf32_allowed() -> bool:
    return bool(torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32)


def synchronize(device: str) -> None:
    if device.startswith(("cuda", "mps")):
        torch.accelerator.synchronize(device)


def device_of(tensor: torch.Tensor) -> str:
    return str(tensor.device) if tensor.is_cuda else tensor.device.type


def matmul(device: str, size: int, compute_type: str) -> Callable[[], object]:
    matrix = torch.randn(size, size, device=device).to(getattr(torch, compute_type))
    return lambda: (matrix @ matrix)[0, 0].item()


def peak_device_bytes(device: str) -> int | None:
    """MPS tells only what is allocated now, which is no peak."""
    return torch.cuda.max_memory_allocated(device) if device.startswith("cuda") else None


def draw_counter(device: str, options: Options) -> DrawCounter | None:
    """Compiled and replayed code does not pass through the dispatcher."""
    eager = options["compile"] == "off" and not options["graph"]
    with contextlib.suppress(Unavailable):  # Then only the loss shows the draws, as on a GPU.
        return Census() if device == "cpu" and eager else None
    return None


RUNTIME = Runtime(devices, try_device, configure, matmul, peak_device_bytes, draw_counter, join)
