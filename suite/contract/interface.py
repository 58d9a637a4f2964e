"""What an implementation provides, and what it is given besides the workload."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from suite.contract.layers import Weights
from suite.contract.loader import Variant
from suite.contract.options import Options, Value
from suite.contract.workload import Workload


@dataclass(frozen=True)
class Readback:
    """The settings in effect, read from a trainer's live objects and never from the request."""

    device: str
    learning_rate: float
    weight_decay: float
    #: The rates above 0. They are checked only for a model file's layers.
    dropout_rates: list[float]
    compute_type: str
    tf32: bool
    compiled: bool
    steps: int
    #: The batches that `load` has drawn.
    loaded: int = 0
    #: How it departed from its framework's usual way, for a message: "ran without XLA".
    fallback: str | None = None
    #: How many replicas exchange gradients, in all processes.
    replicas: int = 1
    #: The options that can be read back, as they are in effect.
    options: dict[str, Value] = field(default_factory=dict)
    #: The options that are on, and found nothing to change in this model.
    idle: list[str] = field(default_factory=list)
    #: Further fields of `Optimizer`, as far as the live one has them.
    optimizer: dict[str, float] = field(default_factory=dict)
    #: For each of the `Weights` that is trained, whether weight decay applies to it.
    decayed: dict[str, bool] = field(default_factory=dict)
    #: With several groups: each weight's update, learning rate and decay, in each that holds it.
    groups: dict[str, list[tuple[int, float, float]]] = field(default_factory=dict)
    #: With the user's loader, the samples and the tokens that the latest `fit` trained on.
    trained_on: tuple[int, int] | None = None
    #: The API whose definition the live optimizer follows, if that may not be its own.
    convention: str = ""
    #: Whether a kernel that the framework chooses by itself approximates an activation.
    approximates: bool = False


@dataclass(frozen=True)
class Device:
    id: str
    name: str
    free_bytes: int | None = None
    #: An NVIDIA GPU's compute capability.
    capability: tuple[int, int] | None = None

    @property
    def is_ampere_or_later(self) -> bool:
        """From that generation on, a GPU computes in TF32 and bfloat16."""
        return self.capability is not None and self.capability >= (8, 0)


CPU = Device("cpu", "CPU")


class Clock(Protocol):
    def start(self) -> None:
        """Call this as an epoch begins, before setting its order. It may wait for a turn."""

    def stop(self, loss: float | None) -> None:
        """Call this at the end of an epoch, once the device has finished."""


class WorkCounter(Protocol):
    """Counts the random numbers and the arithmetic of whatever runs while it is entered."""

    #: Whether a fused kernel has hidden some of the arithmetic.
    missed_some: bool

    @property
    def drawn(self) -> int: ...

    @property
    def flops(self) -> int: ...

    def __enter__(self) -> object: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> bool | None: ...


class Trainer(Protocol):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        """Build the pipeline, model and optimizer. `record` enables `batches_seen`."""

    def fit(self, epochs: int, clock: Clock) -> None:
        """Train, reporting each epoch's mean loss per sample."""

    def load(self, epochs: int, clock: Clock) -> None:
        """Draw every batch of each epoch without training."""

    def predict(self, x: Any) -> np.ndarray:
        """The outputs for a `Batch.x` of NumPy arrays, in inference mode and with channels last."""

    def set_weights(self, weights: Weights) -> None: ...

    def get_weights(self) -> Weights: ...

    def readback(self) -> Readback: ...

    def batches_seen(self) -> list[tuple[np.ndarray, ...]]:
        """For each step and each of its `Batch.arrays`: the digest of every sample."""


class Replicated(Trainer, Protocol):
    """A trainer that supports `--replicas`."""

    def replica_weights(self) -> list[Weights]:
        """The weights of each replica in this process."""


class TakesLoaders(Trainer, Protocol):
    """A trainer with a pipeline for the user's own loader."""

    def vary_loader(self, variant: Variant) -> None:
        """From now on, `fit` gets its batches in this way."""


class Predicts(Trainer, Protocol):
    """A trainer that supports `--mode inference`."""

    def predicting(self) -> AbstractContextManager[object]:
        """Every request is made inside this context."""

    def request(self, x: Any) -> Callable[[], np.ndarray]:
        """Returns the call that is timed. It takes a `Batch.x` from the host to its outputs."""

    def alternatives(self, x: Any) -> dict[str, Callable[[], np.ndarray]]:
        """Returns such a call for each of the framework's ways to predict, if it has several."""


@dataclass(frozen=True)
class Runtime:
    """One framework's devices and process-wide settings. The defaults suit a CPU-only one."""

    devices: Callable[[], list[Device]] = lambda: [CPU]
    #: Tries a GPU out, and gives its free memory if that is known, or raises `Unavailable`.
    try_device: Callable[[str], int | None] = lambda device: None
    #: Applies process-wide settings, or raises `Unavailable`.
    configure: Callable[[Workload, str, Options], None] = lambda workload, device, options: None
    #: Given a device, a size and a type, it returns a function that multiplies two square matrices.
    matmul: Callable[[str, int, str], Callable[[], object]] | None = None
    peak_device_bytes: Callable[[str], int | None] = lambda device: None
    #: It returns None where the work cannot be counted.
    work_counter: Callable[[str, Options], WorkCounter | None] = lambda device, options: None
    #: Connects to the other processes of a workload with replicas. It is called first.
    join: Callable[[Workload, str], None] = lambda workload, device: None
    #: After an epoch, it returns the options whose kernels have found no use in this process.
    idle_kernels: Callable[[], list[str]] = list
    #: Waits until the device has finished its work.
    synchronize: Callable[[str], None] = lambda device: None
    #: Names the device that holds one of its tensors.
    device_of: Callable[[Any], str] = lambda tensor: "cpu"
