"""Flips and crops. They are drawn with the epoch's order, so every contender gets the same."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

#: Results list them in this order.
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
        """The pixels that are added on each side, before an image is cropped to its own size."""
        return CROP_PADDING if self.crop else 0

    def moves(self, seed: int, epoch: int, samples: int) -> np.ndarray:
        """Draws a move for each sample of an epoch: the crop's top, its left, and 1 for a flip."""
        offsets = 2 * self.padding + 1
        limits = (offsets, offsets, 2 if self.flip else 1)
        return np.random.default_rng([seed, 5, epoch]).integers(0, limits, (samples, 3))

    def moved(self, image: np.ndarray, move: Iterable[int], fill: Any = 0) -> np.ndarray:
        """Crops and flips one image or mask, whose first two axes are its height and width."""
        top, left, flip = move
        (height, width, *channels), pad = image.shape, self.padding
        padded = np.full((height + 2 * pad, width + 2 * pad, *channels), fill, image.dtype)
        padded[pad : pad + height, pad : pad + width] = image
        return padded[top : top + height, left : left + width][:, :: -1 if flip else 1].copy()
