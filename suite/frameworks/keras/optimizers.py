"""Keras optimizers that train as torch's do, for recipes with which Keras' own would not."""

from typing import Any

import keras
from keras import ops

from suite.frameworks.keras.internals import (
    APPLY_DECAY,
    MOMENTUMS,
    USES_DECAY,
    VARIABLE_INDEX,
    VELOCITIES,
)


class CoupledDecay:
    """In SGD and RMSprop, torch adds the decay to the gradient, where Keras shrinks the weights."""

    convention = "torch"
    weight_decay: float | None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        APPLY_DECAY.set(self, lambda variables: None)

    def decay_of(self, variable: Any) -> float:
        return self.weight_decay if self.weight_decay and USES_DECAY.of(self)(variable) else 0.0

    def with_decay(self, gradient: Any, variable: Any) -> Any:
        gradient = ops.cast(ops.convert_to_tensor(gradient, sparse=False), variable.dtype)
        decay = self.decay_of(variable)
        return gradient + ops.multiply(variable, decay) if decay else gradient


class SGDAsInTorch(CoupledDecay, keras.optimizers.SGD):
    """The momentum holds gradients, where Keras' holds steps with their learning rates."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        gradient = self.with_decay(gradient, variable)
        buffer = self.momentums[VARIABLE_INDEX.of(self)(variable)]
        step = ops.multiply(buffer, self.momentum) + gradient
        self.assign(buffer, step)
        if self.nesterov:
            step = step * self.momentum + gradient
        self.assign_sub(variable, step * ops.cast(learning_rate, variable.dtype))


class RMSpropAsInTorch(CoupledDecay, keras.optimizers.RMSprop):
    """Its momentum is like SGD's. The root of `epsilon` is added outside the root."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        gradient, slot = self.with_decay(gradient, variable), VARIABLE_INDEX.of(self)(variable)
        velocity = VELOCITIES.of(self)[slot]
        square = ops.multiply(velocity, self.rho) + (1 - self.rho) * ops.square(gradient)
        self.assign(velocity, square)
        step = gradient / (ops.sqrt(square) + self.epsilon**0.5)
        if self.momentum:
            buffer = MOMENTUMS.of(self)[slot]
            step = ops.multiply(buffer, self.momentum) + step
            self.assign(buffer, step)
        self.assign_sub(variable, step * ops.cast(learning_rate, variable.dtype))


class AdamAsInTorch(keras.optimizers.Adam):
    """torch adds epsilon after the bias correction. That equals a smaller one before it."""

    convention = "torch"
    epsilon: Any

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        own, count = self.epsilon, ops.cast(self.iterations + 1, variable.dtype)
        self.epsilon = own * ops.sqrt(1 - ops.power(self.beta_2, count))
        try:
            super().update_step(gradient, variable, learning_rate)
        finally:
            self.epsilon = own
