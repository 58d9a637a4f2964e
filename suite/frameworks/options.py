"""The options that several implementations share. The parent imports this file too."""

import os
from collections.abc import Mapping

from suite.contract.options import Option, OptionContext, Options, Store, Turn, Value


def turn_of_pipeline(options: Options) -> Turn:
    """Reading from disk or from other processes would go on while a worker is suspended."""
    waits = options["pipeline"] in ("files", "stream") or options.get("workers")
    return "epochs" if waits else "slices"


def pipeline(help: str, stores: Mapping[Value, Store]) -> Option:
    """The option `pipeline`, whose choices are the keys of `stores`. The first is the default."""
    choices = tuple(map(str, stores))
    return Option("pipeline", help, choices[0], choices, search=(), stores=stores)


def torch_workers(options: Options, processes: int) -> Options:
    kind = "per_sample" if options["pipeline"] == "preload" else "files"
    return {"pipeline": kind, "workers": processes}


def _cannot_be_captured(value: Value, context: OptionContext) -> str | None:
    if context.workload.replicas:
        return "graph cannot replay the exchange of gradients between replicas"
    work = context.code and context.code.host_work
    return f"graph cannot replay your model, which {work}" if work else None


_PRELOAD = ("pipeline", "preload")
TORCH_PIPELINE = (
    pipeline(
        "how batches reach the device",
        {
            "preload": "device",
            "batch_sampler": "host",
            "tensor_dataset": "host",
            "per_sample": "host",
            "files": "image_files",
            "stream": "disk",
        },
    ),
    Option("workers", "DataLoader processes; not for preload", 0, search=(), useless_with=_PRELOAD),
    Option(
        "pin_memory",
        "page-locked batches; not for preload",
        devices=("cuda",),
        search=(),
        useless_with=_PRELOAD,
    ),
)
POOL_REWRITES = (
    Option("pool_first", "max-pool before ReLU", rewrites_model=True, implied_by="bias_last"),
    Option("bias_last", "also add the bias after the max-pool", rewrites_model=True),
)
REWRITES = (
    *POOL_REWRITES,
    Option("rand_dropout", "dropout by a mask of uniform numbers", rewrites_model=True),
)
LAYOUTS = ("channels_first", "channels_last")
FUSED = Option("fused", "one kernel for the optimizer's update")
INPLACE = Option("inplace", "ReLU overwrites its input", rewrites_model=True)
THREADS = Option(
    "threads",
    "threads for one operation; 0: the default",
    0,
    flag="threads",
    search=(0, 1),
    whole_process=True,
    throttles=True,
)
TORCH_RUNTIME = (
    THREADS,
    Option("onednn", "oneDNN kernels", True, devices=("cpu",), whole_process=True),
    Option("autotune", "cuDNN times its algorithms first", devices=("cuda",), whole_process=True),
    Option(
        "compile",
        "torch.compile; cudagraphs needs CUDA",
        "off",
        ("off", "on", "cudagraphs"),
        value_devices={"cudagraphs": ("cuda",)},
        search=("off", "on", "cudagraphs"),
        whole_process=True,
    ),
)
GRAPH = Option(
    "graph",
    "replay the whole step from a CUDA graph",
    devices=("cuda",),
    useless_with=("compile", "cudagraphs"),
    why_unusable=_cannot_be_captured,
)
KERAS_LAYOUT = Option(
    "layout",
    "memory order of images",
    "channels_last",
    LAYOUTS,
    search=LAYOUTS,
    rewrites_model=True,
)
STEPS_PER_EXECUTION = Option(
    "steps_per_execution", "batches for each call into the backend", 1, minimum=1, search=(1, 32)
)
XLA_AUTOTUNE = Option(
    "autotune",
    "cuDNN and XLA time their kernels first",
    True,
    devices=("cuda",),
    whole_process=True,
)


def xla_flags(options: Options, *flags: str) -> dict[str, str]:
    """Adds these flags, and the one for the option `autotune`, to the user's own XLA_FLAGS."""
    wanted = flags if options["autotune"] else (*flags, "--xla_gpu_autotune_level=0")
    present = os.environ.get("XLA_FLAGS", "")
    added = [flag for flag in wanted if flag not in present.split()]
    return {"XLA_FLAGS": " ".join([present, *added]).strip()} if added else {}


def torch_gpu_advice(device: str) -> str:
    return "Install a build of torch that matches the GPU's driver."
