"""A training step with several updates, on TensorFlow."""

from typing import Any

import keras
import tensorflow as tf

from suite.frameworks.keras.updates import Stages, logs_of


def step_with_updates(model: keras.Model, names: dict[str, str]) -> Any:
    stages, groups = Stages(model, names), model.optimizer

    def train_step(data: Any) -> Any:
        (x, y), losses = data, []
        with tf.GradientTape(persistent=True) as tape:
            for update, loss in enumerate(stages.losses(x)):
                with tape.stop_recording():
                    groups.descend(update, tape.gradient(loss, groups.weights_of(update)))
                losses.append(loss)
        return logs_of(model, x, y, losses)

    return train_step
