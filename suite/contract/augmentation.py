"""Flips and crops. They are drawn with the epoch's order, so every contender gets the same."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

#: Each in the order in which results name them.
AUGMENTATIONS = ("flip", "crop")
CROP_PADDING = 4


@dataclass(frozen=True)
class Augmentation:
    flip: bool = False
    crop: bool = False

    def __bool__(self) -> bool:
        return self.flip or self.crop

    @property
    def names(self) -> list[str]:
        return [name for name in AUGMENTATIONS if getattr(self, name)]

    @property
    def padding(self) -> int:
        """On each side of an image, before it is cropped to its own size again."""
        return CROP_PADDING * self.crop

    def moves(self, seed: int, epoch: int, samples: int) -> np.ndarray:
        """For each position in the epoch: the crop's top and left, and 1 if a flip follows."""
        offsets = 2 * self.padding + 1
        limits = (offsets, offsets, 1 + self.flip)
        return np.random.default_rng([seed, 5, epoch]).integers(0, limits, (samples, 3))

    def moved(self, image: np.ndarray, move: np.ndarray, fill: np.ndarray | int = 0) -> np.ndarray:
        """One image or mask, whose first two axes are its height and width."""
        (top, left, flip), (height, width, *channels), rim = move, image.shape, self.padding
        padded = np.full((height + 2 * rim, width + 2 * rim, *channels), fill, image.dtype)
        padded[rim : rim + height, rim : rim + width] = image
        return padded[top : top + height, left : left + width][:, :: -1 if flip else 1].copy()
