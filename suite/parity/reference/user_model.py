"""The float64 reference for a user's code: the model itself, trained with our own optimizer."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from suite.contract import Batch, CodeModel, Weights, Workload
from suite.models.inspect.inspection import load_port
from suite.models.inspect.to_float64 import in_float64
from suite.models.inspect.tracing import as_numpy
from suite.models.translate.losses import differentiated
from suite.models.weights import draw_tensors
from suite.parity.reference.numpy_model import Loss
from suite.parity.reference.training import Reference, train_reference
from suite.workers.events import Stage


def train_users_model(
    brief: Workload,
    api: str,
    report: Callable[[Stage], None],
    jitter: float = 0.0,
    float64: bool = True,
) -> Reference:
    """Without `float64`, it stays in the model's own types, and needs what its training needs."""
    own_loss = differentiated(brief, brief.loss.given_api) if brief.loss else None
    if not isinstance(brief.model, CodeModel):
        return train_reference(brief, api, None, report, jitter, own_loss)
    model = _ReferenceModel(brief, api, float64)
    # A layer that the user put in 16 bits stays there: its rounding is part of the model.
    wider = (
        in_float64(model.port.tensors().values(), (torch.float32,)) if float64 else nullcontext()
    )
    with model.port.adapted(deterministic=True), wider:
        model.share_weights()
        return train_reference(brief, api, model, report, jitter, own_loss)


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
        drawn = draw_tensors(described, model.origins, brief.seed, distinct=True)
        self.port.set_weights((self.names[name], values) for name, values in drawn)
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
        batch = Batch.of(x, {})
        if not self.float64:
            batch = batch.map(lambda a: a.astype(np.float32) if a.dtype.kind == "f" else a)
        inputs = self.port.to_tensors(batch).x
        return self.port.outputs(self.port.forward(inputs, training))

    def logits(self, x: Any) -> np.ndarray:
        with torch.no_grad():
            return self._forward(x, training=False).double().numpy()

    def gradients(self, x: Any, loss: Loss) -> tuple[float, Weights]:
        value, grads = self.port.loss_and_gradients(self._forward(x, training=True), loss)
        self._read_weights()
        return value, {name: grads[own] for name, own in self.names.items() if own in grads}

    def constrain(self) -> None:
        if self.port.extra_work():
            self._write_weights()
            self.port.apply_constraints()
            self._read_weights()
