"""Takes over the optimizer and the loss of a compiled Keras model, from Keras' JSON for them."""

import json
from typing import Any

from suite.contract import CodeModel, Dataset, Task
from suite.errors import BadInput
from suite.plan.settings import Settings

#: Our name for each of an optimizer's arguments.
_ARGUMENTS = {key: key for key in ("momentum", "nesterov", "epsilon", "rho", "weight_decay")}
_ARGUMENTS |= {"global_clipnorm": "clip_norm", "gradient_accumulation_steps": "accumulate"}
_REFUSED = ("amsgrad", "centered", "clipnorm", "clipvalue", "use_ema", "other_decay_exclusions")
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
        found = _optimizer(*_parts(config["optimizer"]), settings)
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


def _optimizer(name: str, config: dict[str, Any], settings: Settings) -> dict[str, Any]:
    if name == "LossScaleOptimizer":
        return _optimizer(*_parts(config["inner_optimizer"]), settings)
    remedy = "Choose another with --optimizer."
    if name not in ("Adam", "AdamW", "SGD", "RMSprop"):
        raise _refuse(f"the optimizer {name}", remedy)
    if refused := [key for key in _REFUSED if config.get(key)]:
        raise _refuse(f"{name} and {' and '.join(refused)}", remedy)
    found = {ours: config[key] for key, ours in _ARGUMENTS.items() if config.get(key) is not None}
    if "beta_1" in config:
        found["betas"] = config["beta_1"], config["beta_2"]
    if name == "RMSprop":
        found["epsilon"] **= 0.5  # Keras adds it under the root.
    if config.get("no_bias_decay"):
        found["no_bias_decay"] = True
    if not isinstance(rate := config["learning_rate"], dict):
        found["learning_rate"] = float(f"{rate:.6g}")  # Keras keeps it in float32.
    elif not settings.lr_schedule:
        found |= _schedule(*_parts(rate), found.get("accumulate", 1))
    return {"optimizer": name.lower(), **found}


def _schedule(name: str, config: dict[str, Any], accumulate: int) -> dict[str, Any]:
    kind, required = _SCHEDULES.get(name, ("", {}))
    peak = config.get("warmup_target")
    if peak is not None:
        required = required | {"initial_learning_rate": 0}
    other = [f"{key}={config[key]}" for key, value in required.items() if config[key] != value]
    if other or not kind:
        what = f"the schedule {name}({', '.join(other)})" if other else f"the schedule {name}"
        raise _refuse(what, "Choose another with --lr-schedule and --learning-rate.")
    # A Keras schedule counts batches, and ours count updates.
    return {
        "lr_schedule": kind,
        "learning_rate": peak or config["initial_learning_rate"],
        "warmup_steps": int(config["warmup_steps"]) // accumulate if peak else 0,
        "decay_steps": max(1, int(config["decay_steps"]) // accumulate),
    }


def _loss(name: str, config: dict[str, Any], task: Task) -> dict[str, Any]:
    remedy = "Give it as --keras-loss, or give --loss task for the task's usual loss."
    if name.lower().replace("_", "") not in _LOSSES[task.loss]:
        raise _refuse(f"the loss {name} for {task.name}", remedy)
    if config.get("reduction") in ("sum", "none") or config.get("ignore_class") not in (None, -100):
        raise _refuse(f"{name} and its reduction or ignore_class", remedy)
    return {"label_smoothing": config["label_smoothing"]} if config.get("label_smoothing") else {}
