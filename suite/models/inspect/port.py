"""One of the user's models, behind the same methods for torch and for Keras."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch

from suite.contract import Batch, Dataset, Task, Weights
from suite.contract.code_model import Code, ModelSource, WeightOrigin, WeightTensor
from suite.contract.layers import Shape
from suite.contract.options import API_NAMES
from suite.errors import BadInput
from suite.frameworks.patching import Patches
from suite.models.code.own_step import check_own_step, own_methods
from suite.models.code.signature import ReturnsLoss, loss_in, outputs_first, scalars_in
from suite.models.inspect import to_float64
from suite.models.inspect.graph import Label, Trace
from suite.models.inspect.tracing import Tracer, as_array, as_numpy
from suite.models.weights import draw_tensors

#: Takes a batch's outputs, and returns the loss and its gradient by those outputs.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass(frozen=True)
class ExtraWork:
    """Work that a layer adds to the loss or the update, such as a regulariser."""

    label: Label
    check: str
    what: str
    #: Whether the other framework can do the like.
    portable: bool = False
    #: Whether it writes to a trained weight in the forward pass, which no generated port does.
    assigns: bool = False


class Port(ABC):
    api: str
    #: The module that builds and adapts this API's models: `torch_model` or `keras_model`.
    builder: ModuleType
    #: The caller sets this before it traces the model.
    task: Task
    output_count = 1
    #: Whether it returns a single number with a gradient, beside the tensor that the loss takes.
    returns_number = False

    def __init__(self, source: ModelSource) -> None:
        #: What is known about the model so far. Workers get this.
        self.code = Code(source)
        self.model = self.builder.build(source)
        check_own_step(self.model, self.api, source)

    @abstractmethod
    def tensors(self) -> dict[str, torch.Tensor]:
        """Returns every weight, running statistic and constant that the model keeps."""

    @abstractmethod
    def layers(self) -> list[tuple[Label, Any]]:
        """Returns the model itself and every layer in it."""

    @abstractmethod
    def arguments(self, required: bool = False) -> list[str]:
        """Returns the names of the model's inputs."""

    @abstractmethod
    def file_names(self) -> dict[str, str]:
        """Returns each tensor's name in a weights file, if it belongs in one."""

    @abstractmethod
    def call(self, x: Any, training: bool) -> Any:
        """Calls the model with one tensor, or with a dictionary of several."""

    @abstractmethod
    def losses(self, x: Any) -> Iterator[torch.Tensor]:
        """Yields the loss of each of several updates. The weights may change between them."""

    @abstractmethod
    def watch(self, tracer: Tracer, patches: Patches) -> None:
        """Makes every layer report its calls to the tracer."""

    @abstractmethod
    def extra_work(self) -> list[ExtraWork]: ...

    @abstractmethod
    def can_leave_out(self, layer: Any, function: str) -> bool:
        """Whether `adapted` can leave out this layer's softmax or sigmoid."""

    def forward(self, x: Any, training: bool) -> torch.Tensor:
        """Returns the tensor that the loss takes, and notes if the model returns more than that."""
        result, source = self.call(x, training), self.code.source
        if source.updates > 1:
            return torch.stack([*result])
        if not torch.is_tensor(result):
            self.returns_number |= any(each.requires_grad for each in scalars_in(result))
        if not (source.loss or source.text):
            if loss_in(result) is not None:
                raise ReturnsLoss
            if self.returns_number and not source.inference:
                raise BadInput(
                    f"{source} returns a single number with a gradient beside its outputs. If that "
                    "is its whole loss, add --loss model. If it is a part of the loss, let the "
                    "model take the targets and return the sum. To leave it out, add --loss task."
                )
        if torch.is_tensor(result):
            return result
        if not (outputs := outputs_first(result)):
            raise BadInput(
                f"{self.code.source} returns a {type(result).__name__}. Return the logits: alone, "
                "as the first of a tuple, or as `logits` in a dictionary or an object."
            )
        self.update_code(returns_structure=True)
        self.output_count = len(outputs)
        first: torch.Tensor = outputs[0]
        return first

    def parameters(self) -> dict[str, torch.Tensor]:
        """Returns the tensors that count as bare parameters when used outside a known layer."""
        return self.tensors()

    def declared_shape(self, default: Shape) -> Shape:
        """Returns the shape of a sample, if the model has Keras' `input_shape`."""
        shape: Any = getattr(self.model, "input_shape", (None, *default))
        shapes = [*shape.values()] if isinstance(shape, dict) else shape
        return tuple((shapes[0] if isinstance(shapes, list) else shape)[1:])

    def layout(self, x: torch.Tensor) -> torch.Tensor:
        """Turns channels-last samples into the layout that the model takes."""
        return x

    def outputs(self, result: torch.Tensor) -> torch.Tensor:
        """Gives the model's result one last axis for its outputs."""
        return self.task.with_output_axis(result)

    def added_loss(self) -> torch.Tensor | float:
        """Returns what the model adds to the loss of its latest forward pass."""
        return 0.0

    def has_further_loss(self, batch: Batch[np.ndarray]) -> bool:
        """Whether it trains on a loss of its own that a plain call does not return."""
        return False

    def left_out(self) -> list[str]:
        """Names the parts of the model's own training that no contender runs."""
        own = [f"the model's own {name}" for name in own_methods(self.model, self.api)]
        return own + ["the loss that the model returns"] * self.returns_number

    def notices(self) -> list[str]:
        return []

    def layer_with_fixed_dtype(self) -> str | None:
        """Names the first layer with a kernel that mixed precision would leave as it is."""
        return None

    def apply_constraints(self) -> None:
        """Does to the weights what the framework's optimizer does after an update."""
        return

    def materialize(self, example: Batch[np.ndarray]) -> None:
        self.builder.materialize(self.model, example)

    def adapted(self, deterministic: bool = False) -> Patches:
        """Makes the model give logits and, if `deterministic`, draw no random numbers."""
        patches: Patches = self.builder.adapt(self.model, self.code, deterministic)
        return patches

    def update_code(self, **changes: Any) -> None:
        self.code = replace(self.code, **changes)

    def to_tensors(self, batch: Batch[np.ndarray]) -> Batch[torch.Tensor]:
        tensors = batch.map(torch.tensor)
        return tensors.updated({"x": self.layout(tensors.inputs["x"])})

    def set_weights(self, weights: Iterable[tuple[str, np.ndarray]]) -> None:
        tensors = self.tensors()
        for name, values in weights:
            tensors[name].detach().copy_(torch.from_numpy(values))

    def set_test_weights(
        self, tensors: Sequence[WeightTensor], origins: Mapping[str, WeightOrigin]
    ) -> None:
        """Sets weights that are the same at each call, and that differ from tensor to tensor."""
        self.set_weights(draw_tensors(tensors, origins, 0, distinct=True))

    def gradients(self, loss: torch.Tensor) -> Weights:
        tensors = self.tensors()
        to_float64.backward(loss + self.added_loss())
        gradients = {name: as_numpy(t.grad) for name, t in tensors.items() if t.grad is not None}
        for tensor in tensors.values():
            tensor.grad = None
        return gradients

    def loss_and_gradients(self, outputs: torch.Tensor, loss: Loss) -> tuple[float, Weights]:
        value, gradient = loss(as_array(outputs))
        value += torch.as_tensor(self.added_loss()).item()
        return value, self.gradients((outputs * torch.tensor(gradient).to(outputs.dtype)).sum())

    def trace(
        self,
        batch: Batch[np.ndarray],
        *,
        backward: bool = False,
        deterministic: bool = False,
        float64: bool = False,
        checksums: bool = False,
    ) -> Trace:
        """Runs and records a forward pass in training mode, and perhaps a backward pass."""
        self.materialize(batch)
        if float64:
            batch = batch.map(lambda a: a.astype(np.float64) if a.dtype.kind == "f" else a)
        tensors, trace = self.to_tensors(batch), Trace(API_NAMES[self.api])
        tracer = Tracer(trace, tensors.inputs["x"], self.parameters(), checksums)
        for name, tensor in list(tensors.inputs.items())[1:]:
            tracer.add_input(name, tensor)
        with contextlib.ExitStack() as stack:
            self.watch(tracer, stack.enter_context(self.adapted(deterministic)))
            if float64:
                stack.enter_context(to_float64.in_float64(self.tensors().values()))
            stack.enter_context(tracer.counter)
            with tracer:
                output = self.forward(tensors.x, training=True)
            tracer.end_forward(output)
            trace.output = as_array(output := self.outputs(output))
            trace.centred_output = self.task.centred(trace.output)
            if backward:
                loss = partial(self.task.loss_and_gradient, y=batch.y)
                trace.gradients = self.loss_and_gradients(output, loss)[1]
        trace.flops, trace.random_numbers = tracer.flops, tracer.counter.drawn
        return trace

    def trace_zeros(self, data: Dataset, shape: Shape, dtype: str, samples: int = 2) -> Trace:
        """Traces a batch whose `x` is replaced by zeros, with this shape for each sample."""
        zeros = np.zeros((samples, *shape), dtype)
        return self.trace(data.read_batch([0] * samples).updated({"x": zeros}))
