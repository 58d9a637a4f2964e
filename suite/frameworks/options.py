"""The options that several implementations share. The parent imports this file too."""

import os
from collections.abc import Mapping
from dataclasses import replace

from suite.contract.options import Option, OptionContext, Options, Store, Turn, Value
from suite.contract.profile import UPDATE
from suite.frameworks.gpu_errors import torch_build_advice
from suite.profiling import kinds


def turn_of_pipeline(options: Options) -> Turn:
    """Reading from disk or from other processes would go on while a worker is suspended."""
    waits = options["pipeline"] in ("files", "stream", "loader") or options.get("workers")
    return "epochs" if waits else "slices"


def pipeline(help: str, stores: Mapping[Value, Store]) -> Option:
    """The option `pipeline`, whose choices are the keys of `stores`. The first is the default."""
    stores = {**stores, "loader": "loader"}
    choices = tuple(map(str, stores))
    return Option(
        "pipeline",
        help,
        choices[0],
        choices,
        mode="training",
        search=(),
        stores=stores,
        in_scripts=False,
    )


def torch_workers(options: Options, processes: int) -> Options:
    kind = "per_sample" if options["pipeline"] == "preload" else "files"
    return {"pipeline": kind, "workers": processes}


def _cannot_be_captured(value: Value, context: OptionContext) -> str | None:
    if context.workload.replicas:
        return "graph cannot replay the exchange of gradients between replicas"
    if context.workload.data.varies:
        return "graph cannot replay batches that differ in shape"
    if context.workload.optimizer.accumulate > 1:
        return "graph cannot replay --accumulate, whose steps differ"
    if (context.workload.optimizer.name, context.workload.precision) == ("rmsprop", "float16"):
        return "graph cannot replay RMSprop's loss scaling in float16, which decides on the host"
    if not context.workload.optimizer.all_usual:
        return "graph replays only plain Adam, AdamW, SGD and RMSprop"
    work = context.code and context.code.host_work
    return f"graph cannot replay your model, which {work}" if work else None


def _needs_model_file(value: Value, context: OptionContext) -> str | None:
    return "layout would change layers that your code builds" if context.code else None


def _needs_script(value: Value, context: OptionContext) -> str | None:
    return None if context.workload.model.script else "script needs a training loop of your own"


