"""Initial weights, in NumPy, so that every contender can start from the same ones."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from suite.contract import CodeModel, Model
from suite.contract.code_model import WeightOrigin, WeightTensor
from suite.contract.layers import Weights
from suite.contract.network import walk


def initial_weights(model: Model, seed: int, api: str = "", *, distinct: bool = False) -> Weights:
    """Returns a `CodeModel`'s own weights for `api`, or Glorot-uniform kernels for a model file.

    `distinct` gives weights for a check, in which every tensor is random: zeros and ones would hide
    a swapped or missing one.
    """
    if isinstance(model, CodeModel):
        return dict(draw_tensors(model.code[api].tensors, model.origins, seed, distinct))
    random = np.random.default_rng([seed, 1])
    return {
        f"{layer.name}/{role}": _draw(WeightOrigin(role, shape, fans_of(shape)), random, distinct)
        for layer in walk(model.layers)
        for role, shape in layer.weight_shapes().items()
    }


def draw_tensors(
    tensors: Sequence[WeightTensor], origins: Mapping[str, WeightOrigin], seed: int, distinct: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """Draws a `CodeModel`'s weights. Each origin has its own stream, so both ports get the same."""
    streams = {name: number for number, name in enumerate(origins)}

    @functools.lru_cache(1)
    def values_of(name: str) -> np.ndarray:
        return _draw(origins[name], np.random.default_rng([seed, 1, streams[name]]), distinct)

    return ((tensor.name, tensor.assemble(values_of)) for tensor in tensors)


def fans_of(shape: tuple[int, ...]) -> int:
    """Returns the fan-in plus the fan-out of a kernel in the contract's layout."""
    return math.prod(shape[:-2]) * sum(shape[-2:])


def _draw(origin: WeightOrigin, random: np.random.Generator, distinct: bool) -> np.ndarray:
    if origin.values is not None and (not distinct or origin.role in ("parameter", "constant")):
        own = origin.array
        if distinct and origin.role == "parameter" and own.size and not np.ptp(own):
            # Upwards only, so that a value that must be positive stays so.
            return (own + random.uniform(0, 0.1, own.shape)).astype(np.float32)
        return own
    if origin.role == "zero":
        return np.zeros(origin.shape, np.float32)
    if origin.role == "kernel":
        limit = math.sqrt(6 / origin.fans)
        return random.uniform(-limit, limit, origin.shape).astype(np.float32)
    centre = {"scale": 1.0, "variance": 1.0, "slope": 0.25}.get(origin.role, 0.0)
    # The noise is drawn even if it is 0, so that later kernels do not depend on `distinct`.
    spread = 0.1 if distinct else 0.0
    return (centre + random.uniform(-spread, spread, origin.shape)).astype(np.float32)
