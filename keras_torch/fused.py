"""Keras optimizers whose update is torch's fused kernel, for the `fused` option."""

from typing import Any

import keras
import torch
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from suite.frameworks.keras.internals import MOMENTUMS, UPDATE_ALL, VARIABLE_INDEX, VELOCITIES


def _like(tensors: list[torch.Tensor], weights: list[torch.Tensor]) -> list[torch.Tensor]:
    """The fused kernels walk memory in order, so gradients need their weights' layout."""
    return [
        tensor if tensor.stride() == weight.stride() else torch.empty_like(weight).copy_(tensor)
        for tensor, weight in zip(tensors, weights, strict=True)
    ]


class FusedAdam(keras.optimizers.Adam):
    def __init__(self, learning_rate: float, *args: Any, **kwargs: Any) -> None:
        super().__init__(learning_rate, *args, **kwargs)
        # Kept on the host as well: reading Keras' variables would wait for the device.
        self.rate, self.fused_steps = learning_rate, 0
        UPDATE_ALL.set(self, self.update_all)

    def update_all(self, grads: Any, variables: Any, learning_rate: Any) -> None:
        self.fused_steps += 1
        weights = [variable.value for variable in variables]
        slots = [VARIABLE_INDEX.of(self)(variable) for variable in variables]
        adam(
            weights,
            _like(grads, weights),
            [MOMENTUMS.of(self)[slot].value for slot in slots],
            [VELOCITIES.of(self)[slot].value for slot in slots],
            [],
            [self.iterations.value.float() for _ in slots],
            fused=True,
            amsgrad=False,
            beta1=self.beta_1,
            beta2=self.beta_2,
            lr=self.rate,
            weight_decay=0.0,
            # Keras adds epsilon before the bias correction, torch after it.
            eps=self.epsilon / (1 - self.beta_2**self.fused_steps) ** 0.5,
            maximize=False,
        )


class FusedSGD(keras.optimizers.SGD):
    def __init__(self, learning_rate: float, *args: Any, **kwargs: Any) -> None:
        super().__init__(learning_rate, *args, **kwargs)
        self.rate, self.fused_steps = learning_rate, 0
        UPDATE_ALL.set(self, self.update_all)

    def update_all(self, grads: Any, variables: Any, learning_rate: Any) -> None:
        self.fused_steps += 1
        weights = [variable.value for variable in variables]
        slots = [VARIABLE_INDEX.of(self)(variable) for variable in variables]
        sgd(
            weights,
            _like(grads, weights),
            [self.momentums[slot].value if self.momentum else None for slot in slots],
            fused=True,
            weight_decay=0.0,
            momentum=self.momentum,
            lr=self.rate,
            dampening=0.0,
            nesterov=False,
            maximize=False,
        )
