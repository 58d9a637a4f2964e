"""Settles the optimizer and the loss. Flags win over what the model's file or `compile` says."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from suite.contract import Dataset, Optimizer, Task, Workload
from suite.contract.optimizer import DECAY_EPOCHS
from suite.contract.optimizer_kinds import KINDS, OPTIMIZERS
from suite.contract.options import API_NAMES
from suite.errors import BadInput
from suite.plan.model_flags import code_sources
from suite.plan.settings import Settings
from suite.results.command import flag

_SETTINGS = tuple(dict.fromkeys(key for kind in KINDS.values() for key in kind.settings))
#: What a recipe says that belongs to its class of optimizer, and to its schedule.
_OF_CLASS = {*_SETTINGS, "learning_rate", "weight_decay", "more", "own_class"}
_OF_SCHEDULE = {"shares", "per_epoch"}


def with_recipe(
    workload: Workload, recipes: Sequence[Mapping[str, Any]], api: str | None, settings: Settings
) -> Workload:
    """`recipes` has the model's own for each group of weights, and `api` their framework."""
    data, given = workload.data, {**recipes[0], **settings.recipe()}
    task = replace(
        data.task,
        label_smoothing=_label_smoothing(given.get("label_smoothing", 0.0), data.task),
        class_weights=_class_weights(given.get("class_weights", ()), data, workload.model.outputs),
    )
    groups = [_optimizer(workload, dict(recipe), api, settings) for recipe in recipes]
    if not groups[1:]:
        groups = [replace(groups[0], weights=frozenset())]
    elif groups[0].no_bias_decay:
        raise BadInput("--no-bias-decay is for an optimizer with one group. Put it in your groups.")
    if any(group.disagreements or not group.is_usual for group in groups):
        groups = [replace(group, convention=api or _users_api(settings)) for group in groups]
    optimizer = replace(groups[0], others=tuple(groups[1:]))
    return replace(workload, optimizer=optimizer, data=replace(data, task=task))


def why_unavailable(optimizer: Optimizer, api: str) -> str | None:
    """Return why the API has no such optimizer, or None if it has."""
    for group in optimizer.groups if optimizer.convention != api else ():
        differences = [part for part in group.disagreements if part != "weight decay"]
        if group.own_class or (differences and not group.is_usual):
            return f"{API_NAMES[api]} has no optimizer that trains as your {group.name} does"
    return None


def _users_api(settings: Settings) -> str:
    """Keras, if the user's model is in Keras alone, or without such code their loss."""
    written = code_sources(settings) or settings.own_losses()
    return "keras" if written.keys() == {"keras"} else "torch"


def _optimizer(
    workload: Workload, own: dict[str, Any], api: str | None, settings: Settings
) -> Optimizer:
    flags, batches = settings.recipe(), workload.steps_per_epoch
    chosen = settings.optimizer if settings.optimizer in OPTIMIZERS else None
    if (name := own.pop("optimizer", "adam")) != (chosen or name):
        name, own = chosen, {key: own[key] for key in own.keys() - _OF_CLASS}
    if flags.keys() & {"lr_schedule", "warmup_steps", "decay_steps"} and "shares" in own:
        own = {key: own[key] for key in own.keys() - {*_OF_SCHEDULE, "lr_schedule"}}
    kind, given = None if "own_class" in own else KINDS[name], own | flags
    for key in (*_SETTINGS, "weight_decay"):
        owners = [each for each in KINDS if key in (*KINDS[each].settings, "weight_decay")]
        if given.get(key) and not (kind and name in owners):
            remedy = f'set name = "{owners[0]}"' if key in own else f"give --optimizer {owners[0]}"
            raise BadInput(f"{name} has no {key}. Leave that out, or {remedy}.")
    if name == "adam" and given.get("weight_decay") and not (api and own.get("weight_decay")):
        name = "adamw"
    given = {**(kind.defaults if kind else {}), **given}
    given |= zip(("beta1", "beta2"), given.pop("betas", ()), strict=False)
    if "shares" in given:
        per_epoch = math.ceil(batches / given.get("accumulate", 1))
        given["decay_steps"] = per_epoch if given.pop("per_epoch", False) else 1
    given["weights"] = frozenset(f"torch:{each}" for each in given.get("weights", ()))
    of_loss = ("label_smoothing", "class_weights")
    made = Optimizer(name, **{key: value for key, value in given.items() if key not in of_loss})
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
    usual = math.ceil(DECAY_EPOCHS * batches / made.accumulate) if decays else 0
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
    notices = []
    if parts := dict.fromkeys(part for each in optimizer.groups for part in each.disagreements):
        notices.append(
            f"With {optimizer.name}, torch and Keras differ in {' and in '.join(parts)}. "
            f"Every contender trains as {API_NAMES[optimizer.convention]} does."
        )
    for group in [each for each in optimizer.groups if each.shares][:1]:
        unit = "update" if group.decay_steps == 1 else "epoch"
        notices.append(
            f"Your schedule is stepped after each {unit}. Every contender follows its rates "
            f"for {len(group.shares):,} {unit}s, and then keeps the last."
        )
    return notices
