"""A training step with several updates, on torch."""

from typing import Any

import keras
import torch

from suite.frameworks.keras.updates import Stages, logs_of


def step_with_updates(model: keras.Model, names: dict[str, str]) -> Any:
    stages, groups = Stages(model, names), model.optimizer

    def train_step(data: Any) -> Any:
        (x, y), losses = data, []
        for update, loss in enumerate(stages.losses(x)):
            weights = [weight.value for weight in groups.weights_of(update)]
            gradients = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
            with torch.no_grad():
                groups.descend(update, gradients)
            losses.append(loss.detach())
        return logs_of(model, x, y, losses)

    return train_step
