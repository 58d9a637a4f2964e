"""The optimizer's arguments and the schedule, in torch and in Keras.

Trainers and take-home scripts both use these. Each function imports its own framework, if any.
"""

import math
from typing import Any

from suite.contract.optimizer import Optimizer

#: The class has the same name in `torch.optim` and in `keras.optimizers`.
CLASS_NAMES = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD", "rmsprop": "RMSprop"}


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
    return own | {"weight_decay": wanted.weight_decay}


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


def torch_schedule(optimizer: Any, kind: str, warmup_steps: int, decay_steps: int) -> Any:
    """Call its `step` after each update."""
    from torch.optim.lr_scheduler import LambdaLR

    def share(step: int) -> float:
        if step < warmup_steps or kind == "constant":
            return min(1, step / warmup_steps)
        progress = (step - warmup_steps) / decay_steps
        if kind == "step":
            return 0.1 ** math.floor(progress)
        progress = min(progress, 1)
        return 1 - progress if kind == "linear" else (1 + math.cos(math.pi * progress)) / 2

    return LambdaLR(optimizer, share)


def keras_schedule(
    peak: float, kind: str, warmup_steps: int, decay_steps: int, accumulate: int
) -> Any:
    """Of Keras' own schedules only one has a warm-up, and all count batches in place of updates."""
    from keras import ops, optimizers

    class Schedule(optimizers.schedules.LearningRateSchedule):
        def __call__(self, batches: Any) -> Any:
            step = ops.floor_divide(batches, accumulate)
            rate = peak
            if warmup_steps:
                rate *= ops.minimum(ops.cast(step, "float32") / warmup_steps, 1.0)
            past = ops.maximum(step - warmup_steps, 0)
            if kind == "step":
                return rate * ops.power(0.1, ops.cast(past // decay_steps, "float32"))
            if kind == "constant":
                return rate
            progress = ops.minimum(ops.cast(past, "float32") / decay_steps, 1.0)
            cosine = kind == "cosine"
            return rate * ((1 + ops.cos(math.pi * progress)) / 2 if cosine else 1 - progress)

        def get_config(self) -> dict[str, Any]:
            return {}

    return Schedule()
