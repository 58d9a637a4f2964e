"""Measures the values that were read, and decides how they are scaled."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from suite.contract.dataset import Scaling
from suite.errors import BadInput

_FIXED = {"half": ((0.5,), (0.5,)), "unit": ((0.0,), (1.0,))}
#: Within this and its inverse, scaled pixels stay finite in float32.
_LARGEST = 1e15


@dataclass(frozen=True)
class Statistics:
    low: float
    high: float
    whole_numbers: bool
    #: For each channel, or each column of a table.
    mean: tuple[float, ...]
    std: tuple[float, ...]


def measure(chunks: Iterable[np.ndarray], origin: str) -> Statistics:
    low, high, whole, count = math.inf, -math.inf, True, 0
    shift = total = squares = np.zeros(())
    for chunk in chunks:
        values = chunk.reshape(-1, chunk.shape[-1]).T.astype(np.float64, order="C")
        low, high = np.minimum(low, values.min()), np.maximum(high, values.max())
        if not np.maximum(-low, high) <= np.finfo(np.float32).max:
            raise BadInput(f"{origin} holds NaN or infinite values. Fill them in or drop them.")
        whole = whole and (chunk.dtype.kind != "f" or bool((values == values.round()).all()))
        # Summing around a value of the data keeps the variance of a large, steady column exact.
        shift = shift if count else values[:, 0].copy()
        values -= shift[:, None]
        count += values.shape[1]
        total, squares = total + values.sum(1), squares + np.square(values, out=values).sum(1)
    std = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
    mean = shift + total / count
    return Statistics(float(low), float(high), whole, tuple(mean.tolist()), tuple(std.tolist()))


def parse_normalize(text: str) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """The means and deviations that `--normalize` gives; None for dataset and none."""
    if text.lower() in ("dataset", "none"):
        return None
    if text.lower() in _FIXED:
        return _FIXED[text.lower()]
    try:
        mean, std = (
            tuple(map(float, part.split(","))) for part in text.replace(":", "/").split("/")
        )
        if all(abs(value) <= _LARGEST for value in mean + std) and min(std) >= 1 / _LARGEST:
            return mean, std
    except ValueError:
        pass
    raise BadInput(
        f"--normalize {text}: give half, unit, none, dataset, or MEANS/DEVIATIONS with deviations "
        "of 1e-15 or more and no number beyond 1e15, such as 0.286/0.353 or "
        "0.485,0.456,0.406/0.229,0.224,0.225."
    )


def choose_scaling(
    seen: Statistics, dtype: np.dtype, inputs: str, normalize: str, notices: list[str]
) -> Scaling:
    given, divisor = parse_normalize(normalize), 1.0
    if normalize.lower() == "none" and inputs != "tokens":
        # ToTensor divides whole pixels by their largest value, which the deviation undoes.
        divisor = float(np.iinfo(dtype).max) if inputs == "images" and dtype.kind == "u" else 1.0
        return Scaling(divisor, (0.0,) * len(seen.mean), (1 / divisor,) * len(seen.mean))
    if inputs != "images":
        if given and normalize != "half":
            rule = {
                "table": "a table is standardised by column",
                "sequence": "sequences are standardised by feature",
                "tokens": "token ids stay as they are",
            }
            notices.append(f"--normalize is for images: {rule[inputs]}.")
        if inputs == "tokens":
            return Scaling(divisor, (0.0,), (1.0,))
        given = None
    elif dtype.kind == "u":
        divisor = float(np.iinfo(dtype).max)
    elif seen.low >= 0 and 2 < seen.high <= 255:
        divisor = 255.0
    elif (seen.low < 0 or seen.high > 1.001) and normalize == "half":
        notices.append(
            f"The values run from {seen.low:.3g} to {seen.high:.3g}, which is no range of pixels: "
            "they are standardised with their own mean and deviation."
        )
        given = None
    if given is None:
        own_std = tuple(std / divisor or 1.0 for std in seen.std)
        return Scaling(divisor, tuple(mean / divisor for mean in seen.mean), own_std)
    channels = len(seen.mean)
    for values in given:
        if len(values) not in (1, channels):
            raise BadInput(
                f"--normalize gives {len(values)} values for images with {channels} "
                f"channel{'s' * (channels > 1)}. Give one for each channel, or change --channels."
            )
    mean, std = (values * (channels // len(values)) for values in given)
    return Scaling(divisor, mean, std)
