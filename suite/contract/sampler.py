"""The order in which each epoch gives the samples, and how it augments them."""

from dataclasses import dataclass, field

import numpy as np

from suite.contract.augmentation import Augmentation


def epoch_order(seed: int, epoch: int, samples: int) -> np.ndarray:
    """Shuffles the rows for one epoch. Every contender gets this order, and none shuffles."""
    return np.random.default_rng([seed, 0, epoch]).permutation(samples)


@dataclass(frozen=True)
class Sampler:
    samples: int
    batch_size: int
    seed: int = 0
    augmentation: Augmentation = field(default_factory=Augmentation)
    #: The arrays that augmentation moves, each with the value that fills a crop's border.
    fills: dict[str, np.ndarray] = field(default_factory=dict)
    #: With replicas, the places in an epoch that this process trains on.
    positions: np.ndarray | None = None

    @property
    def rows(self) -> int:
        return self.samples if self.positions is None else len(self.positions)

    @property
    def steps(self) -> int:
        return -(-self.rows // self.batch_size)

    def order(self, epoch: int) -> np.ndarray:
        """The rows, to be cut into batches."""
        return self._own(epoch_order(self.seed, epoch, self.samples))

    def moves(self, epoch: int) -> np.ndarray:
        """The crop and flip of each row in `order`: the crop's top, its left, and 1 for a flip."""
        return self._own(self.augmentation.moves(self.seed, epoch, self.samples))

    def _own(self, epoch: np.ndarray) -> np.ndarray:
        return epoch if self.positions is None else epoch[self.positions]
