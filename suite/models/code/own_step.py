"""Finds the methods with which a model trains in a way of its own."""

import sys
from types import MethodType
from typing import Any

from suite.contract.code_model import ModelSource
from suite.errors import BadInput
from suite.models.code.signature import ReturnsLoss

_METHODS = {
    "torch": ("training_step", "train_step"),
    # `fit` goes through these, on one backend or on all.
    "keras": (
        "fit",
        "make_train_function",
        "train_step",
        "compute_loss_and_updates",
        "stateless_compute_loss",
        "compute_loss",
        "compute_metrics",
    ),
}
#: The methods that are timed, and those that only report.
_TAKEN = {"torch": _METHODS["torch"], "keras": ("compute_loss", "compute_metrics")}
_NOT_OWN = "keras.src."


class OwnLoop(BadInput):
    """Its text names the methods with which a Keras model trains, and that only `fit` can run."""


def own_methods(model: Any, api: str) -> list[str]:
    methods = {name: getattr(model, name, None) for name in _METHODS[api]}
    return [
        name
        for name, method in methods.items()
        if callable(method) and not str(getattr(method, "__module__", "")).startswith(_NOT_OWN)
    ]


def has_own_keras_loss(model: Any) -> bool:
    """Whether it needs more than one loss of one output."""
    loss = getattr(model, "loss", None)
    several = isinstance(loss, dict) or (isinstance(loss, list | tuple) and len(loss) > 1)
    return several or "compute_loss" in own_methods(model, "keras")


def check_own_step(model: Any, api: str, source: ModelSource) -> None:
    """Has the model examined again for its own step, unless the user has named another loss."""
    if source.inference or source.loss == "task" or source.text:
        return
    own = own_methods(model, api)
    if unseen := [name for name in own if name not in _TAKEN[api]]:
        raise OwnLoop(" and ".join(unseen))
    if not source.loss and (has_own_keras_loss(model) if api == "keras" else own):
        raise ReturnsLoss


def set_aside(model: Any) -> None:
    """Gives a Keras model the training step of Keras itself."""
    keras = sys.modules["keras"]
    for name in own_methods(model, "keras"):
        if usual := getattr(keras.Model, name, None):
            vars(model)[name] = MethodType(usual, model)
