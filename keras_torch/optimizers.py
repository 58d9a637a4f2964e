"""Keras optimizers with torch's fused kernels, for the option `fused`, or with its definitions."""

from functools import partial
from typing import Any

import keras
import torch
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from suite.frameworks.keras.internals import (
    ADD_TO_ACCUMULATORS,
    MOMENTUMS,
    RESET_ACCUMULATORS,
    UPDATE_ALL,
    VARIABLE_INDEX,
    VELOCITIES,
)
from suite.frameworks.keras.optimizers import CoupledDecay
from suite.frameworks.torch.updates import TensorList, Updates


class _AllAtOnce:
    """Replaces the update of all variables by one call of `update`."""

    convention = "keras"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        UPDATE_ALL.set(self, self.update_all)
        self.updates = Updates(self.convention)
        # Only Keras' own classes accumulate all gradients at once, and their subclasses do not.
        own = type(keras.optimizers.SGD())
        for method in (ADD_TO_ACCUMULATORS, RESET_ACCUMULATORS):
            method.set(self, partial(method.of(own), self))

    @torch.no_grad()
    def update_all(self, gradients: Any, variables: Any, learning_rate: Any) -> None:
        self.update([*gradients], variables, keras.ops.convert_to_tensor(learning_rate))

    def update(self, gradients: TensorList, variables: Any, rate: Any) -> None:
        raise NotImplementedError

    def slots(self, stored: Any, variables: Any) -> TensorList:
        """The tensors that belong to these variables, if the optimizer stores any of that kind."""
        index = VARIABLE_INDEX.of(self)
        return [stored[index(variable)].value for variable in variables] if stored else []


def _values(variables: Any) -> TensorList:
    return [variable.value for variable in variables]


class _CoupledAllAtOnce(CoupledDecay, _AllAtOnce):
    def add_decay(self, gradients: TensorList, variables: Any) -> TensorList:
        places = [place for place, variable in enumerate(variables) if self.decay_of(variable)]
        if not places:
            return gradients
        plain, weights = [gradients[p] for p in places], [variables[p].value for p in places]
        sums = self.updates.each.add(plain, weights, alpha=self.weight_decay)
        decayed = dict(zip(places, sums, strict=True))
        return [decayed.get(place, gradient) for place, gradient in enumerate(gradients)]


class TorchSGD(_CoupledAllAtOnce, keras.optimizers.SGD):
    def update(self, gradients: TensorList, variables: Any, rate: Any) -> None:
        gradients = self.add_decay(gradients, variables)
        buffers = self.slots(self.momentums, variables)
        self.updates.descend(
            _values(variables), gradients, buffers, rate, self.momentum, self.nesterov
        )


class TorchRMSprop(_CoupledAllAtOnce, keras.optimizers.RMSprop):
    def update(self, gradients: TensorList, variables: Any, rate: Any) -> None:
        gradients = self.add_decay(gradients, variables)
        buffers = self.slots(MOMENTUMS.of(self), variables)
        squares = self.slots(VELOCITIES.of(self), variables)
        roots = self.updates.rms_roots(gradients, squares, self.rho, self.epsilon**0.5)
        self.updates.descend(
            _values(variables), gradients, buffers, rate, self.momentum, roots=roots
        )


class TorchAdam(_AllAtOnce, keras.optimizers.Adam):
    convention = "torch"

    def update(self, gradients: TensorList, variables: Any, rate: Any) -> None:
        means = self.slots(MOMENTUMS.of(self), variables)
        squares = self.slots(VELOCITIES.of(self), variables)
        count, betas = keras.ops.cast(self.iterations + 1, "float32"), (self.beta_1, self.beta_2)
        self.updates.adam(
            _values(variables), gradients, (means, squares), rate, count, betas, self.epsilon
        )


class _Fused(_AllAtOnce):
    def __init__(self, learning_rate: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(learning_rate, *args, **kwargs)
        # These are kept on the host as well: reading Keras' variables would wait for the device.
        self.rate, self.fused_steps = learning_rate, 0
        self.scheduled = callable(learning_rate)

    @torch.no_grad()
    def update_all(self, gradients: Any, variables: Any, learning_rate: Any) -> None:
        self.fused_steps += 1
        # The fused kernels walk memory in order, so gradients need their weights' layout.
        gradients = [
            each if each.stride() == weight.stride() else torch.empty_like(weight).copy_(each)
            for each, weight in zip(gradients, _values(variables), strict=True)
        ]
        self.update(gradients, variables, learning_rate if self.scheduled else self.rate)


class FusedAdam(_Fused, keras.optimizers.Adam):
    #: torch's kernel takes a count of steps for each weight, and advances them all at once.
    counts: tuple[torch.Tensor, ...] = ()

    def update(self, gradients: TensorList, variables: Any, rate: Any) -> None:
        if len(self.counts) != len(variables):
            count = keras.ops.cast(self.iterations, "float32")
            self.counts = tuple(count.clone() for _ in variables)
        # Keras adds epsilon before the bias correction, torch after it.
        correction = (1 - self.beta_2**self.fused_steps) ** 0.5
        adam(
            _values(variables),
            gradients,
            self.slots(MOMENTUMS.of(self), variables),
            self.slots(VELOCITIES.of(self), variables),
            [],
            [*self.counts],
            fused=True,
            amsgrad=False,
            beta1=self.beta_1,
            beta2=self.beta_2,
            lr=rate,
            weight_decay=0.0,
            eps=self.epsilon / correction if self.convention == "keras" else self.epsilon,
            maximize=False,
        )


class FusedTorchAdam(FusedAdam):
    convention = "torch"


class FusedSGD(_Fused, keras.optimizers.SGD):
    def update(self, gradients: TensorList, variables: Any, rate: Any) -> None:
        if self.scheduled and self.momentum:  # Keras' momentum holds earlier learning rates.
            tensors = _values(variables), gradients, self.slots(self.momentums, variables)
            self.updates.fused_keras_sgd(*tensors, rate, self.momentum, self.nesterov)
        else:
            self.torch_update(gradients, variables, rate, 0.0)

    def torch_update(self, gradients: TensorList, variables: Any, rate: Any, decay: float) -> None:
        sgd(
            _values(variables),
            gradients,
            [*self.slots(self.momentums, variables)],
            fused=True,
            weight_decay=decay,
            momentum=self.momentum,
            lr=rate,
            dampening=0.0,
            nesterov=self.nesterov,
            maximize=False,
        )


class FusedTorchSGD(CoupledDecay, FusedSGD):
    def update(self, gradients: TensorList, variables: Any, rate: Any) -> None:
        decays = [*map(self.decay_of, variables)]
        for decay in set(decays):
            group = [place for place, own in enumerate(decays) if own == decay]
            self.torch_update(
                [gradients[p] for p in group], [variables[p] for p in group], rate, decay
            )