def _shares_statistics(value: Value, context: OptionContext) -> str | None:
    shares = context.workload.replicas and context.workload.replicas.sync_batch_norm
    return "fused_norm cannot obey --sync-batch-norm" if shares else None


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
    Option(
        "workers",
        "DataLoader processes; not for preload",
        0,
        mode="training",
        search=(),
        useless_with=_PRELOAD,
    ),
    Option(
        "pin_memory",
        "page-locked batches; not for preload",
        in_scripts=False,
        devices=("cuda",),
        mode="training",
        search=(),
        useless_with=_PRELOAD,
    ),
)
REWRITES = (
    Option(
        "pool_first",
        "max-pool before ReLU",
        implied_by="bias_last",
        helps=(kinds.ACTIVATIONS,),
        advice={True: "max-pool before ReLU"},
    ),
    Option(
        "bias_last",
        "also add the bias after the max-pool",
        helps=(kinds.ACTIVATIONS,),
        advice={True: "max-pool before the bias and ReLU"},
    ),
    Option(
        "rand_dropout",
        "dropout's masks from fewer random bits",
        mode="training",
        helps=(kinds.NOISE,),
        advice={True: "draw dropout's masks from fewer random bits"},
    ),
)
SMALL_MAPS = Option(
    "small_maps",
    "convolutions on small maps as matrix products",
    devices=("cpu",),
    saves_arithmetic=True,
    helps=(kinds.CONVOLUTIONS,),
    advice={True: "compute convolutions on maps of 4x4 or less as matrix products"},
)
ONEDNN_MATMUL = Option(
    "onednn_matmul",
    "float32 matrix products in oneDNN, not MKL",
    devices=("cpu",),
    must_gain=True,
    useless_with=("onednn", False),
    helps=(kinds.PRODUCTS, kinds.ATTENTION, kinds.RECURRENT),
    advice={True: "multiply matrices with oneDNN"},
)
SPLIT_GROUPS = Option(
    "split_groups",
    "grouped convolutions as plain ones",
    devices=("cpu",),
    helps=(kinds.CONVOLUTIONS,),
    advice={True: "split grouped convolutions into plain ones"},
)
CONVOLUTIONS = {"small_maps": True, "split_groups": True}
FUSED_NORM = Option(
    "fused_norm",
    "one kernel for a normalisation",
    mode="training",
    why_unusable=_shares_statistics,
    helps=(kinds.NORMALISATION,),
    advice={True: "call the backend's own kernel for normalising"},
)
LAYOUTS = ("channels_first", "channels_last")
FUSED = Option(
    "fused",
    "one kernel for the optimizer's update",
    mode="training",
    helps=(UPDATE,),
    advice={True: "use a fused optimizer"},
)
#: It replaces the optimizer's class.
KERAS_FUSED = replace(FUSED, in_scripts=False)
SCRIPT = Option(
    "script",
    "run your own training loop as it is",
    mode="training",
    search=(),
    whole_process=True,
    why_unusable=_needs_script,
)
INPLACE = Option(
    "inplace",
    "ReLU overwrites its input",
    helps=(kinds.ACTIVATIONS,),
    advice={True: "apply ReLU in place"},
)
THREADS = Option(
    "threads",
    "threads for one operation; 0: the default",
    0,
    flag="threads",
    in_scripts=False,
    search=(0, 1),
    whole_process=True,
    throttles=True,
)
TORCH_RUNTIME = (
    THREADS,
    Option(
        "onednn",
        "oneDNN kernels",
        True,
        devices=("cpu",),
        whole_process=True,
        in_scripts=False,
        advice={False: "turn torch.backends.mkldnn off"},
    ),
    Option(
        "autotune",
        "cuDNN times its algorithms first",
        devices=("cuda",),
        whole_process=True,
        helps=(kinds.CONVOLUTIONS,),
        advice={True: "set torch.backends.cudnn.benchmark"},
    ),
    Option(
        "compile",
        "torch.compile; cudagraphs needs CUDA",
        "off",
        ("off", "on", "cudagraphs"),
        value_devices={"cudagraphs": ("cuda",)},
        search=("off", "on", "cudagraphs"),
        whole_process=True,
        in_scripts=False,
        written_as={
            ("torch.compile", None): "on",
            ("mode", "reduce-overhead"): "cudagraphs",
            ("jit_compile", True): "on",
            ("jit_compile", False): "off",
            ("run_eagerly", True): "off",
        },
        advice={
            "off": "leave out torch.compile",
            "on": "apply torch.compile",
            "cudagraphs": "apply torch.compile to reduce overhead",
        },
    ),
)
GRAPH = Option(
    "graph",
    "replay the whole step from a CUDA graph",
    devices=("cuda",),
    mode="training",
    useless_with=("compile", "cudagraphs"),
    why_unusable=_cannot_be_captured,
    in_scripts=False,
    helps=(kinds.BETWEEN,),
    advice={True: "replay the step from a CUDA graph"},
)
KERAS_LAYOUT = Option(
    "layout",
    "memory order of images",
    "channels_last",
    LAYOUTS,
    search=LAYOUTS,
    why_unusable=_needs_model_file,
    in_scripts=False,
)
STEPS_PER_EXECUTION = Option(
    "steps_per_execution",
    "batches for each call into the backend",
    1,
    minimum=1,
    mode="training",
    search=(1, 32),
    helps=(kinds.BETWEEN,),
    advice={steps: f"compile with steps_per_execution={steps}" for steps in (1, 32)},
)
CALLS = ("predict_on_batch", "direct", "predict")
CALL = Option(
    "call",
    "how inference calls the model",
    CALLS[0],
    CALLS,
    mode="inference",
    search=CALLS[:2],
    helps=(kinds.BETWEEN,),
    advice={"direct": "call the model itself, with training=False"},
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
    return torch_build_advice()
