"""One of the user's models, behind the same methods for torch and for Keras."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import torch

from suite.backends.patching import Patches
from suite.backends.torch.census import Census
from suite.backends.torch.host_work import host_work
from suite.contract import Weights
from suite.contract.code import Code, Source
from suite.parity.ports import widening
from suite.parity.ports.graph import Label, Trace
from suite.parity.ports.tracing import Tracer, as_array


@dataclass(frozen=True)
class Addition:
    """Work that a layer adds to the loss or the update."""

    label: Label
    check: str
    what: str
    #: Whether the other framework can do the like.
    portable: bool = False


class Port(ABC):
    api: str
    #: That API's `user_model`.
    backend: ModuleType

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
    def layout(self, x: torch.Tensor) -> torch.Tensor:
        """A channels-last batch as the model takes it."""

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
    def can_drop_softmax(self, layer: Any) -> bool:
        """Whether `adapt` can leave this layer's softmax out."""

    def keeps_its_type(self) -> str | None:
        """The first layer with a kernel that mixed precision would leave as it is."""
        return None

    def layers(self) -> Iterator[tuple[Label, Any]]:
        return zip(self.labels(), self.backend.layers(self.model), strict=True)

    def constrain(self) -> None:
        """Whatever its optimizer does to the weights after an update."""
        return

    def materialize(self, shape: tuple[int, ...]) -> None:
        self.backend.materialize(self.model, shape)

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
        widening.backward(loss + self.own_loss())
        found = {name: as_array(t.grad) for name, t in tensors.items() if t.grad is not None}
        for tensor in tensors.values():
            tensor.grad = None
        return found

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
        self.materialize(x.shape[1:])
        tracer = Tracer(self.parameters(), census := Census(), sketches)
        batch, found = (
            self.layout(torch.tensor(x, dtype=torch.double if wide else None)),
            tracer.found,
        )
        tracer.begin(batch)
        with contextlib.ExitStack() as stack:
            self.watch(tracer, stack.enter_context(self.adapted(silent)))
            if wide:
                stack.enter_context(widening.widened(self.tensors().values()))
            stack.enter_context(census)
            with tracer:
                output = self.forward(batch, training=True)
            if not isinstance(output, torch.Tensor):
                raise TypeError(f"the model returns a {type(output).__name__}, not one tensor")
            tracer.backward, found.may_branch = True, found.may_branch or census.read_a_value
            found.output, found.forward_flops = (
                as_array(output),
                census.flops - found.rehearsed_flops,
            )
            found.last = last if isinstance(last := tracer.makers.get(output), int) else 0
            if y is not None:
                loss = torch.nn.functional.cross_entropy(output, torch.tensor(y))
                found.gradients = self.gradients(loss)
        found.flops, found.drawn = census.flops - found.rehearsed_flops, census.drawn
        _drop_claimed(found)
        return found


def _drop_claimed(found: Trace) -> None:
    """A known layer's weight that the code also uses elsewhere is no bare parameter."""
    known = [unit for unit in found.units.values() if unit.kind != "bare"]
    claimed = {name for unit in known for name in unit.tensors}
    found.units = {key: unit for key, unit in found.units.items() if key not in claimed}
