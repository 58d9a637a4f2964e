"""Finds the distribution of each weight's initial values, so that a fresh port can start alike."""

import fnmatch
import re
from collections import defaultdict
from typing import Any

import numpy as np

from suite.contract import CodeModel
from suite.frameworks.codegen import Code, call

#: The deviation of a standard normal distribution that is cut off at 2.
_TRUNCATED = 0.8796
_KERAS = {
    "constant": "Constant",
    "uniform": "RandomUniform",
    "normal": "RandomNormal",
    "trunc_normal": "TruncatedNormal",
    "orthogonal": "Orthogonal",
}


def initializers(model: CodeModel, api: str) -> dict[str, str]:
    """Returns code by a pattern of the weights' names in the port. In torch's, `w` is the weight.

    The repeats of a block share a pattern where their weights are alike, or have been trained.
    """
    tensors = {
        tensor.path: tensor
        for tensor in model.code[api].tensors
        if tensor.path and model.origins[tensor.pieces[0].origin].role not in ("mean", "variance")
    }
    is_trained = any(o.role == "scale" and np.ptp(o.array) for o in model.origins.values())
    repeats = defaultdict(list)
    for path in tensors:
        repeats[re.sub(r"(?<![^._-])\d+(?=[._-])", "*", path)].append(path)
    every, table = [tensor.path for tensor in model.code[api].tensors], {}
    for pattern, paths in repeats.items():
        values = [tensors[p].assemble(lambda name: model.origins[name].array) for p in paths]
        found = dict(zip(paths, map(distribution, values), strict=True))
        if paths[1:] and fnmatch.filter(every, pattern) == paths:
            kinds = {kind for kind, _ in found.values()}
            if len({*found.values()}) == 1:
                found = {pattern: found[paths[0]]}
            elif not kinds & {"constant", "runs", "orthogonal"} and (is_trained or _alike(values)):
                found = {pattern: distribution(np.concatenate(values, axis=None))}
        for key, each in found.items():
            if each != ("constant", (tensors.get(key, tensors[paths[0]]).fill,)):
                table[key] = (_in_keras if api == "keras" else _in_torch)(*each)
    return table


def _alike(weights: list[np.ndarray]) -> bool:
    """Whether their sizes differ no more than chance explains."""
    sizes = [float(np.sqrt(np.square(each).mean())) for each in weights]
    chance = (0.05 + 3 / each.size**0.5 for each in weights)
    return all(abs(n / np.mean(sizes) - 1) < most for n, most in zip(sizes, chance, strict=True))


def distribution(values: np.ndarray) -> tuple[str, tuple[Any, ...]]:
    """Its numbers are rounded, to leave out the digits that come from chance."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        return "constant", (float(f"{low:.6g}"),)
    starts = np.flatnonzero(np.diff(values, prepend=np.nan)) if values.ndim == 1 else ()
    if 0 < len(starts) <= min(4, values.size // 2):  # Such as a bias for a forget gate.
        lengths = np.diff(starts, append=values.size).tolist()
        return "runs", (Code(call("np.repeat", values[starts].round(6).tolist(), lengths)),)
    if gain := _orthogonal_gain(values):
        return "orthogonal", (_rounded(gain),)
    mean, deviation = float(values.mean()), float(values.std())
    mean = 0.0 if abs(mean) < 4 * deviation / values.size**0.5 else mean
    deviation = float(np.sqrt(np.square(values - np.float32(mean)).mean()))
    reach = max(high - mean, mean - low)
    if reach < deviation * (1.8 + 1.5 / values.size**0.5) and values.size > 4:
        reach *= 1 + 1 / values.size
        return "uniform", (_rounded(mean - reach), _rounded(mean + reach))
    if reach < 2.4 * deviation and values.size > 500:
        return "trunc_normal", (_rounded(mean), _rounded(deviation / _TRUNCATED))
    return "normal", (_rounded(mean), _rounded(deviation))


def _orthogonal_gain(values: np.ndarray) -> float | None:
    if values.ndim != 2 or min(values.shape) < 2:
        return None
    rows = (values if len(values) <= values.shape[1] else values.T)[:8]
    products = rows @ rows.T
    gain = float(products[0, 0])
    return gain**0.5 if np.allclose(products, gain * np.eye(len(rows)), 0, 1e-4 * gain) else None


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


def _in_keras(kind: str, numbers: tuple[Any, ...]) -> str:
    return call(f"initializers.{_KERAS.get(kind, 'Constant')}", *numbers)


def _in_torch(kind: str, numbers: tuple[Any, ...]) -> str:
    if kind == "runs":
        return call("w.copy_", Code(call("torch.tensor", *numbers)))
    if kind == "trunc_normal":
        mean, deviation = numbers
        numbers = (*numbers, _rounded(mean - 2 * deviation), _rounded(mean + 2 * deviation))
    return call(f"nn.init.{kind}_", Code("w"), *numbers)
