"""A network with every shape resolved, in terms that belong to no framework."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from suite.contract.layers import Layer, Shape


@dataclass(frozen=True)
class Footprint:
    """The size of one layer, from which a run's memory and time are estimated."""

    name: str
    parameters: int
    #: The number of values in its output for one sample.
    values: int
    #: Whether it is a BatchNorm to which each sample gives a single value of each channel.
    needs_two_samples: bool = False


@dataclass(frozen=True)
class Randomness:
    """The random numbers that a training step draws."""

    #: How many for each sample, and how many for the batch as a whole. None if that varies.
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

    # As a `CodeModel` would answer that has no code of the user's.
    code: ClassVar[Mapping[str, Any]] = {}
    notices: ClassVar[tuple[str, ...]] = ()
    generated = unpaired = untranslated = fingerprint = script = None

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
    def forward_flops(self) -> int:
        """The multiplies and adds of matrix products, for one sample."""
        return sum(layer.flops for layer in walk(self.layers))

    @property
    def flops_per_sample(self) -> int:
        """Backward costs twice the forward pass, but nothing needs the gradient of the data."""
        return 3 * self.forward_flops - next(filter(None, (x.flops for x in walk(self.layers))), 0)

    @property
    def dropout_rates(self) -> list[float]:
        return [layer.rate for layer in walk(self.layers) if layer.rate]

    def randomness(self, api: str) -> Randomness:
        masks = [(math.prod(d.input_shape), d.rate) for d in walk(self.layers) if d.rate]
        # Masks differ only if some value is expected to get the rarer of dropped and kept.
        rare_outcomes = sum(size * min(rate, 1 - rate) for size, rate in masks)
        return Randomness((sum(size for size, _ in masks), 0), shows=rare_outcomes >= 1)

    def without_randomness(self) -> Network:
        return replace(self, layers=_without_dropout(self.layers))


def walk(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Yields every layer, those inside residual blocks included."""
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
