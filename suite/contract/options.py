"""How an implementation describes itself.

An option changes how fast a contender computes the workload, never what it computes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from suite.contract import allocator
from suite.contract.code_model import Code
from suite.contract.workload import Workload

#: How messages spell each API.
API_NAMES = {"torch": "torch", "keras": "Keras"}

Value = str | int | bool
Options = Mapping[str, Any]
#: A setting in a user's code, such as an argument of `compile`, with its value if that is plain.
Setting = tuple[str, Value | None]
#: How finely a trial may be interleaved with others: within its epochs, between them, or not.
Turn = Literal["slices", "epochs", "serial"]
#: Where an input pipeline keeps the samples. "disk" is the prepared file.
Store = Literal["device", "host", "image_files", "disk", "loader"]


@dataclass(frozen=True)
class OptionContext:
    """What decides whether an option can be used."""

    workload: Workload
    #: cpu, cuda or mps.
    device: str
    #: The user's code that builds the model, unless a file describes it.
    code: Code | None
    #: Whether the contender runs the user's own loop.
    in_script: bool = False


@dataclass(frozen=True)
class Option:
    name: str
    help: str
    default: Value = False
    choices: tuple[str, ...] = ()
    minimum: int = 0
    devices: tuple[str, ...] = ("cpu", "cuda", "mps")
    #: The only mode in which it acts: training or inference.
    mode: str = ""
    #: The values that work on other devices than `devices`.
    value_devices: Mapping[Value, tuple[str, ...]] = field(default_factory=dict, hash=False)
    #: For the option that chooses the input pipeline: where each choice keeps the samples.
    stores: Mapping[Value, Store] = field(default_factory=dict, hash=False)
    #: The flag that gives it to every contender, as `Settings` spells it.
    flag: str = ""
    #: What `tune` tries. Empty for an option that cannot beat its default.
    search: tuple[Value, ...] = (False, True)
    #: It acts on the whole process, so contenders that differ in it cannot share one for parity.
    whole_process: bool = False
    #: Any value but the default may leave part of the device unused.
    throttles: bool = False
    #: It gets the same result from fewer multiplications, as by skipping those with zeros.
    saves_arithmetic: bool = False
    #: A race keeps it only if it gains, even where the preset has it.
    must_gain: bool = False
    #: Whether it can be applied from outside the user's own loop.
    in_scripts: bool = True
    #: Its value for each setting in a user's code that it stands for, besides one of its own name.
    written_as: Mapping[Setting, Value] = field(default_factory=dict, hash=False)
    #: A note for the report, if the option's default is in use and is not the framework's own.
    default_notice: str = ""
    #: By value: how users get it in their own code, as a clause such as "pool before ReLU".
    advice: Mapping[Value, str] = field(default_factory=dict, hash=False)
    #: The kinds of operation that it can speed up, as `explain` names them.
    helps: tuple[str, ...] = ()
    #: Another option that includes this one.
    implied_by: str = ""
    #: Another option and its value, with which this one has no effect.
    useless_with: tuple[str, Value] | None = None
    #: Returns why a value other than the default cannot be used, or None if it can.
    why_unusable: Callable[[Value, OptionContext], str | None] = lambda value, context: None

    def devices_for(self, value: Value) -> tuple[str, ...]:
        return self.value_devices.get(value, self.devices)

    def acts_in(self, workload: Workload) -> bool:
        return self.mode in ("", workload.mode)

    def overruled(self, options: Options) -> bool:
        """Whether another of these options leaves this one without effect."""
        return bool(self.useless_with and options.get(self.useless_with[0]) == self.useless_with[1])

    def usage(self) -> str:
        if self.choices:
            return f"{self.name}={'|'.join(self.choices)}"
        return self.name if isinstance(self.default, bool) else f"{self.name}=N"


def _needs_glibc(value: Value, context: OptionContext) -> str | None:
    return "malloc=keep needs glibc" if value == "keep" else None


#: Every implementation has this option, and the worker applies it.
MALLOC = Option(
    "malloc",
    "keep: glibc keeps freed memory",
    "keep" if allocator.AVAILABLE else "system",
    ("keep", "system"),
    search=("keep", "system") if allocator.AVAILABLE else (),
    whole_process=True,
    why_unusable=_needs_glibc,
)


@dataclass(frozen=True)
class Preset:
    """The first guess at `IMPLEMENTATION:tuned` on one kind of device. It races against stock."""

    options: Options
    #: Whether it was chosen by timing it on such a device.
    measured: bool
    #: Changes to it that join the race while time remains, the most promising first.
    variants: tuple[Options, ...] = ()


@dataclass(frozen=True)
class Implementation:
    name: str
    #: The modules that it needs, whose versions results record.
    requires: tuple[str, ...]
    #: Whose models it builds, and whose conventions for Adam and BatchNorm it follows.
    api: Literal["torch", "keras"]
    options: tuple[Option, ...] = ()
    #: The tasks whose loss it has, and whether it follows `Workload.augmentation`.
    tasks: tuple[str, ...] = ("classification",)
    augments: bool = False
    #: Whether it obeys every field of `Optimizer` and every setting of the loss.
    whole_recipe: bool = False
    #: Whether its trainer `Predicts`.
    infers: bool = False
    #: With `--replicas`, it starts a process for each replica or each node. None: unsupported.
    process_for_each: Literal["replica", "node"] | None = None
    #: Its BatchNorm sees the whole batch, however many replicas there are.
    always_syncs_batch_norm: bool = False
    #: Across nodes, it starts a server that listens on every interface and obeys anyone.
    needs_trusted_network: bool = False
    #: The settings in a user's code that it follows without an option.
    always_follows: tuple[Setting, ...] = ()
    #: A preset for each kind of device. On any other kind, only `tune` finds faster options.
    tuned: Mapping[str, Preset] = field(default_factory=dict)
    #: Variables to set before the framework is imported, from the options and the device.
    environment: Callable[[Options, str], dict[str, str]] = lambda options, device: {}
    #: Its shortest sound turn. "slices" suspends it mid-epoch, so it must never wait for I/O there.
    finest_turn: Callable[[Options], Turn] = lambda options: "epochs"
    #: Returns the options that make so many processes load the data, if it has such options.
    parallel_loading: Callable[[Options, int], Options] = lambda options, processes: {}
    #: Modules to hide from its framework, which would import them merely because they are
    #: installed. That would count towards its start-up and its memory.
    hidden_modules: tuple[str, ...] = ()
    #: Returns a sentence of advice for a GPU that it cannot find.
    gpu_advice: Callable[[str], str] = lambda device: ""
    #: What `doctor --fix` installs into an environment of its own, if it finds no NVIDIA GPU.
    #: It is given the newest major version of CUDA that the machine supports.
    cuda_requirements: Callable[[int], tuple[str, ...]] = lambda cuda: ()

    def __post_init__(self) -> None:
        if all(option.name != MALLOC.name for option in self.options):
            object.__setattr__(self, "options", (*self.options, MALLOC))

    @property
    def pipeline(self) -> Option | None:
        return next((option for option in self.options if option.stores), None)

    def store(self, options: Options) -> Store:
        return self.pipeline.stores[options[self.pipeline.name]] if self.pipeline else "device"

    def from_flags(self, flags: Options) -> dict[str, Value]:
        return {option.name: flags[option.flag] for option in self.options if option.flag in flags}

    def option(self, name: str) -> Option:
        return next(option for option in self.options if option.name == name)

    def defaults(self) -> dict[str, Value]:
        return {option.name: option.default for option in self.options}


def device_kind(device: str) -> str:
    return device.partition(":")[0]
