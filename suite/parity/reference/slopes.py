"""Holds a gradient against finite differences, along a few random directions of the weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from suite.contract import Optimizer, Workload
from suite.contract.augmentation import Augmentation
from suite.contract.replicas import Replicas

DIRECTIONS = 3
SLOPE_TOLERANCE = 0.01
#: In float64, these lie far above the rounding. In a very deep network, the first crosses kinks.
_STEPS = (1e-8, 1e-10, 1e-12)


@dataclass(frozen=True)
class Slopes:
    """How fast the loss changes along each direction."""

    #: The tensors that the directions move.
    names: tuple[str, ...]
    by_differences: tuple[float, ...]
    by_gradient: tuple[float, ...]

    @property
    def error(self) -> float:
        return relative_error(self.by_gradient, self.by_differences)

    @property
    def disagree(self) -> bool:
        return not self.error <= SLOPE_TOLERANCE

    def __str__(self) -> str:
        pairs = zip(self.by_gradient, self.by_differences, strict=True)
        own, true = max(pairs, key=lambda pair: abs(pair[0] - pair[1]))
        return f"{own:.3g} along a direction in which finite differences give {true:.3g}"


def relative_error(slopes: Sequence[float], expected: Sequence[float]) -> float:
    return float(np.linalg.norm(np.subtract(slopes, expected)) / (np.linalg.norm(expected) or 1))


def settled(measure: Callable[[float], Slopes]) -> Slopes | None:
    """Takes smaller steps until the differences confirm the gradient, or else each other."""
    earlier = None
    for found in map(measure, _STEPS):
        now = found.by_differences
        if not found.disagree or (earlier and relative_error(now, earlier) <= SLOPE_TOLERANCE / 3):
            return found
        earlier = now
    return None


def direction(number: int, position: int, shape: tuple[int, ...]) -> np.ndarray:
    """Returns a direction's part for the tensor at this position of `Slopes.names`."""
    return np.random.default_rng([number, position]).uniform(-1, 1, shape)


def along_directions(names: Sequence[str], gradient: Mapping[str, np.ndarray]) -> tuple[float, ...]:
    parts = [(position, gradient[name]) for position, name in enumerate(names) if name in gradient]
    return tuple(
        sum(float(np.vdot(g, direction(number, position, g.shape))) for position, g in parts)
        for number in range(DIRECTIONS)
    )


def one_plain_step(brief: Workload) -> Workload:
    """Returns a workload of one batch, whose update is the gradient with its sign reversed."""
    return replace(
        brief,
        data=brief.data.subsampled(min(brief.batch_size, brief.data.samples)),
        optimizer=Optimizer("sgd", learning_rate=1.0),
        precision="float32",
        augmentation=Augmentation(),
        replicas=Replicas(),
    )
