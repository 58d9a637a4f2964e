"""`--data synthetic:SHAPE:CLASSES`: seeded noise, for timing a model without any files."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from suite.contract.layers import Shape, describe
from suite.data.raw import Flags, Raw, Rows, Split, refuse_oversized
from suite.errors import BadInput

DEFAULT_SAMPLES = 1024
_MAX_CLASSES, _MAX_SAMPLES = 10**6, 10**8


@dataclass(frozen=True)
class Synthetic:
    shape: Shape
    classes: int

    @property
    def name(self) -> str:
        return f"synthetic:{describe(self.shape)}:{self.classes}"

    def read(self, flags: Flags, scratch: Path) -> Raw:
        if flags.image_size or flags.channels or flags.label:
            raise BadInput(
                f"{self.name} says its own shape. Leave out --image-size, --channels and --label."
            )
        if (samples := flags.samples or DEFAULT_SAMPLES) > _MAX_SAMPLES:
            raise BadInput(f"Synthetic data has at most {_MAX_SAMPLES:,} samples. Lower --samples.")

        def sample(row: int) -> np.ndarray:
            random = np.random.default_rng([flags.seed, 3, row])
            if len(self.shape) == 1 and flags.inputs != "tokens":
                return random.standard_normal(self.shape)
            return random.integers(0, 256, self.shape, np.uint8)

        if self.classes == 1 and flags.task != "regression":
            raise BadInput(f"{self.name} has one class. Give two or more, or --task regression.")
        # Every class must exist, even if --samples then leaves some out.
        count = max(samples, self.classes) if flags.task in (None, "classification") else samples
        x = _drawn(count, sample)
        notice = (
            "The data is synthetic: seeded noise with random labels. Only its times mean anything."
        )
        return Raw(
            Split(self.name, x, self._targets(count, flags)),
            notices=[notice],
            class_names=list(map(str, range(self.classes))),
            fitted=len(self.shape) == 3,
            task="classification",
            inputs="images" if len(self.shape) == 3 else "table",
        )

    def _targets(self, count: int, flags: Flags) -> np.ndarray | Rows:
        def target(row: int) -> np.ndarray:
            random = np.random.default_rng([flags.seed, 4, row])
            if flags.task == "regression":
                return random.standard_normal(self.classes)
            if flags.task == "multilabel":
                return random.integers(0, 2, self.classes)
            places = self.shape[: 2 if flags.inputs in (None, "images") else 1]
            return random.integers(0, self.classes, places)

        if flags.task in ("regression", "multilabel", "segmentation"):
            return _drawn(count, target)
        return np.random.default_rng([flags.seed, 4]).permutation(count) % self.classes


def _drawn(count: int, draw: Callable[[int], np.ndarray]) -> Rows:
    first = draw(0)
    return Rows((count, *first.shape), first.dtype, lambda rows: np.stack([*map(draw, rows)]))


def synthetic(source: Any) -> Synthetic | None:
    """None for any other source. A file or a folder of that name wins."""
    if not isinstance(source, str) or not re.match(r"synthetic(:|$)", source, re.IGNORECASE):
        return None
    if os.path.exists(source):  # noqa: PTH110 (Path.exists raises for a name that is too long.)
        return None
    found = re.fullmatch(
        r"synthetic:(\d{1,9}(?:x\d{1,9}){0,2}):(\d{1,9})", source.lower(), re.ASCII
    )
    shape = tuple(map(int, found[1].split("x"))) if found else (0,)
    if not found or min(shape) < 1 or not 1 <= int(found[2]) <= _MAX_CLASSES:
        raise BadInput(
            f"--data {source} is not understood. Give a shape and 2 to {_MAX_CLASSES:,} classes: "
            "synthetic:224x224x3:1000 for images, or synthetic:32:10 for a table."
        )
    refuse_oversized(source, math.prod(shape))
    return Synthetic((*shape, 1) if len(shape) == 2 else shape, int(found[2]))
