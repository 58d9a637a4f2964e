"""Keras' optimizers as the other backends have them, and those for the `fused` option."""

from typing import Any

import keras
import tensorflow as tf

from suite.frameworks.keras.internals import MOMENTUMS, VARIABLE_INDEX, VELOCITIES
from suite.frameworks.keras.optimizers import AdamAsInTorch, RMSpropAsInTorch, SGDAsInTorch


class DenseGradients:
    """Makes sparse gradients dense, unless plain SGD only adds them to the weights.

    An embedding's gradient comes as one slice for each token. Keras would square each slice before
    it adds up those of one id, and so take another step than on the other backends.
    """

    global_clipnorm: float | None

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        if self.global_clipnorm or not isinstance(self, keras.optimizers.SGD):
            grads = [each if each is None else tf.convert_to_tensor(each) for each in grads]
        super().apply(grads, trainable_variables)  # type: ignore[misc]


class Adam(DenseGradients, keras.optimizers.Adam):
    pass


class RMSprop(DenseGradients, keras.optimizers.RMSprop):
    pass


class SGD(DenseGradients, keras.optimizers.SGD):
    pass


class TorchAdam(DenseGradients, AdamAsInTorch):
    pass


class TorchRMSprop(DenseGradients, RMSpropAsInTorch):
    pass


class TorchSGD(DenseGradients, SGDAsInTorch):
    pass


class FusedAdam(Adam):
    convention = "keras"
    #: How often the fused update was traced, which shows that it is in use.
    fused_steps = 0

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        self.fused_steps += 1
        slot = VARIABLE_INDEX.of(self)(variable)
        step = tf.cast(self.iterations + 1, tf.float32)
        beta2_power, epsilon = tf.pow(self.beta_2, step), self.epsilon
        if self.convention == "torch":
            epsilon *= tf.sqrt(1 - beta2_power)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=MOMENTUMS.of(self)[slot].handle,
            v=VELOCITIES.of(self)[slot].handle,
            beta1_power=tf.pow(self.beta_1, step),
            beta2_power=beta2_power,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=epsilon,
            grad=gradient,
        )


class FusedTorchAdam(FusedAdam):
    convention = "torch"


class FusedSGD(SGD):
    fused_steps = 0

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        self.fused_steps += 1
        if not self.momentum:
            tf.raw_ops.ResourceApplyGradientDescent(
                var=variable.handle, alpha=learning_rate, delta=gradient
            )
            return
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=variable.handle,
            accum=self.momentums[VARIABLE_INDEX.of(self)(variable)].handle,
            lr=learning_rate,
            grad=gradient,
            momentum=self.momentum,
            use_nesterov=self.nesterov,
        )


class FusedTorchSGD(TorchSGD):
    fused_steps = 0

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        self.fused_steps += 1
        tf.raw_ops.ResourceApplyMomentum(
            var=variable.handle,
            accum=self.momentums[VARIABLE_INDEX.of(self)(variable)].handle,
            lr=learning_rate,
            grad=self.with_decay(gradient, variable),
            momentum=self.momentum,
            use_nesterov=self.nesterov,
        )
