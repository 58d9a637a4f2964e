"""Keras' Adam as the other backends have it, and the optimizers for the `fused` option."""

from typing import Any

import keras
import tensorflow as tf

from suite.contract import Options
from suite.frameworks.keras.internals import MOMENTUMS, VARIABLE_INDEX, VELOCITIES


class Adam(keras.optimizers.Adam):
    """Makes a sparse gradient dense before the update, which Keras would do later in any case.

    An embedding's gradient comes as one slice for each token. Keras would square each slice before
    it adds up those of one id, and so take another step than on the other backends.
    """

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        super().update_step(tf.convert_to_tensor(gradient), variable, learning_rate)


class FusedAdam(keras.optimizers.Adam):
    #: How often the fused update was traced, which shows that it is in use.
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


def optimizer_classes(options: Options) -> dict[str, type]:
    return {"adam": FusedAdam, "sgd": FusedSGD} if options["fused"] else {"adam": Adam}
