"""torch's devices and process-wide settings."""

import contextlib
import os
import shutil
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from suite.contract import CPU, Device, Options, Runtime, Unavailable, WorkCounter, Workload
from suite.frameworks.gpu_errors import raise_unless_out_of_memory
from suite.frameworks.torch import internals
from suite.frameworks.torch.cpu_only import hide_gpus
from suite.frameworks.torch.graphs import GraphedStep
from suite.frameworks.torch.internals import DYNAMIC_SHAPES, DYNAMO_CONFIG
from suite.frameworks.torch.kernels import idle_kernels, restore_kernels
from suite.frameworks.torch.loaders import Loader
from suite.frameworks.torch.op_counter import OpCounter
from suite.frameworks.torch.replicas import join

_ALL_THREADS = torch.get_num_threads()
if hasattr(os, "sched_getaffinity"):  # Builds without MKL count the host's cores.
    _ALL_THREADS = min(_ALL_THREADS, len(os.sched_getaffinity(0)))


def devices() -> list[Device]:
    found = [CPU]
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        name = torch.cuda.get_device_name(index)
        capability = torch.cuda.get_device_capability(index)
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
        raise_unless_out_of_memory(f"torch {torch.__version__}", device, error)
        return None


def set_up_torch(devices: list[str], precision: str, options: Options, varies: bool) -> None:
    """`varies` says whether batches differ in more than their number of samples."""
    if devices[0].startswith("cuda"):
        torch.cuda.set_device(devices[0])
    if options["compile"] != "off":
        # With dynamic shapes, the short last batch would replace the step by one for any size.
        DYNAMIC_SHAPES.set(DYNAMO_CONFIG.get(), varies)
    # By default torch allows TF32 in convolutions and forbids it in matrix products.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.benchmark = options["autotune"]
    torch.backends.mkldnn.enabled = options["onednn"]
    if options["threads"]:
        torch.set_num_threads(options["threads"])


def configure(workload: Workload, device: str, options: Options) -> None:
    set_up_torch([device], workload.precision, options, workload.data.varies)
    if device.startswith("cuda"):
        try_device(device)
    elif device == "cpu":
        hide_gpus()
    if options["compile"] != "off":
        compilers = (os.environ["CXX"],) if "CXX" in os.environ else ("g++", "clang++", "cl")
        if device == "cpu" and not any(map(shutil.which, compilers)):
            raise Unavailable("torch.compile needs a C++ compiler on the PATH")
        # Parity trains several models in one process. Past its limit of recompilations, Dynamo
        # would run the later ones eagerly.
        torch.compiler.reset()
        _dynamo_counts().clear()
    restore_kernels()  # An earlier job in this process may have replaced some.
    if not options["threads"]:
        share = max(1, _ALL_THREADS // (workload.replicas.per_node if device == "cpu" else 1))
        if share < torch.get_num_threads():
            torch.set_num_threads(share)
    torch.manual_seed(workload.seed + workload.place.rank)


def _dynamo_counts() -> Counter[str]:
    return internals.DYNAMO_COUNTERS.get()["stats"]


def has_compiled(options: Options) -> bool:
    """Whether torch.compile has really compiled a graph since `configure`."""
    return options["compile"] != "off" and bool(_dynamo_counts()["unique_graphs"])


def options_in_effect(
    options: Options, batches: object, step: object, has_run: bool
) -> dict[str, Any]:
    """Reads back the options that both torch implementations have."""
    found: dict[str, Any] = {
        "threads": torch.get_num_threads(),
        "onednn": torch.backends.mkldnn.enabled and torch.backends.mkldnn.is_available(),
        "autotune": torch.backends.cudnn.benchmark,
    }
    if isinstance(batches, Loader):
        found |= {"workers": batches.loader.num_workers, "pin_memory": batches.loader.pin_memory}
    if has_run:
        found["compile"] = options["compile"] if has_compiled(options) else "off"
        found["graph"] = isinstance(step, GraphedStep) and bool(step.graphs)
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
    """MPS has no peak to give: it reports only what is allocated now."""
    if not device.startswith("cuda"):
        return None
    # A CUDA graph keeps its whole pool for its replays, though torch counts most of that as free.
    in_graphs = sum(
        segment["total_size"] - segment["allocated_size"]
        for segment in torch.cuda.memory_snapshot()
        if any(segment["segment_pool_id"])
    )
    now = torch.cuda.memory_allocated(device) + in_graphs
    return max(torch.cuda.max_memory_allocated(device), now)


def work_counter(device: str, options: Options) -> WorkCounter | None:
    """Work is counted in the dispatcher, which compiled and replayed code bypasses."""
    eager = options["compile"] == "off" and not options["graph"]
    with contextlib.suppress(Unavailable):  # Parity then sees only the losses and weights.
        return OpCounter() if device == "cpu" and eager else None
    return None


RUNTIME = Runtime(
    devices,
    try_device,
    configure,
    matmul,
    peak_device_bytes,
    work_counter,
    join,
    idle_kernels,
    synchronize,
    device_of,
)
