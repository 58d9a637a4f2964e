"""Tells an observer of the steps that Keras' `fit` takes."""

import functools
import inspect
import itertools
from typing import Any

import keras

from suite.frameworks.keras.internals import DATA_ADAPTER, VALIDATION_SPLIT
from suite.unedited.observer import REST, TRAINING, Observer

IMPLEMENTATIONS = {"tensorflow": "keras_tf", "torch": "keras_torch", "jax": "keras_jax"}


class _Counter(keras.callbacks.Callback):
    """A hook for a batch's end would make Keras wait for the device, and so change the time."""

    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self.observer, self.done, self.latest = observer, 0, 0

    def _updates(self) -> int:
        optimizer = getattr(self.model, "optimizer", None)
        return int(optimizer.iterations.numpy()) if optimizer else 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.before = 0 if self.params["steps"] else self._updates()
        self.observer.enter(TRAINING)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.latest, self.observer.updates = batch, self.done + batch
        self.observer.on_step(self.done + batch)

    def on_test_begin(self, logs: Any = None) -> None:
        self.observer.enter(REST)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.done += self.params["steps"] or self._updates() - self.before or self.latest + 1
        self.observer.enter(REST)


def watch(observer: Observer) -> None:
    fit, counter = keras.Model.fit, _Counter(observer)

    @functools.wraps(fit)
    def watched(model: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict([*inspect.signature(fit).bind(model, *args, **kwargs).arguments.items()][1:])
        observer.implementation = IMPLEMENTATIONS[keras.backend.backend()]
        observer.weight = keras.Variable(0.0).value
        observer.on_fit(model, given, functools.partial(fit, model))
        callbacks = [counter, *keras.tree.flatten(given.get("callbacks") or [])]
        return fit(model, **given | {"callbacks": callbacks})

    keras.Model.fit = watched


def adapter_arguments(given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns those with which `fit` would read its training data if it did not shuffle."""
    arrays = tuple(given.get(name) for name in ("x", "y", "sample_weight"))
    if given.get("validation_split") and given.get("validation_data") is None:
        arrays = VALIDATION_SPLIT.get()(arrays, given["validation_split"])[0]
    return arrays, {n: given.get(n) for n in ("batch_size", "steps_per_epoch", "class_weight")}


def first_batches(given: dict[str, Any], count: int) -> list[Any]:
    arrays, settings = adapter_arguments(given)
    return [*itertools.islice(DATA_ADAPTER.get()(*arrays, **settings).get_numpy_iterator(), count)]
