"""The optimizer's class and arguments in torch and in Keras. This file imports neither."""

from typing import Any

from suite.contract.optimizer import Optimizer
from suite.contract.optimizer_kinds import KINDS
from suite.contract.options import Options


def class_name(wanted: Optimizer, api: str) -> str:
    return KINDS[wanted.name].classes[api == "keras"]


def fuses(wanted: Optimizer) -> bool:
    """Whether torch and TensorFlow have one kernel for its whole update."""
    return wanted.is_usual and wanted.name != "rmsprop"


def keras_torch_fuses(wanted: Optimizer, options: Options) -> bool:
    """Whether the option `fused` gives Keras one of torch's fused kernels."""
    if not (options["fused"] and fuses(wanted)):
        return False
    if options["compile"] != "off":  # The compiler fuses the update, and cannot trace those.
        return False
    # Adam's epsilon is computed on the host, so a graph would freeze it.
    return wanted.name == "sgd" or not options["graph"]


def _arguments(wanted: Optimizer, api: str) -> dict[str, Any]:
    kind, values = KINDS[wanted.name], vars(wanted) | {"betas": (wanted.beta1, wanted.beta2)}
    own = {names[api == "keras"]: values[key] for key, names in kind.settings.items()}
    return own | {key: v for key, v in kind.shared.items() if v is not False} | dict(wanted.more)


def torch_arguments(wanted: Optimizer, fused: bool, graph: bool) -> dict[str, Any]:
    """Returns all but the learning rate. Without `fused`, the choice of kernels is torch's."""
    if wanted.own_class:
        return dict(wanted.more)
    own = _arguments(wanted, "torch")
    if (fused or graph) and fuses(wanted):
        own["fused"] = True
    if graph and wanted.name != "sgd":
        own["capturable"] = True
    decays = wanted.weight_decay or wanted.name == "adamw"  # AdamW's default is not 0.
    return own | ({"weight_decay": wanted.weight_decay} if decays else {})


def keras_arguments(wanted: Optimizer) -> dict[str, Any]:
    """Returns all but the learning rate, the clipping and the accumulation."""
    if wanted.own_class:
        return dict(wanted.more)
    kind, own = KINDS[wanted.name], _arguments(wanted, "keras")
    own |= zip(("beta_1", "beta_2"), own.pop("betas", ()), strict=False)
    if kind.squares_epsilon:
        own["epsilon"] **= 2
    own = {
        key: value for key, value in own.items() if (key, value) not in kind.fixed_in_keras.items()
    }
    return own | ({"weight_decay": wanted.weight_decay} if wanted.weight_decay else {})
