"""The float64 reference for a user's code: the model itself, with our own optimizer."""

from collections.abc import Callable

import numpy as np
import torch

from suite.contract import CodeModel, Task, Weights, Workload
from suite.models.inspect.inspection import open_port
from suite.models.inspect.to_float64 import widened
from suite.models.weights import initial_weights
from suite.parity.reference.layers import Loss
from suite.parity.reference.training import Reference, train_reference
from suite.workers.events import Stage


def train_users_model(
    brief: Workload, api: str, report: Callable[[Stage], None], jitter: float = 0.0
) -> Reference:
    assert isinstance(brief.model, CodeModel)
    model = _InFloat64(brief.model, brief.task, api, brief.seed)
    # A layer that the user put in 16 bits stays there: its rounding is part of the model.
    with model.port.adapted(silent=True), widened(model.port.tensors().values(), (torch.float32,)):
        return train_reference(brief, api, model, report, jitter)


class _InFloat64:
    def __init__(self, described: CodeModel, task: Task, api: str, seed: int) -> None:
        self.port = open_port(api, described.code[api].source)
        self.port.task = task
        self.port.code = described.code[api]
        self.port.materialize(described.input_shape, described.sample_type)
        start = initial_weights(described, seed, api, distinct=True)
        self.weights: Weights = {name: values.astype(np.float64) for name, values in start.items()}
        #: The port's names by the examination's, since Keras numbers its layers by process.
        self.names = dict(zip(start, self.port.tensors() if api == "keras" else start, strict=True))

    def _write(self) -> None:
        self.port.set_weights({own: self.weights[name] for name, own in self.names.items()})

    def _forward(self, x: np.ndarray, training: bool) -> torch.Tensor:
        self._write()
        return self.port.outputs(self.port.forward(self.port.layout(torch.tensor(x)), training))

    def _read_back(self) -> None:
        tensors = self.port.tensors()
        for name, own in self.names.items():
            self.weights[name][...] = tensors[own].detach().double().numpy()

    def logits(self, x: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self._forward(x, training=False).double().numpy()

    def gradients(self, x: np.ndarray, loss: Loss) -> tuple[float, Weights]:
        value, found = self.port.loss_and_gradients(self._forward(x, True), loss)
        self._read_back()
        return value, {name: found[own] for name, own in self.names.items() if own in found}

    def constrain(self) -> None:
        if self.port.additions():
            self._write()
            self.port.constrain()
            self._read_back()
