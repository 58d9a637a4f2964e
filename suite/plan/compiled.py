"""Takes over the optimizer and the loss of a compiled Keras model, from Keras' JSON for them."""

import json
import math
from typing import Any

from suite.contract import CodeModel, Dataset, Task
from suite.contract.code_model import ModelSource
from suite.contract.optimizer_kinds import recipe_of
from suite.errors import BadInput
from suite.plan.settings import Settings

_STEP = {"global_clipnorm": "clip_norm", "gradient_accumulation_steps": "accumulate"}
_REFUSED = ("use_ema", "other_decay_exclusions")
_NO_ARGUMENTS = ("name", "ema_momentum", "learning_rate", "no_bias_decay", *_STEP, *_REFUSED)
#: Our name for each schedule, with the values that it must have for its other arguments.
_SCHEDULES: dict[str, tuple[str, dict[str, Any]]] = {
    "CosineDecay": ("cosine", {"alpha": 0}),
    "PolynomialDecay": ("linear", {"end_learning_rate": 0, "power": 1, "cycle": False}),
    "ExponentialDecay": ("step", {"decay_rate": 0.1, "staircase": True}),
}
_LOSSES = {
    "cross_entropy": ("sparsecategoricalcrossentropy", "categoricalcrossentropy"),
    "binary_cross_entropy": ("binarycrossentropy", "bce"),
    "squared_error": ("meansquarederror", "mse"),
}


def compiled_recipe(model: CodeModel, task: Task, settings: Settings) -> dict[str, Any]:
    """Return the settings that flags do not replace, or refuse what no other contender could do."""
    if not (text := "keras" in model.code and model.code["keras"].compiled_with):
        return {}
    config, found = json.loads(text), dict[str, Any]()
    if config.get("optimizer") and not settings.optimizer:
        found = keras_recipe(config["optimizer"], settings)
    if config.get("loss") and not (settings.loss or settings.own_losses()):
        found |= _loss(*_parts(config["loss"]), task)
    return found


def has_soft_targets(model: CodeModel, data: Dataset, settings: Settings) -> bool:
    """Whether the compiled loss shows that fractions from 0 to 1 are no targets of regression."""
    text = "keras" in model.code and model.code["keras"].compiled_with
    is_open = not (settings.task or settings.loss or settings.own_losses())
    if not (text and is_open and data.task.name == "regression"):
        return False
    name = _parts(json.loads(text).get("loss"))[0].lower().replace("_", "")
    y = data.array("y_train" if data.loader else "targets_train")
    return name in _LOSSES["binary_cross_entropy"] and bool(0 <= y.min() <= y.max() <= 1)


def _parts(serialized: Any) -> tuple[str, dict[str, Any]]:
    """Return the name and the arguments of a string, a function or an object."""
    if isinstance(serialized, list) and len(serialized) == 1:
        return _parts(serialized[0])
    if not (isinstance(serialized, dict) and "class_name" in serialized):
        return serialized if isinstance(serialized, str) else "several losses", {}
    name, config = serialized["class_name"], serialized["config"]
    own = "" if str(serialized.get("module")).startswith("keras") else "your own "
    if name == "function" and not own and "." not in config:
        return config, {}
    return own + (config if name == "function" else name), config if name != "function" else {}


def _refuse(what: str, remedy: str) -> BadInput:
    return BadInput(
        f"The Keras model is compiled with {what}, which epochbench cannot take over. {remedy}"
    )


def keras_recipe(serialized: Any, settings: Settings) -> dict[str, Any]:
    (name, config), remedy = _parts(serialized), "Choose another with --optimizer."
    if name == "LossScaleOptimizer":
        return keras_recipe(config["inner_optimizer"], settings)
    if "learning_rate" not in config or name == "MultiOptimizer" or name.startswith("your own"):
        raise _refuse(f"the optimizer {name}", remedy)
    if refused := [key for key in _REFUSED if config.get(key)]:
        raise _refuse(f"{name} and {' and '.join(refused)}", remedy)
    arguments = {k: v for k, v in config.items() if k not in _NO_ARGUMENTS and v is not None}
    found = recipe_of("keras", ModelSource(name, module="keras.optimizers"), arguments)
    found |= {ours: config[key] for key, ours in _STEP.items() if config.get(key) is not None}
    if config.get("no_bias_decay"):
        found["no_bias_decay"] = True
    if isinstance(rate := config["learning_rate"], float):
        found["learning_rate"] = float(f"{rate:.6g}")  # Keras keeps it in float32.
    elif not settings.lr_schedule:
        found |= _schedule(*_parts(rate), serialized.get("rates"), found.get("accumulate", 1))
    return found


def _schedule(name: str, config: Any, rates: list[float] | None, accumulate: int) -> dict[str, Any]:
    """A Keras schedule counts batches, and ours count updates."""
    kind, required = _SCHEDULES.get(name, ("", {}))
    if (peak := config.get("warmup_target")) is not None:
        required = required | {"initial_learning_rate": 0}
    if kind and all(config[key] == value for key, value in required.items()):
        return {
            "lr_schedule": kind,
            "learning_rate": peak or config["initial_learning_rate"],
            "warmup_steps": int(config["warmup_steps"]) // accumulate if peak else 0,
            "decay_steps": max(1, int(config["decay_steps"]) // accumulate),
        }
    if not (rates and 0 < max(rates) < math.inf):
        raise _refuse(f"the schedule {name}", "Choose another with --lr-schedule.")
    peak = max(rates)
    shares = tuple(rate / peak for rate in rates[accumulate - 1 :: accumulate])
    return {"lr_schedule": "own", "learning_rate": peak, "shares": shares}


def _loss(name: str, config: dict[str, Any], task: Task) -> dict[str, Any]:
    """Any other loss than the task's is trained as a part of the model."""
    usual = config.get("reduction") not in ("sum", "none")
    usual &= config.get("ignore_class") in (None, -100)
    if not (usual and name.lower().replace("_", "") in _LOSSES[task.loss]):
        return {"loss": "model"}
    return {"label_smoothing": config["label_smoothing"]} if config.get("label_smoothing") else {}
