"""Makes Keras' training step fit for a CUDA graph, for the option `graph`."""

from collections.abc import Callable

import keras
import torch

from suite.frameworks.torch.graphs import GraphedStep


def capturable(loss: keras.Loss) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """Keras' own reduction copies the batch's shape to the device, which a capture forbids."""

    def mean_loss(y: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        return keras.ops.mean(loss.call(y, outputs))

    return mean_loss


def replay_train_step(model: keras.Model, samples: int, batch_size: int) -> None:
    """From now on, `fit` replays a graph for each batch."""
    model.make_train_function()
    eager = model.train_function
    step = GraphedStep(lambda x, y: eager([(x, y)]), samples, batch_size)
    model.train_function = lambda batches: [step(*batch) for batch in batches][-1]
    vars(model)["graphs"] = step  # As an attribute, Keras would track it.
