"""A batch of samples, as named arrays. Usually those are one input, `x`, and one target, `y`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

Array = TypeVar("Array", bound=Any)
Other = TypeVar("Other", bound=Any)


@dataclass(frozen=True)
class Batch(Generic[Array]):
    """The arrays may be NumPy's or any framework's. Each has one row for each sample."""

    inputs: dict[str, Array]
    targets: dict[str, Array]

    @staticmethod
    def named(
        inputs: Collection[str], targets: Collection[str], arrays: Iterable[Other]
    ) -> Batch[Other]:
        """The batch with these names, whose arrays come in that order."""
        by_name = dict(zip([*inputs, *targets], arrays, strict=True))
        return Batch({n: by_name[n] for n in inputs}, {n: by_name[n] for n in targets})

    @staticmethod
    def of(x: Any, y: Any) -> Batch[Any]:
        """The batch whose `x` and `y` these are."""
        return Batch(x if isinstance(x, dict) else {"x": x}, y if isinstance(y, dict) else {"y": y})

    @property
    def x(self) -> Any:
        """What a model is called with: the only input, or a dictionary if there are several."""
        return self.inputs if len(self.inputs) > 1 else self.inputs["x"]

    @property
    def y(self) -> Any:
        """What a loss is called with: the only target, or else a dictionary, which may be empty."""
        return self.targets.get("y", self.targets)

    @property
    def arrays(self) -> dict[str, Array]:
        return self.inputs | self.targets

    @property
    def size(self) -> int:
        return len(self.inputs["x"])

    @property
    def pair(self) -> tuple[Any, Any]:
        """`x` and `y`, as a training step receives them."""
        return self.x, self.y

    def updated(self, arrays: Mapping[str, Array]) -> Batch[Array]:
        """A copy in which these arrays replace those of the same name."""
        return Batch.named(self.inputs, self.targets, (self.arrays | dict(arrays)).values())

    def map(self, function: Callable[[Array], Other]) -> Batch[Other]:
        return Batch.named(self.inputs, self.targets, map(function, self.arrays.values()))

    def take(self, rows: Any) -> Batch[Array]:
        return self.map(lambda array: array[rows])


def digest_weights(shape: tuple[int, ...]) -> np.ndarray:
    """Weights for a sample's digest, which is the sum of its values times these.

    Every position has its own weight, so a value that has moved changes the digest. A single
    label has the weight 1, and is its own digest.
    """
    if not shape:
        return np.ones((), np.float32)
    return np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(np.float32)


def assembled(structure: Any, arrays: Mapping[str, Any]) -> Any:
    """Puts the arrays in the place of their names, within lists and dictionaries."""
    if isinstance(structure, dict):
        return {key: assembled(part, arrays) for key, part in structure.items()}
    if isinstance(structure, list | tuple):
        return type(structure)(assembled(part, arrays) for part in structure)
    return arrays[structure] if structure else None
