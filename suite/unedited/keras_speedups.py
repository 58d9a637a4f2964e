"""Applies speed-ups to whichever model a script fits. This is copied into its `speedups.py`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras


def _acts_on_batches(callback: Any) -> bool:
    hooks = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
    if type(callback) is keras.callbacks.ModelCheckpoint:
        return bool(callback.save_freq != "epoch")
    own, usual = (getattr(callback, hook) for hook in hooks), vars(keras.callbacks.Callback)
    return any(getattr(each, "__func__", each) not in usual.values() for each in own)


def speed_up_fit(
    apply: Callable[[Any], Any], jit_compile: bool | None = None, steps_per_execution: int = 1
) -> None:
    fit = keras.Model.fit

    @functools.wraps(fit)
    def faster(model: Any, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(fit).bind(model, *args, **kwargs).arguments
        apply(model)
        if jit_compile is not None and not model.run_eagerly:
            model.jit_compile = jit_compile
        # Several steps at once would overrun `steps_per_epoch`, and skip a callback's calls.
        callbacks = keras.tree.flatten(given.get("callbacks") or [])
        if not (given.get("steps_per_epoch") or any(map(_acts_on_batches, callbacks))):
            model.steps_per_execution = max(steps_per_execution, model.steps_per_execution)
        return fit(model, *args, **kwargs)

    keras.Model.fit = faster
