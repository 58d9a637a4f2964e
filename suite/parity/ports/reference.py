"""The float64 reference for a user's code: their torch model, or else their Keras model."""

from typing import Any

import numpy as np
import torch

from suite.backends.torch import user_model as torch_models
from suite.backends.torch import weights as torch_weights
from suite.contract import Layer, Weights, Workload
from suite.contract.network import RUNNING_STATISTICS
from suite.parity.reference.training import float64_weights


class UserModel:
    def __init__(self, brief: Workload, api: str) -> None:
        self.weights = float64_weights(brief)
        self.is_torch = "torch" in brief.model.code
        self.layers: list[tuple[Layer, Any]]
        if self.is_torch:
            self.model, self.layers = torch_models.bound_model(brief.model)
            self.dtype = _widest_type(self.model, brief)
            self.carrier: Any = torch_weights
            for layer, module in self.layers if api == "keras" else ():
                if layer.kind == "batch_norm":
                    module.register_forward_hook(_bias_the_variance)
        else:
            import keras

            from suite.backends.keras import user_model as keras_models
            from suite.backends.keras import weights as keras_weights

            keras.config.set_x64_mode("explicit_x64")
            keras.config.set_floatx("float64")
            keras.config.set_dtype_policy("float64")
            self.model, self.layers = keras_models.bound_model(brief.model)
            self.carrier = keras_weights

    def _forward(self, x: np.ndarray, training: bool) -> torch.Tensor:
        self.carrier.set_weights(self.layers, self.weights)
        if self.is_torch:
            return self.model.train(training)(
                torch_models.channels_first(torch.tensor(x, dtype=self.dtype))
            )
        return self.model(torch.tensor(x), training=training)

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self._forward(x, training=False).detach().numpy()

    def gradients(self, x: np.ndarray, y: np.ndarray) -> Weights:
        self.model.zero_grad()
        torch.nn.functional.cross_entropy(self._forward(x, True), torch.tensor(y)).backward()
        for name, values in self.carrier.get_weights(self.layers).items():
            if name.endswith(RUNNING_STATISTICS):
                self.weights[name] = values
        if self.is_torch:
            return torch_weights.get_weights(self.layers, gradients=True)
        return {
            name: variable.value.grad.numpy().reshape(shape)
            for name, shape, variable in self.carrier.variables(self.layers)
            if variable.trainable and variable.value.grad is not None
        }


def _widest_type(model: torch.nn.Module, brief: Workload) -> torch.dtype:
    """Converts the model. One whose code calls `x.float()` cannot run in float64."""
    x = torch.zeros(2, *brief.data.shape, dtype=torch.float64)
    try:
        model.double().eval()(torch_models.channels_first(x))
    except RuntimeError:
        model.float()
        return torch.float32
    return torch.float64


def _bias_the_variance(module: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
    """torch has added the batch's unbiased variance to its running one; Keras adds the biased."""
    if module.training:
        values = inputs[0].detach().transpose(0, 1).flatten(1)
        # Through `data`, or autograd would refuse a saved tensor that has changed.
        module.running_var.data -= module.momentum * (values.var(1) - values.var(1, correction=0))
