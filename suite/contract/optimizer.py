"""How gradients become updates. The schedule here is the NumPy reference's."""

import math
from dataclasses import dataclass, fields

OPTIMIZERS = ("adam", "adamw", "sgd", "rmsprop")
SCHEDULES = ("constant", "cosine", "linear", "step")
#: Every implementation obeys these fields. The others are for those that take the whole recipe.
BASIC = ("name", "learning_rate", "momentum", "weight_decay", "beta1", "beta2", "epsilon")
#: Up to this epsilon, the larger of the frameworks' defaults for Adam, its place hardly matters.
_SMALL_EPSILON = 1e-7


@dataclass(frozen=True)
class Optimizer:
    name: str = "adam"
    learning_rate: float = 1e-3
    momentum: float = 0.0
    weight_decay: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    nesterov: bool = False
    #: The share of RMSprop's mean square that an update keeps.
    rho: float = 0.99
    no_bias_decay: bool = False
    lr_schedule: str = "constant"
    #: These two count updates, and each update takes the mean gradient of `accumulate` batches.
    warmup_steps: int = 0
    decay_steps: int = 0
    accumulate: int = 1
    clip_norm: float = 0.0
    #: The API whose definition every contender follows, if there are `disagreements`.
    convention: str = ""

    @property
    def is_scheduled(self) -> bool:
        return self.lr_schedule != "constant" or self.warmup_steps > 0

    @property
    def disagreements(self) -> list[str]:
        """The parts of this recipe with which torch's optimizer and Keras' train differently."""
        rmsprop, momentum = self.name == "rmsprop", self.momentum > 0
        parts = {
            "momentum under a changing learning rate": momentum and self.is_scheduled,
            "weight decay": (momentum or rmsprop) and self.weight_decay > 0,
            "epsilon": self.name != "sgd" and self.epsilon > _SMALL_EPSILON,
        }
        return [part for part, differs in parts.items() if differs]

    @property
    def extras(self) -> dict[str, str | float]:
        """The settings beyond the `BASIC` ones that differ from their defaults."""
        own = ((field, getattr(self, field.name)) for field in fields(self))
        return {f.name: value for f, value in own if f.name not in BASIC and value != f.default}

    @property
    def is_basic(self) -> bool:
        plain = self.name == "adamw" or (self.name != "rmsprop" and not self.weight_decay)
        return plain and self.extras.keys() <= {"convention"}

    def rate(self, updates: int) -> float:
        """Returns the learning rate of the update that follows so many."""
        if updates < self.warmup_steps:
            return self.learning_rate * updates / self.warmup_steps
        progress = (updates - self.warmup_steps) / (self.decay_steps or math.inf)
        shares = {
            "constant": 1.0,
            "cosine": math.cos(math.pi / 2 * min(progress, 1)) ** 2,
            "linear": max(1 - progress, 0),
            "step": 0.1 ** int(progress),
        }
        return self.learning_rate * shares[self.lr_schedule]
