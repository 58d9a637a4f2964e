"""Keras optimizers that train as torch's do, for recipes with which Keras' own would not."""

from typing import Any

import keras
from keras import ops

from suite.frameworks.keras.internals import (
    APPLY_DECAY,
    MOMENTUMS,
    UPDATE_ALL,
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


class NadamAsInTorch(keras.optimizers.Nadam):
    """Keras raises the momentum as torch would with a `momentum_decay` of 1."""

    def __init__(self, momentum_decay: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.momentum_decay = momentum_decay
        self.product = self.add_variable((), "ones", "float32", name="product")
        update_all = UPDATE_ALL.of(self)

        def advancing(*given: Any) -> None:
            self.product.assign(self.product * self.momentum_at(1))
            update_all(*given)

        UPDATE_ALL.set(self, advancing)

    def momentum_at(self, ahead: int) -> Any:
        count = ops.cast(self.iterations + ahead, "float32")
        return self.beta_1 * (1 - 0.5 * ops.power(0.96, count * self.momentum_decay))

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        slot, count = VARIABLE_INDEX.of(self)(variable), ops.cast(self.iterations + 1, "float32")
        mean, square = MOMENTUMS.of(self)[slot], VELOCITIES.of(self)[slot]
        self.assign_add(mean, (gradient - mean) * (1 - self.beta_1))
        self.assign_add(square, (ops.square(gradient) - square) * (1 - self.beta_2))
        now, later = self.momentum_at(1), self.momentum_at(2)
        step = gradient * ((1 - now) / (1 - self.product))
        step += mean * (later / (1 - self.product * later))
        root = ops.sqrt(square / (1 - ops.power(self.beta_2, count))) + self.epsilon
        self.assign_sub(variable, step * ops.cast(learning_rate, "float32") / root)


def decay_as_torch(optimizer: Any) -> None:
    """Makes any optimizer add the weight decay to the gradient, where it would shrink weights."""
    update_all, uses_decay = UPDATE_ALL.of(optimizer), USES_DECAY.of(optimizer)

    def coupling(gradients: Any, variables: Any, rate: Any) -> None:
        decay = optimizer.weight_decay
        decayed = [
            ops.add(gradient, variable * decay) if uses_decay(variable) else gradient
            for gradient, variable in zip(gradients, variables, strict=True)
        ]
        update_all(decayed, variables, rate)

    UPDATE_ALL.set(optimizer, coupling)
    APPLY_DECAY.set(optimizer, lambda variables: None)
    optimizer.convention = "torch"


def take_dense_gradients(optimizer: Any) -> None:
    """On TensorFlow, an embedding's gradient comes in slices, which give another update."""
    apply = optimizer.apply

    def dense(gradients: Any, variables: Any = None) -> None:
        whole = [g if g is None else ops.convert_to_tensor(g, sparse=False) for g in gradients]
        apply(whole, variables)

    if keras.backend.backend() == "tensorflow":
        optimizer.apply = dense
