"""The float64 reference for a user's code: the model itself, trained with our own optimizer."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from suite.contract import Batch, CodeModel, Weights, Workload
from suite.frameworks.torch.op_counter import OpCounter
from suite.models.inspect.inspection import load_port
from suite.models.inspect.to_float64 import in_float64
from suite.models.inspect.tracing import as_array, as_numpy
from suite.models.translate.losses import differentiated
from suite.models.weights import draw_tensors
from suite.parity.reference.numpy_model import Loss
from suite.parity.reference.other_optimizers import FrameworkRule
from suite.parity.reference.slopes import (
    DIRECTIONS,
    Slopes,
    along_directions,
    direction,
    one_plain_step,
    settled,
)
from suite.parity.reference.training import Reference, float64_inputs, train_reference
from suite.workers.events import Stage


def train_users_model(
    brief: Workload,
    api: str,
    report: Callable[[Stage], None],
    jitter: float = 0.0,
    float64: bool = True,
    slopes: bool = True,
) -> Reference:
    """Without `float64`, it stays in the model's own types, and needs what its training needs."""
    own_loss = differentiated(brief, brief.loss.given_api) if brief.loss else None
    rule = FrameworkRule(brief.exempt_from_decay(api))
    if not isinstance(brief.model, CodeModel):
        return train_reference(brief, api, None, report, jitter, own_loss, OpCounter(), rule)
    model = _ReferenceModel(brief, api, float64)
    # A layer that the user put in 16 bits stays there: its rounding is part of the model.
    wider = (
        in_float64(model.port.tensors().values(), (torch.float32,)) if float64 else nullcontext()
    )
    with model.port.adapted(deterministic=True), wider:
        model.share_weights()
        reference = train_reference(brief, api, model, report, jitter, own_loss, OpCounter(), rule)
    if brief.inference or brief.optimizer.updates[1:] or not (slopes and float64):
        return reference
    step, criterion = one_plain_step(brief), own_loss or brief.task.loss_and_gradient
    with model.port.adapted(deterministic=True), in_float64(model.port.tensors().values()):
        found = model.differentiate(step.data.split("train").map(np.array), criterion)
    return replace(reference, slopes=found)


class _ReferenceModel:
    """The user's model as `train_reference` needs it, with its weights in NumPy arrays."""

    def __init__(self, brief: Workload, api: str, float64: bool) -> None:
        model = brief.model
        assert isinstance(model, CodeModel)
        self.port = load_port(api, model.code[api].source)
        self.port.task = brief.task
        self.port.code = model.code[api]
        self.port.materialize(brief.data.split("train"))
        self.float64, described = float64, model.code[api].tensors
        own = self.port.tensors() if api == "keras" else (tensor.name for tensor in described)
        #: Each weight's name in this process. Keras numbers its layers anew in every process.
        self.names = dict(zip((tensor.name for tensor in described), own, strict=True))
        self.draw = partial(draw_tensors, described, model.origins, brief.seed, distinct=True)
        self.port.set_weights((self.names[name], values) for name, values in self.draw())
        self.weights: Weights = {}

    def share_weights(self) -> None:
        """The arrays share the tensors' memory, so that copying between them costs nothing."""
        tensors = self.port.tensors()
        self.weights = {name: as_numpy(tensors[own]) for name, own in self.names.items()}

    def _write_weights(self) -> None:
        self.port.set_weights((own, self.weights[name]) for name, own in self.names.items())

    def _read_weights(self) -> None:
        tensors = self.port.tensors()
        for name, own in self.names.items():
            self.weights[name][...] = as_numpy(tensors[own])

    def _forward(self, x: Any, training: bool) -> torch.Tensor:
        self._write_weights()
        return self._run(x, training)

    def _inputs(self, x: Any) -> Any:
        batch = Batch.of(x, {})
        if not self.float64:
            batch = batch.map(lambda a: a.astype(np.float32) if a.dtype.kind == "f" else a)
        return self.port.to_tensors(batch).x

    def _run(self, x: Any, training: bool) -> torch.Tensor:
        return self.port.outputs(self.port.forward(self._inputs(x), training))

    def logits(self, x: Any) -> np.ndarray:
        with torch.no_grad():
            return self._forward(x, training=False).double().numpy()

    def gradients(self, x: Any, loss: Loss) -> tuple[float, Weights]:
        value, grads = self.port.loss_and_gradients(self._forward(x, training=True), loss)
        self._read_weights()
        return value, {name: grads[own] for name, own in self.names.items() if own in grads}

    def updates(self, x: Any, trained: list[list[str]]) -> Iterator[tuple[float, Weights]]:
        self._write_weights()
        tensors = self.port.tensors()
        for names, loss in zip(trained, self.port.losses(self._inputs(x)), strict=True):
            own = [tensors[self.names[name]] for name in names]
            found = torch.autograd.grad(loss, own, retain_graph=True, allow_unused=True)
            self._read_weights()
            pairs = zip(names, found, strict=True)
            yield loss.item(), {name: as_numpy(each) for name, each in pairs if each is not None}

    def differentiate(
        self, batch: Batch[np.ndarray], criterion: Callable[..., Any]
    ) -> Slopes | None:
        """Differentiates the loss at the first weights, by the gradient and by finite steps."""
        tensors = self.port.tensors()
        names = tuple(name for name, own in self.names.items() if tensors[own].requires_grad)
        positions = {name: position for position, name in enumerate(names)}

        def outputs(number: int = 0, step: float = 0.0) -> torch.Tensor:
            for name, values in self.draw():
                if step and name in positions:
                    along = direction(number, positions[name], values.shape)
                    values = np.asarray(values + step * along)
                tensors[self.names[name]].detach().copy_(torch.from_numpy(values))
            return self._run(float64_inputs(batch), training=True)

        def value(y: torch.Tensor) -> float:
            return torch.as_tensor((y * by_outputs).sum() + self.port.added_loss()).item()

        # The loss stands here as its tangent, since one of the user's may round to float32.
        first = outputs()
        by_outputs = torch.tensor(criterion(as_array(first), batch.y)[1])
        start, found = value(first), self.port.gradients((first * by_outputs).sum())
        gradient = {name: found[self.names[name]] for name in names if self.names[name] in found}
        by_gradient = along_directions(names, gradient)

        def measure(step: float) -> Slopes:
            rises = (value(outputs(number, step)) - start for number in range(DIRECTIONS))
            return Slopes(names, tuple(rise / step for rise in rises), by_gradient)

        return settled(measure)

    def constrain(self) -> None:
        if self.port.extra_work() or self.port.code.constrains:
            self._write_weights()
            self.port.apply_constraints()
            self._read_weights()
