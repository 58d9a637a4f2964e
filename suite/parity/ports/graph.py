"""What one forward pass shows of a model. Arrays are channels-last."""

from dataclasses import dataclass, field

import numpy as np

from suite.contract import Layer


@dataclass
class Node:
    """One weighted layer."""

    layer: Layer
    #: Among the model's weighted layers.
    place: int
    #: The places of the nearest weighted layers that feed it.
    parents: frozenset[int]
    input: np.ndarray
    #: Before any activation that the layer applies itself.
    output: np.ndarray
    trainable: bool
    #: Such as stride and padding, in the framework's own words, for messages.
    settings: str = ""


@dataclass
class Trace:
    #: In the order of execution.
    nodes: list[Node] = field(default_factory=list)
    #: Each dropout's nearest weighted layers, and its rate.
    dropouts: list[tuple[frozenset[int], float]] = field(default_factory=list)
    output: np.ndarray = field(default_factory=lambda: np.empty(0))

    def node(self, place: int) -> Node:
        return next(node for node in self.nodes if node.place == place)
