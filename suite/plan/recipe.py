"""Settles the optimizer and the loss. Flags win over what the model's file or `compile` says."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from suite.contract import Dataset, Optimizer, Task, Workload
from suite.contract.options import API_NAMES
from suite.errors import BadInput
from suite.plan.model_flags import code_sources
from suite.plan.settings import Settings
from suite.results.command import flag

_DEFAULTS: dict[str, dict[str, float]] = {
    "adamw": {"weight_decay": 0.01},
    "sgd": {"learning_rate": 0.01, "momentum": 0.9},
}
#: The optimizers that have each setting, if not all do.
_OWNERS = {
    "momentum": ("sgd", "rmsprop"),
    "nesterov": ("sgd",),
    "betas": ("adam", "adamw"),
    "epsilon": ("adam", "adamw", "rmsprop"),
    "rho": ("rmsprop",),
}
#: By default, a schedule decays over this many epochs.
_DECAY_EPOCHS = 10


def with_recipe(workload: Workload, own: Mapping[str, Any], settings: Settings) -> Workload:
    """`own` has the model's settings, with its `optimizer`'s name if it has one."""
    own, data = dict(own), workload.data
    is_compiled = workload.model.code and "optimizer" in own
    if (name := own.pop("optimizer", "adam")) != (settings.optimizer or name):
        name = settings.optimizer
        own = {k: own[k] for k in own.keys() - {*_OWNERS, "learning_rate", "weight_decay"}}
    given = own | settings.recipe()
    for key, owners in _OWNERS.items():
        if given.get(key) and name not in owners:
            remedy = f'set name = "{owners[0]}"' if key in own else f"give --optimizer {owners[0]}"
            raise BadInput(f"{name} has no {key}. Leave that out, or {remedy}.")
    smoothing, weights = given.pop("label_smoothing", 0.0), given.pop("class_weights", ())
    task = replace(
        data.task,
        label_smoothing=_label_smoothing(smoothing, data.task),
        class_weights=_class_weights(weights, data, workload.model.outputs),
    )
    optimizer = _optimizer(name, given, workload.steps_per_epoch)
    if optimizer.disagreements:
        optimizer = replace(optimizer, convention="keras" if is_compiled else _users_api(settings))
    return replace(workload, optimizer=optimizer, data=replace(data, task=task))


def _users_api(settings: Settings) -> str:
    """Keras, if the user's model is in Keras alone, or without such code their loss."""
    written = code_sources(settings) or settings.own_losses()
    return "keras" if written.keys() == {"keras"} else "torch"


def _optimizer(name: str, given: dict[str, Any], batches: int) -> Optimizer:
    given = _DEFAULTS.get(name, {}) | given
    given |= zip(("beta1", "beta2"), given.pop("betas", ()), strict=False)
    made = Optimizer("adamw" if name == "adam" and given.get("weight_decay") else name, **given)
    decays = made.lr_schedule != "constant"
    for key, needed, present in (
        ("nesterov", "momentum", made.momentum),
        ("no_bias_decay", "weight_decay", made.weight_decay),
        ("decay_steps", "lr_schedule", decays),
    ):
        if given.get(key) and not present:
            raise BadInput(f"{flag(key)} has no effect without {flag(needed)}. Add that too.")
    if made.accumulate > batches:
        raise BadInput(
            f"An epoch has {batches:,} batches, so with --accumulate {made.accumulate} some would "
            "have no update. Give more --samples, or a smaller --batch-size."
        )
    usual = math.ceil(_DECAY_EPOCHS * batches / made.accumulate) if decays else 0
    return replace(made, decay_steps=made.decay_steps or usual)


def _label_smoothing(share: float, task: Task) -> float:
    if share and task.name == "regression":
        raise BadInput("--label-smoothing is for classes, and the task is regression. Remove it.")
    return share


def _class_weights(given: Any, data: Dataset, outputs: int) -> tuple[float, ...]:
    """A model's surplus outputs get the weight 1."""
    if not given:
        return ()
    if not data.task.has_classes:
        raise BadInput(f"--class-weights needs one class for a target, unlike {data.task.name}.")
    classes = max(2, data.task.outputs)
    if given == "balanced":
        labels = data.array("y_train")
        counts = np.bincount(labels[labels >= 0], minlength=classes)
        given = (counts.sum() / classes / counts.clip(1)).tolist()
    if len(given) != classes or not any(given):
        raise BadInput(
            f"--class-weights has {len(given):,} numbers, and the data has {classes:,} classes. "
            "Give one for each, not all 0, or give balanced."
        )
    return (*given, *[1.0] * (outputs - classes))


def recipe_notices(optimizer: Optimizer) -> list[str]:
    if not optimizer.convention:
        return []
    parts = " and in ".join(optimizer.disagreements)
    return [
        f"With {optimizer.name}, torch and Keras differ in {parts}. "
        f"Every contender trains as {API_NAMES[optimizer.convention]} does."
    ]
