"""Reads what a Keras model was compiled with. Importing this file imports no framework."""

import json
import sys
import warnings
import zipfile
from typing import Any

from suite.frameworks.keras.internals import IS_EXEMPT_FROM_DECAY


def compile_arguments(model: Any, file: str = "") -> str:
    """Returns Keras' JSON for them, or "". A model that was loaded from `file` has them there.

    One that is rebuilt without its optimizer keeps this text as `compiled_with`.
    """
    if file:
        with zipfile.ZipFile(file) as archive:
            config = json.loads(archive.read("config.json")).get("compile_config")
        return json.dumps(config) if config else ""
    if not getattr(model, "compiled", False):
        return str(getattr(model, "compiled_with", ""))
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    config = {"optimizer": _serialized(optimizer), "loss": _serialized(model.loss)}
    if isinstance(config["optimizer"], dict) and optimizer.weight_decay:  # These are in no config.
        exempt = [*map(IS_EXEMPT_FROM_DECAY.of(optimizer), model.trainable_weights)]
        usual = [v.name in ("bias", "gamma", "beta", "scale") for v in model.trainable_weights]
        key = "no_bias_decay" if exempt == usual else "other_decay_exclusions"
        config["optimizer"]["config"][key] = any(exempt)
    return json.dumps(config, default=str)


def _serialized(thing: Any) -> Any:
    """What Keras cannot serialise, such as a lambda or a schedule without a config, is named."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return sys.modules["keras"].saving.serialize_keras_object(thing)
    except Exception:
        return f"{getattr(thing, '__name__', type(thing).__name__)} with code of your own"
