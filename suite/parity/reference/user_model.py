"""The float64 reference for a user's code: the model itself, trained with our own optimizer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from suite.contract import Batch, CodeModel, Weights, Workload
from suite.models.inspect.inspection import load_port
from suite.models.inspect.to_float64 import in_float64
from suite.models.weights import initial_weights
from suite.parity.reference.numpy_model import Loss
from suite.parity.reference.training import Reference, train_reference
from suite.workers.events import Stage


def train_users_model(
    brief: Workload, api: str, report: Callable[[Stage], None], jitter: float = 0.0
) -> Reference:
    model = _ReferenceModel(brief, api)
    tensors = model.port.tensors().values()
    # A layer that the user put in 16 bits stays there: its rounding is part of the model.
    with model.port.adapted(deterministic=True), in_float64(tensors, (torch.float32,)):
        return train_reference(brief, api, model, report, jitter)


class _ReferenceModel:
    """The user's model as `train_reference` needs it, with its weights in NumPy arrays."""

    def __init__(self, brief: Workload, api: str) -> None:
        model = brief.model
        assert isinstance(model, CodeModel)
        self.port = load_port(api, model.code[api].source, brief.data.input_names)
        self.port.task = brief.task
        self.port.code = model.code[api]
        self.port.materialize(brief.data.split("train"))
        start = initial_weights(model, brief.seed, api, distinct=True)
        self.weights: Weights = {name: values.astype(np.float64) for name, values in start.items()}
        #: Each weight's name in this process. Keras numbers its layers anew in every process.
        self.names = dict(zip(start, self.port.tensors() if api == "keras" else start, strict=True))

    def _write_weights(self) -> None:
        self.port.set_weights({own: self.weights[name] for name, own in self.names.items()})

    def _read_weights(self) -> None:
        tensors = self.port.tensors()
        for name, own in self.names.items():
            self.weights[name][...] = tensors[own].detach().double().numpy()

    def _forward(self, x: Any, training: bool) -> torch.Tensor:
        self._write_weights()
        inputs = self.port.to_tensors(Batch.of(x, {})).x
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
