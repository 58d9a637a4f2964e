"""Reads a Keras model's `compile` and dtype policy. Importing this file imports no framework."""

import contextlib
import functools
import inspect
import json
import sys
import warnings
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

from suite.contract.code_model import ModelSource
from suite.frameworks.keras.internals import (
    COMPILED_LOSS,
    FLATTEN_LAYERS,
    IS_EXEMPT_FROM_DECAY,
    LOSS_WEIGHTS,
    RATE,
)
from suite.frameworks.patching import Patches

#: A schedule of the user's is followed for so many updates or epochs, and then stays.
MOST_RATES = 5000
#: The policy that each model's code has set. A file does that only when it is first imported.
_policies: dict[object, str] = {}


def build_noting_settings(source: ModelSource, build: Callable[[], Any]) -> Any:
    """Builds the model at the run's precision, and notes on it what its code asked for."""
    keras = sys.modules["keras"]
    trainer: Any = next(kind for kind in keras.Model.__mro__ if "compile" in vars(kind))
    original, policy = trainer.compile, keras.config.dtype_policy()

    # Afterwards, the model no longer shows whether jit_compile was given or was "auto".
    @functools.wraps(original)
    def noting(model: Any, *args: Any, **kwargs: Any) -> None:
        original(model, *args, **kwargs)
        given = inspect.signature(original).bind(model, *args, **kwargs).arguments
        vars(model)["compile_settings"] = _without_defaults(given)

    trainer.compile = noting
    try:
        model, own = build(), keras.config.dtype_policy().name
    finally:
        trainer.compile = original
        keras.config.set_dtype_policy(policy)
    key = source.path, source.module, source.function, source.pickled
    if own != policy.name:
        _policies[key] = own
    if key in _policies:
        replace_policy(model, _policies[key])
    return model


def replace_policy(model: Any, own: str) -> None:
    """Gives the run's precision to the layers that follow the model's own policy."""
    for layer in FLATTEN_LAYERS.of(model)():
        if layer.dtype_policy.name == own:
            layer.dtype_policy = sys.modules["keras"].config.dtype_policy()
    vars(model)["own_policy"] = own


def compile_afresh(model: Any, **arguments: Any) -> None:
    """A model's own `compile` may take other arguments, and Keras would keep earlier metrics."""
    sys.modules["keras"].Model.compile(model, metrics=[] if model.compiled else None, **arguments)


def compile_arguments(model: Any, file: str = "") -> str:
    """Returns `Code.compiled_with`. A model that was loaded from `file` has its arguments there.

    One that is rebuilt without its optimizer keeps this text as `compiled_with`.
    """
    if rebuilt := getattr(model, "compiled_with", ""):
        return str(rebuilt)
    config: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    if file:
        with zipfile.ZipFile(file) as archive:
            config = json.loads(archive.read("config.json")).get("compile_config") or {}
        settings = _without_defaults(config)
        if isinstance(saved := config.get("optimizer"), dict):
            with contextlib.suppress(TypeError, ValueError):  # It is refused by its name.
                loaded = sys.modules["keras"].optimizers.deserialize(saved)
                config["optimizer"] = optimizer_config(getattr(loaded, "inner_optimizer", loaded))
    elif model.compiled:
        config, settings = _recipe(model), _settings(model)
    elif type(model).compile is not sys.modules["keras"].Model.compile:
        settings = {"own compile method": None}
    if (policy := vars(model).get("own_policy", model.dtype_policy.name)) != "float32":
        settings["dtype_policy"] = policy
    return json.dumps(config | {"settings": settings}, default=str)


def compiled_losses(model: Any) -> dict[str, Any]:
    """Returns the arguments of `compile` that say what the model descends."""
    if not model.compiled:
        return {}
    own = COMPILED_LOSS.of(model)
    return {"loss": model.loss, "loss_weights": own and LOSS_WEIGHTS.of(own)}


def optimizer_config(optimizer: Any, schedule: Any = None) -> Any:
    """Returns Keras' JSON for it. A schedule also gets a table of its `rates`."""
    keras = sys.modules["keras"]
    if not isinstance(optimizer, keras.Optimizer):
        return optimizer
    if not callable(schedule := schedule or RATE.of(optimizer)):
        return _serialized(optimizer)
    with Patches() as patches:  # A schedule need have no config.
        patches.set(optimizer, RATE.name, None)
        config = _serialized(optimizer)
    if isinstance(config, dict):
        config["config"]["learning_rate"] = _serialized(schedule)
        if isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule):
            steps = map(keras.ops.convert_to_tensor, range(MOST_RATES))
            config["rates"] = [float(schedule(step)) for step in steps]
    return config


def _recipe(model: Any) -> dict[str, Any]:
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    config = {"optimizer": optimizer_config(optimizer), "loss": _serialized(model.loss)}
    if isinstance(config["optimizer"], dict) and optimizer.weight_decay:  # These are in no config.
        exempt = [*map(IS_EXEMPT_FROM_DECAY.of(optimizer), model.trainable_weights)]
        usual = [v.name in ("bias", "gamma", "beta", "scale") for v in model.trainable_weights]
        key = "no_bias_decay" if exempt == usual else "other_decay_exclusions"
        config["optimizer"]["config"][key] = any(exempt)
    return config


def _settings(model: Any) -> dict[str, Any]:
    """Returns the other arguments of `compile`. Some are attributes, which can be set later."""
    keras = sys.modules["keras"]
    if (given := vars(model).get("compile_settings")) is None:  # It was made in a notebook.
        try:
            with warnings.catch_warnings(action="ignore"):
                given = _without_defaults(keras.Model.get_compile_config(model))
        except Exception:
            given = {"metrics and loss_weights, if it has any": None}
        given.pop("jit_compile", None)
    now = {"run_eagerly": model.run_eagerly, "steps_per_execution": model.steps_per_execution}
    overruled = model.run_eagerly and "jit_compile" in given
    if overruled or model.jit_compile != keras.Model(name="plain").jit_compile:
        now["jit_compile"] = model.jit_compile
    return dict(given) | _without_defaults(now)


def _without_defaults(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps the plain values, and None for any other, such as a list of metrics."""
    parameters = inspect.signature(sys.modules["keras"].Model.compile).parameters
    return {
        key: value if isinstance(value, bool | int | str) else None
        for key, value in arguments.items()
        if key not in ("self", "optimizer", "loss") and value not in (None, [], {})
        if key not in parameters or value != parameters[key].default
    }


def _serialized(thing: Any) -> Any:
    """What Keras cannot serialise, such as a lambda or a schedule without a config, is named."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return sys.modules["keras"].saving.serialize_keras_object(thing)
    except Exception:
        return f"{getattr(thing, '__name__', type(thing).__name__)} with code of your own"
