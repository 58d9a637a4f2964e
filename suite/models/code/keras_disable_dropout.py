"""Switches off dropout and all other randomness in a Keras model, so that parity can compare."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from suite.contract.code_model import Code
from suite.frameworks.host_random import seeded_host_generators
from suite.frameworks.keras import internals
from suite.frameworks.patching import FIXED_DRAW, Patches


def disable_dropout(layers: Sequence[keras.layers.Layer], code: Code, patches: Patches) -> None:
    for index in sorted(code.random_layers):
        _hold_in_inference_mode(layers[index], patches)
    for index in code.always_random_layers:
        _fix_random_functions(layers[index], patches)


def _hold_in_inference_mode(layer: keras.layers.Layer, patches: Patches) -> None:
    """Calls the layer with training=False. Each BatchNorm inside it still gets the real mode."""
    if not internals.TAKES_TRAINING.of(layer):
        return
    modes: list[Any] = []

    def infer(call: Any) -> Any:
        def inferring(*args: Any, **kwargs: Any) -> Any:
            modes.append(kwargs.get("training"))
            try:
                return call(*args, **kwargs | {"training": False})
            finally:
                modes.pop()

        return inferring

    def restore(call: Any) -> Any:
        return lambda *args, **kwargs: call(
            *args, **kwargs | ({"training": modes[-1]} if modes and modes[-1] else {})
        )

    patches.set(layer, "call", infer(layer.call))
    for inner in internals.FLATTEN_LAYERS.of(layer)(include_self=False):
        if isinstance(inner, keras.layers.BatchNormalization):
            patches.set(inner, "call", restore(inner.call))


def _normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, **_: Any) -> Any:
    return ops.zeros(shape, dtype) + mean + FIXED_DRAW * stddev


def _uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, **_: Any) -> Any:
    return ops.zeros(shape, dtype) + (minval + maxval) / 2


def _randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", **_: Any) -> Any:
    return ops.zeros(shape, dtype) + minval


#: These make dropout keep everything, and a distribution give one fixed value, just as for torch.
_NO_RANDOMNESS = {
    "dropout": lambda inputs, *args, **kwargs: inputs,
    "shuffle": lambda x, *args, **kwargs: x,
    "normal": _normal,
    "truncated_normal": _normal,
    "uniform": _uniform,
    "randint": _randint,
}


def _fix_random_functions(layer: keras.layers.Layer, patches: Patches) -> None:
    call = layer.call

    def deterministic(*args: Any, **kwargs: Any) -> Any:
        with seeded_host_generators(), Patches() as functions:
            for name, function in _NO_RANDOMNESS.items():
                functions.set(internals.BACKEND_RANDOM.get(), name, function)
            return call(*args, **kwargs)

    patches.set(layer, "call", deterministic)
