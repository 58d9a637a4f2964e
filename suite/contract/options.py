"""How an implementation describes itself, and the options that several of them share.

An option changes how fast a contender computes the workload, never what it computes.
"""

from __future__ import annotations

import importlib
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from suite.contract.code import Code
from suite.contract.dataset import Dataset

IMPLEMENTATIONS = ("pure_torch", "keras_torch", "keras_tf")
#: For messages.
API_NAMES = {"torch": "torch", "keras": "Keras"}

Value = str | int | bool
Options = Mapping[str, Any]
#: How finely a trial may be interleaved with others: within its epochs, between them, or not.
Turn = Literal["slices", "epochs", "serial"]


@dataclass(frozen=True)
class Option:
    name: str
    help: str
    default: Value = False
    choices: tuple[str, ...] = ()
    minimum: int = 0
    devices: tuple[str, ...] = ("cpu", "cuda", "mps")
    #: What `tune` tries. Empty for an option that cannot beat its default.
    search: tuple[Value, ...] = (False, True)
    #: It changes the layers, so it cannot be applied to a model that the user's code builds.
    rewrites_model: bool = False
    #: It acts on the whole process, so contenders that differ in it cannot share one for parity.
    whole_process: bool = False
    #: Any value but the default may leave part of the device unused.
    throttles: bool = False
    #: What a run says when the option has its default, if that is not the framework's own.
    default_notice: str = ""
    #: Another option that includes this one.
    implied_by: str = ""
    #: Another option and its value, with which this one has no effect.
    useless_with: tuple[str, Value] | None = None
    #: Why a value other than the default cannot be used with this data and the user's code.
    obstacle: Callable[[object, Dataset, Code | None], str | None] = lambda value, data, code: None

    def usage(self) -> str:
        if self.choices:
            return f"{self.name}={'|'.join(self.choices)}"
        return self.name if isinstance(self.default, bool) else f"{self.name}=N"


@dataclass(frozen=True)
class Preset:
    """The options behind `IMPLEMENTATION:tuned` on one kind of device."""

    options: Options
    measured: bool


@dataclass(frozen=True)
class Implementation:
    name: str
    #: Distributions it needs, which are also the versions that results record.
    requires: tuple[str, ...]
    #: Whose models it builds, and whose conventions for Adam and BatchNorm it follows.
    api: Literal["torch", "keras"]
    options: tuple[Option, ...]
    tuned: Mapping[str, Preset]
    #: Variables to set before the framework is imported, from the options and the device.
    environment: Callable[[Options, str], dict[str, str]] = lambda options, device: {}
    #: Slices are sound only if an epoch is all computing, with no waiting in the background.
    finest_turn: Callable[[Options], Turn] = lambda options: "epochs"

    def option(self, name: str) -> Option:
        return next(option for option in self.options if option.name == name)

    def defaults(self) -> dict[str, Value]:
        return {option.name: option.default for option in self.options}


def implementation(name: str) -> Implementation:
    found: Implementation = importlib.import_module(f"{name}.options").IMPLEMENTATION
    return found


def device_kind(device: str) -> str:
    return device.partition(":")[0]


def turn_of_pipeline(options: Options) -> Turn:
    waits = options["pipeline"] in ("files", "stream") or options.get("workers")
    return "epochs" if waits else "slices"


def needs_image_files(value: object, data: Dataset, code: Code | None) -> str | None:
    fits = value != "files" or data.fits_image_files
    return None if fits else "pipeline=files needs 8-bit grey or RGB images"


def _needs_glibc(value: object, data: Dataset, code: Code | None) -> str | None:
    return None if platform.libc_ver()[0] == "glibc" else "malloc=keep needs glibc"


_PRELOAD = ("pipeline", "preload")
TORCH_PIPELINE = (
    Option(
        "pipeline",
        "how batches reach the device",
        "preload",
        ("preload", "batch_sampler", "tensor_dataset", "per_sample", "files", "stream"),
        search=(),
        obstacle=needs_image_files,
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
REWRITES = (
    Option("pool_first", "max-pool before ReLU", rewrites_model=True, implied_by="bias_last"),
    Option("bias_last", "also add the bias after the max-pool", rewrites_model=True),
    Option("rand_dropout", "dropout by a mask of uniform numbers", rewrites_model=True),
)
LAYOUTS = ("channels_first", "channels_last")
FUSED = Option("fused", "one kernel for the optimizer's update")
INPLACE = Option("inplace", "ReLU overwrites its input", rewrites_model=True)
THREADS = Option(
    "threads",
    "threads for one operation; 0: the default",
    0,
    search=(0, 1),
    whole_process=True,
    throttles=True,
)
MALLOC = Option(
    "malloc",
    "keep: glibc keeps freed memory",
    "default",
    ("default", "keep"),
    devices=("cpu",),
    search=("default", "keep"),
    whole_process=True,
    obstacle=_needs_glibc,
)
TORCH_RUNTIME = (
    THREADS,
    MALLOC,
    Option("onednn", "oneDNN kernels", True, devices=("cpu",), whole_process=True),
    Option("autotune", "cuDNN times its algorithms first", devices=("cuda",), whole_process=True),
    Option(
        "compile",
        "torch.compile; cudagraphs needs CUDA",
        "off",
        ("off", "on", "cudagraphs"),
        search=("off", "on", "cudagraphs"),
        whole_process=True,
    ),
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
