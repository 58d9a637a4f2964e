"""The optimizer's class and arguments in torch and in Keras, for trainers and scripts alike."""

from typing import Any

from suite.contract.optimizer import Optimizer
from suite.contract.options import Options

#: The class has the same name in `torch.optim` and in `keras.optimizers`.
CLASS_NAMES = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD", "rmsprop": "RMSprop"}


def base_name(wanted: Optimizer) -> str:
    """Names the class that a replacement extends. Keras' AdamW is its Adam with a decay."""
    return CLASS_NAMES[wanted.name].removesuffix("W")


def keras_torch_fuses(wanted: Optimizer, options: Options) -> bool:
    """Whether the option `fused` gives Keras one of torch's fused kernels."""
    if not options["fused"] or wanted.name == "rmsprop":
        return False
    if options["compile"] != "off":  # The compiler fuses the update, and cannot trace those.
        return False
    # Adam's epsilon is computed on the host, so a graph would freeze it.
    return wanted.name == "sgd" or not options["graph"]


def torch_arguments(wanted: Optimizer, fused: bool, graph: bool) -> dict[str, Any]:
    """Returns all but the learning rate. Without `fused`, the choice of kernels is torch's."""
    by_name: dict[str, dict[str, Any]] = {
        "sgd": {"momentum": wanted.momentum, "nesterov": wanted.nesterov},
        "rmsprop": {"alpha": wanted.rho, "eps": wanted.epsilon, "momentum": wanted.momentum},
    }
    own = by_name.get(wanted.name, {"betas": (wanted.beta1, wanted.beta2), "eps": wanted.epsilon})
    if (fused or graph) and wanted.name != "rmsprop":
        own["fused"] = True
    if graph and wanted.name != "sgd":
        own["capturable"] = True
    decays = wanted.weight_decay or wanted.name == "adamw"  # AdamW's default is not 0.
    return own | ({"weight_decay": wanted.weight_decay} if decays else {})


def keras_arguments(wanted: Optimizer) -> dict[str, Any]:
    """Returns all but the learning rate. RMSprop's epsilon is under the root, unlike torch's."""
    by_name: dict[str, dict[str, Any]] = {
        "sgd": {"momentum": wanted.momentum, "nesterov": wanted.nesterov},
        "rmsprop": {"rho": wanted.rho, "epsilon": wanted.epsilon**2, "momentum": wanted.momentum},
    }
    adam = {"beta_1": wanted.beta1, "beta_2": wanted.beta2, "epsilon": wanted.epsilon}
    shared = {
        "weight_decay": wanted.weight_decay,
        "global_clipnorm": wanted.clip_norm,
        "gradient_accumulation_steps": wanted.accumulate if wanted.accumulate > 1 else None,
    }
    return by_name.get(wanted.name, adam) | {key: value for key, value in shared.items() if value}
