"""A network with every shape resolved, in terms that belong to no framework."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from suite.contract.layers import ACTIVATIONS as ACTIVATIONS
from suite.contract.layers import LAYER_TYPES, Layer, Shape
from suite.contract.layers import Weights as Weights
from suite.contract.layers import describe as describe


@dataclass(frozen=True)
class Optimizer:
    name: str = "adam"
    learning_rate: float = 1e-3
    momentum: float = 0.0
    weight_decay: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8


@dataclass(frozen=True)
class Footprint:
    """What one layer needs of the machine."""

    name: str
    parameters: int
    #: In its output for one sample.
    values: int
    #: It is a BatchNorm to which each sample gives a single value of each channel.
    needs_two_samples: bool = False


@dataclass(frozen=True)
class Randomness:
    """What a training step draws."""

    #: Random numbers for each sample, and for the batch as a whole. None if that varies.
    draws: tuple[int, int] | None = (0, 0)
    #: Whether they move the loss enough that two steps from the same weights must differ.
    shows: bool = False

    def in_batch(self, samples: int) -> int | None:
        return self.draws and self.draws[0] * samples + self.draws[1]


@dataclass(frozen=True)
class Network:
    """A model that a file describes."""

    name: str
    sha256: str
    input_shape: Shape
    layers: tuple[Layer, ...]

    @property
    def outputs(self) -> int:
        return self.layers[-1].width

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in walk(self.layers))

    @property
    def footprints(self) -> tuple[Footprint, ...]:
        return tuple(
            Footprint(
                layer.name,
                layer.parameters,
                math.prod(layer.output_shape),
                layer.kind == "batch_norm" and math.prod(layer.input_shape[:-1]) == 1,
            )
            for layer in walk(self.layers)
        )

    @property
    def flops_per_sample(self) -> int:
        """The multiplies and adds of matrix products, forward and backward."""
        by_layer = (LAYER_TYPES[layer.kind].flops(layer) for layer in walk(self.layers))
        forward = [flops for flops in by_layer if flops]
        # Backward costs twice the forward pass, but nothing needs the gradient of the data.
        return 3 * sum(forward) - sum(forward[:1])

    @property
    def dropout_rates(self) -> list[float]:
        return [layer.rate for layer in walk(self.layers) if layer.rate]

    def randomness(self, api: str) -> Randomness:
        sizes = [
            (math.prod(each.input_shape), each.rate) for each in walk(self.layers) if each.rate
        ]
        unusual = sum(size * min(rate, 1 - rate) for size, rate in sizes)
        return Randomness((sum(size for size, _ in sizes), 0), shows=unusual >= 1)

    def without_randomness(self) -> Network:
        return replace(self, layers=_without_dropout(self.layers))


def walk(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Every layer, those inside residual blocks included."""
    for layer in layers:
        yield layer
        yield from walk(layer.body + layer.shortcut)


def _without_dropout(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    # The layers stay, at rate 0, so that rewrites see the same network as in a timed trial.
    return tuple(
        replace(
            layer,
            rate=0.0,
            body=_without_dropout(layer.body),
            shortcut=_without_dropout(layer.shortcut),
        )
        for layer in layers
    )
