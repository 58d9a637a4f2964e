"""One of the user's models, behind the same methods for torch and for Keras."""

import contextlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch

from suite.contract import Task, Weights
from suite.contract.code_model import Code, Source
from suite.errors import BadInput
from suite.frameworks.torch.op_counter import Census
from suite.models.code.patching import Patches
from suite.models.inspect import to_float64
from suite.models.inspect.graph import Label, Trace
from suite.models.inspect.host_work import host_work
from suite.models.inspect.tracing import Tracer, as_array

#: From a batch's outputs: the loss, and its gradient by those outputs.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass(frozen=True)
class Addition:
    """Work that a layer adds to the loss or the update."""

    label: Label
    check: str
    what: str
    #: Whether the other framework can do the like.
    portable: bool = False


def required_arguments(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    needed = (p for p in parameters if p.default is p.empty and p.name != "training")
    return [p.name for p in needed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


class Port(ABC):
    api: str
    #: That API's `user_model`.
    backend: ModuleType
    #: Set before it is traced.
    task: Task

    def __init__(self, source: Source) -> None:
        self.code, self.model = Code(source), self.backend.build(source)

    @abstractmethod
    def tensors(self) -> dict[str, torch.Tensor]:
        """Every weight, running statistic and constant that the model keeps."""

    @abstractmethod
    def parameters(self) -> dict[str, torch.Tensor]:
        """Those of them that may be paired."""

    @abstractmethod
    def labels(self) -> list[Label]: ...

    @abstractmethod
    def inputs(self) -> list[str]:
        """The names of those that it must be given."""

    @abstractmethod
    def layout(self, x: torch.Tensor) -> torch.Tensor:
        """A channels-last batch as the model takes it."""

    def outputs(self, given: torch.Tensor) -> torch.Tensor:
        """What the model gave, with one last axis for its outputs."""
        return self.task.shaped(given)

    @abstractmethod
    def forward(self, x: torch.Tensor, training: bool) -> Any: ...

    @abstractmethod
    def watch(self, tracer: Tracer, patches: Patches) -> None:
        """Make every layer report its calls."""

    def own_loss(self) -> torch.Tensor | float:
        """What the model adds to the loss of its latest forward pass."""
        return 0.0

    def notices(self) -> list[str]:
        return []

    def additions(self) -> list[Addition]:
        return []

    @abstractmethod
    def can_leave_out(self, layer: Any, function: str) -> bool:
        """Whether `adapt` can leave out this layer's softmax or sigmoid."""

    def keeps_its_type(self) -> str | None:
        """The first layer with a kernel that mixed precision would leave as it is."""
        return None

    def layers(self) -> Iterator[tuple[Label, Any]]:
        return zip(self.labels(), self.backend.layers(self.model), strict=True)

    def constrain(self) -> None:
        """Whatever its optimizer does to the weights after an update."""
        return

    def materialize(self, shape: tuple[int, ...], sample_type: str) -> None:
        self.backend.materialize(self.model, shape, sample_type)

    def adapted(self, silent: bool) -> Patches:
        patches: Patches = self.backend.adapt(self.model, self.code, silent)
        return patches

    def amend(self, **changes: Any) -> None:
        self.code = replace(self.code, **changes)

    def host_work(self, x: np.ndarray) -> str | None:
        batch = self.layout(torch.tensor(x))
        with self.adapted(silent=False):
            return host_work(lambda: self.forward(batch, training=True))

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        tensors = self.tensors()
        for name, values in weights.items():
            tensors[name].detach().copy_(torch.from_numpy(values))

    def gradients(self, loss: torch.Tensor) -> Weights:
        tensors = self.tensors()
        to_float64.backward(loss + self.own_loss())
        found = {name: as_array(t.grad) for name, t in tensors.items() if t.grad is not None}
        for tensor in tensors.values():
            tensor.grad = None
        return found

    def loss_and_gradients(self, outputs: torch.Tensor, loss: Loss) -> tuple[float, Weights]:
        value, slope = loss(as_array(outputs))
        value += torch.as_tensor(self.own_loss()).item()
        return value, self.gradients((outputs * torch.tensor(slope).to(outputs.dtype)).sum())

    def trace(
        self,
        x: np.ndarray,
        y: np.ndarray | None = None,
        *,
        silent: bool,
        wide: bool = False,
        sketches: bool = False,
    ) -> Trace:
        """A pass in training mode. With labels, a backward pass follows."""
        self.materialize(x.shape[1:], x.dtype.name)
        tracer = Tracer(self.parameters(), census := Census(), sketches)
        dtype = torch.float64 if wide and x.dtype.kind == "f" else None
        batch, found = self.layout(torch.tensor(x, dtype=dtype)), tracer.found
        tracer.begin(batch)
        with contextlib.ExitStack() as stack:
            self.watch(tracer, stack.enter_context(self.adapted(silent)))
            if wide:
                stack.enter_context(to_float64.widened(self.tensors().values()))
            stack.enter_context(census)
            with tracer:
                output = self.forward(batch, training=True)
            if not isinstance(output, torch.Tensor):
                raise BadInput(
                    f"{self.code.source} returns a {type(output).__name__}, and epochbench trains "
                    "on one tensor. Wrap it in a model that returns only the one for the loss."
                )
            tracer.backward, found.may_branch = True, found.may_branch or census.read_a_value
            found.forward_flops = census.flops - found.rehearsed_flops
            found.last = last if isinstance(last := tracer.makers.get(output), int) else 0
            found.output = as_array(output := self.outputs(output))
            found.centred = self.task.centred(found.output)
            if y is not None:
                loss = partial(self.task.loss_and_slope, y=y)
                found.gradients = self.loss_and_gradients(output, loss)[1]
        found.flops, found.drawn = census.flops - found.rehearsed_flops, census.drawn
        _drop_claimed(found)
        return found


def _drop_claimed(found: Trace) -> None:
    """A known layer's weight that the code also uses elsewhere is no bare parameter."""
    known = [unit for unit in found.units.values() if unit.kind != "bare"]
    claimed = {name for unit in known for name in unit.tensors}
    found.units = {key: unit for key, unit in found.units.items() if key not in claimed}
