"""Has a Keras script take a few steps that every backend can repeat exactly."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from suite.frameworks.keras import internals
from suite.frameworks.keras.weights import nested_layers
from suite.unedited.keras_steps import first_batches

#: A prime, so that no two rows of a weight are equal.
_PERIOD = 10_007
_GENERATOR = np.random.default_rng(0)
_UNIFORM, _NORMAL = _GENERATOR.random(_PERIOD), _GENERATOR.standard_normal(_PERIOD)


def _drawn(table: np.ndarray, shape: Any, dtype: Any) -> Any:
    sizes = ops.unstack(shape) if ops.is_tensor(shape) else [*shape]
    values = ops.take(table.astype("float32"), ops.arange(math.prod(sizes)) % _PERIOD)
    return ops.cast(ops.reshape(values, sizes), dtype or "float32")


def _normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, **_: Any) -> Any:
    return _drawn(_NORMAL, shape, dtype) * stddev + mean


def _uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, **_: Any) -> Any:
    return _drawn(_UNIFORM, shape, dtype) * (maxval - minval) + minval


def _randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", **_: Any) -> Any:
    return ops.cast(_drawn(_UNIFORM, shape, None) * (maxval - minval), dtype) + minval


def _unchanged(inputs: Any, *args: Any, **kwargs: Any) -> Any:
    return inputs


class KerasProbe:
    """Each backend has its own random numbers, so from now on they come from a table."""

    def __init__(self) -> None:
        self.fitting = False
        keras.utils.set_random_seed(0)
        tabled = {"normal": _normal, "truncated_normal": _normal, "uniform": _uniform}
        tabled |= {"randint": _randint, "dropout": _unchanged, "shuffle": _unchanged}  # type: ignore[dict-item]
        for name, function in tabled.items():
            self._replace(internals.BACKEND_RANDOM.get(), name, function)

    def _replace(self, module: Any, name: str, function: Callable[..., Any]) -> None:
        own = getattr(module, name)

        def draw(*args: Any, **kwargs: Any) -> Any:
            # A tf.data pipeline draws with TensorFlow on every backend.
            in_pipeline = not self.fitting and internals.IN_TF_GRAPH.get()()
            return (own if in_pipeline else function)(*args, **kwargs)

        setattr(module, name, draw)

    def train(
        self, model: keras.Model, given: dict[str, Any], fit: Callable[..., Any], steps: int
    ) -> tuple[list[float], list[np.ndarray]]:
        """Returns the losses that it reports, and each weight's change after the first step."""
        for layer in nested_layers(model):
            if isinstance(layer, keras.layers.Dropout):
                layer.rate = 0.0  # A rewrite may draw its masks in a way of its own.
        batches, self.fitting = first_batches(given, steps), True

        def run(own: list[Any]) -> list[float]:
            data: dict[str, Any] = {"x": (batch for batch in own)}
            if not isinstance(own[0], tuple):  # Keras takes no others from a generator.
                data = {"x": keras.tree.map_structure(lambda *parts: np.concatenate(parts), *own)}
                data["batch_size"] = len(keras.tree.flatten(own)[0])
            # The history would hold Keras' own tracker, which stays 0 if a step never updates it.
            by_step: dict[int, Any] = {}
            noting = keras.callbacks.LambdaCallback(
                on_train_batch_end=lambda step, logs: by_step.update({step: logs})
            )
            fit(**data, shuffle=False, verbose=0, callbacks=[noting])
            logs = by_step[max(by_step)]
            return [float(logs[name]) for name in sorted(logs) if "loss" in name]

        losses = run(batches[:1])  # A model may have no weights before its first step.
        before = [np.array(each.numpy(), "float32") for each in model.trainable_weights]
        losses += run(batches)
        pairs = zip(model.trainable_weights, before, strict=True)
        return losses, [np.array(each.numpy(), "float32") - start for each, start in pairs]
