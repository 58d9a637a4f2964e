"""Keras' Adam as the other backends have it, and the optimizers for the `fused` option."""

from typing import Any

import keras
import tensorflow as tf


class Adam(keras.optimizers.Adam):
    """An embedding's gradient comes as one slice for each token, and Keras would square each of
    them before it adds up those of one id. It makes the gradient dense in any case."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        super().update_step(tf.convert_to_tensor(gradient), variable, learning_rate)


class FusedAdam(keras.optimizers.Adam):
    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        slot = self._get_variable_index(variable)
        step = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[slot].handle,
            v=self._velocities[slot].handle,
            beta1_power=tf.pow(self.beta_1, step),
            beta2_power=tf.pow(self.beta_2, step),
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


class FusedSGD(keras.optimizers.SGD):
    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        if not self.momentum:
            tf.raw_ops.ResourceApplyGradientDescent(
                var=variable.handle, alpha=learning_rate, delta=gradient
            )
            return
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=variable.handle,
            accum=self.momentums[self._get_variable_index(variable)].handle,
            lr=learning_rate,
            grad=gradient,
            momentum=self.momentum,
        )
