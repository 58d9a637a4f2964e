"""Keras optimizers whose update is torch's fused kernel, for the `fused` option."""

from typing import Any

import keras
import torch
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from suite.contract import Options, Workload
from suite.frameworks.keras.internals import MOMENTUMS, UPDATE_ALL, VARIABLE_INDEX, VELOCITIES

Tensors = list[torch.Tensor]


class _Fused:
    """Replaces the update of all variables by one call of `fused_update`."""

    def __init__(self, learning_rate: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(learning_rate, *args, **kwargs)  # type: ignore[call-arg]
        # These are kept on the host as well: reading Keras' variables would wait for the device.
        self.rate, self.fused_steps = learning_rate, 0
        self.scheduled = callable(learning_rate)
        UPDATE_ALL.set(self, self.update_all)

    def update_all(self, gradients: Any, variables: Any, learning_rate: Any) -> None:
        self.fused_steps += 1
        if self.scheduled:
            self.rate = learning_rate
        weights = [variable.value for variable in variables]
        # The fused kernels walk memory in order, so gradients need their weights' layout.
        gradients = [
            each if each.stride() == weight.stride() else torch.empty_like(weight).copy_(each)
            for each, weight in zip(gradients, weights, strict=True)
        ]
        self.fused_update(weights, gradients, [*map(VARIABLE_INDEX.of(self), variables)])

    def fused_update(self, weights: Tensors, gradients: Tensors, slots: list[int]) -> None:
        raise NotImplementedError


class FusedAdam(_Fused, keras.optimizers.Adam):
    def fused_update(self, weights: Tensors, gradients: Tensors, slots: list[int]) -> None:
        adam(
            weights,
            gradients,
            [MOMENTUMS.of(self)[slot].value for slot in slots],
            [VELOCITIES.of(self)[slot].value for slot in slots],
            [],
            [keras.ops.convert_to_tensor(self.iterations).float() for _ in slots],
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


class FusedSGD(_Fused, keras.optimizers.SGD):
    def fused_update(self, weights: Tensors, gradients: Tensors, slots: list[int]) -> None:
        sgd(
            weights,
            gradients,
            [self.momentums[slot].value if self.momentum else None for slot in slots],
            fused=True,
            weight_decay=0.0,
            momentum=self.momentum,
            lr=self.rate,
            dampening=0.0,
            nesterov=self.nesterov,
            maximize=False,
        )


def optimizer_classes(options: Options, workload: Workload) -> dict[str, type]:
    """The fused optimizers that can take the place of Keras' own under these options."""
    classes: dict[str, type] = {}
    if not options["fused"] or options["compile"] != "off":
        return classes  # The compiler fuses Keras' own update, and cannot trace into these.
    if not options["graph"]:  # Adam's epsilon is computed on the host, so a graph freezes it.
        classes["Adam"] = FusedAdam
    if not workload.optimizer.is_scheduled:  # Keras' momentum holds earlier learning rates.
        classes["SGD"] = FusedSGD
    return classes
