"""Keras' Adam as the other backends have it, and the optimizers for the `fused` option."""

from typing import Any

import keras
import tensorflow as tf

from suite.frameworks.keras.internals import MOMENTUMS, VARIABLE_INDEX, VELOCITIES


class Adam(keras.optimizers.Adam):
    """An embedding's gradient comes as one slice for each token, and Keras would square each of
    them before it adds up those of one id. It makes the gradient dense in any case."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        super().update_step(tf.convert_to_tensor(gradient), variable, learning_rate)


class FusedAdam(keras.optimizers.Adam):
    #: Those that were traced.
    fused_steps = 0

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        self.fused_steps += 1
        slot = VARIABLE_INDEX.of(self)(variable)
        step = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=MOMENTUMS.of(self)[slot].handle,
            v=VELOCITIES.of(self)[slot].handle,
            beta1_power=tf.pow(self.beta_1, step),
            beta2_power=tf.pow(self.beta_2, step),
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


class FusedSGD(keras.optimizers.SGD):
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
        )
