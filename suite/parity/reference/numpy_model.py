"""The float64 reference for a model file, which runs each layer type's NumPy code."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from suite.contract import Network, Weights
from suite.contract.layers import PassState, forward_all

#: From a batch's outputs to their loss and its gradient.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass
class NumpyModel:
    network: Network
    weights: Weights
    unbiased_variance: bool

    def logits(self, x: np.ndarray) -> np.ndarray:
        return forward_all(self.network.layers, x, PassState(self.weights))[0]

    def gradients(self, x: np.ndarray, loss: Loss) -> tuple[float, Weights]:
        state = PassState(self.weights, training=True, unbiased_variance=self.unbiased_variance)
        outputs, backward = forward_all(self.network.layers, x, state)
        value, slope = loss(outputs)
        backward(slope)
        return value, state.gradients

    def updates(self, x: np.ndarray, trained: list[list[str]]) -> Iterator[tuple[float, Weights]]:
        raise TypeError("A model file has one update.")

    def constrain(self) -> None:
        """A model file has no constraints."""
