"""Finds the methods with which a model trains in a way of its own, which we cannot examine."""

from types import MethodType
from typing import Any

from suite.contract.code_model import ModelSource
from suite.errors import BadInput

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


def own_methods(model: Any, api: str) -> list[str]:
    methods = {name: getattr(model, name, None) for name in _METHODS[api]}
    return [
        name
        for name, method in methods.items()
        if callable(method) and not str(getattr(method, "__module__", "")).startswith("keras.src.")
    ]


def refuse_own_step(model: Any, api: str, source: ModelSource) -> None:
    """Such a model is trained only if the user has said which loss takes its step's place."""
    if (own := own_methods(model, api)) and not (source.loss or source.inference):
        raise BadInput(
            f"{source} trains with its own {' and '.join(own)}, which epochbench can neither check "
            "nor give to the other contenders. Give a model that computes its whole loss when it "
            "is called, and returns it. To time another job, which is this model's outputs under "
            "the task's usual loss, add --loss task."
        )


def set_aside(model: Any) -> None:
    """Gives a Keras model the training step of Keras itself."""
    import keras

    for name in own_methods(model, "keras"):
        if usual := getattr(keras.Model, name, None):
            vars(model)[name] = MethodType(usual, model)
