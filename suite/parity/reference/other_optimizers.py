"""The reference's updates for an optimizer that is not usual: the user's framework takes them."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from suite.contract import Optimizer, Weights
from suite.frameworks.recipes import class_name, keras_arguments, torch_arguments
from suite.models.code.loading import find_function


@dataclass
class FrameworkRule:
    exempt_from_decay: Container[str]
    #: For each group and tensor: a weight in that framework, and its optimizer.
    states: dict[tuple[int, str], tuple[Any, Any]] = field(default_factory=dict)

    def __call__(self, group: Optimizer, weights: Weights, gradients: Weights, rate: float) -> None:
        for name, gradient in gradients.items():
            values, tensor = weights[name], torch.tensor(np.asarray(gradient, weights[name].dtype))
            if (key := (group.update, name)) not in self.states:
                self.states[key] = self._create(group, values, name not in self.exempt_from_decay)
            weight, optimizer = self.states[key]
            if group.convention == "torch":
                weight.grad, optimizer.param_groups[0]["lr"] = tensor, rate
                optimizer.step()
            else:
                weight.assign(values)
                optimizer.learning_rate = rate
                with torch.no_grad():
                    optimizer.apply([tensor], [weight])
                values[...] = weight.value.detach().numpy()

    def _create(self, group: Optimizer, values: np.ndarray, decays: bool) -> tuple[Any, Any]:
        kind = group.own_class and find_function(group.own_class)
        exempt = {} if decays else {"weight_decay": 0.0}
        if group.convention == "torch":
            kind = kind or getattr(torch.optim, class_name(group, "torch"))
            weight = torch.from_numpy(values)  # It shares their memory.
            return weight, kind([weight], lr=1.0, **torch_arguments(group, False, False) | exempt)
        import keras

        kind = kind or getattr(keras.optimizers, class_name(group, "keras"))
        variable = keras.Variable(values, dtype=values.dtype.name)
        return variable, kind(learning_rate=1.0, **keras_arguments(group) | exempt)
