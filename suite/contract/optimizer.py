"""How gradients become updates. The schedule here is the NumPy reference's."""

import hashlib
import math
from dataclasses import dataclass, field, fields
from typing import Any

from suite.contract.code_model import Code, ModelSource

#: These have fused kernels, each framework's definition in the other, and one in NumPy.
USUAL = ("adam", "adamw", "sgd", "rmsprop")
#: A schedule lasts so many epochs, unless it says otherwise.
DECAY_EPOCHS = 10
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
    #: Its further arguments. With `own_class`, which only the `convention` has, that is all.
    more: tuple[tuple[str, Any], ...] = ()
    own_class: ModelSource | None = None
    #: For the schedule "own": shares of the learning rate, each for `decay_steps` updates.
    shares: tuple[float, ...] = field(default=(), repr=False)
    #: The origins of the weights that it trains, or none for all, and the number of its update.
    weights: frozenset[str] = field(default=frozenset(), repr=False)
    update: int = 0
    #: The step's other groups of weights, each with its optimizer. They accumulate as this one.
    others: tuple["Optimizer", ...] = ()

    @property
    def groups(self) -> tuple["Optimizer", ...]:
        return self, *self.others

    @property
    def updates(self) -> list[list["Optimizer"]]:
        """The groups that each of a step's losses trains."""
        count = 1 + max(group.update for group in self.groups)
        return [[each for each in self.groups if each.update == n] for n in range(count)]

    def trained(self, code: Code | None) -> list[str]:
        """Names a port's tensors that are in this group, if it has only some of them."""
        tensors = code.tensors if code else ()
        return [tensor.name for tensor in tensors if tensor.pieces[0].origin in self.weights]

    @property
    def all_usual(self) -> bool:
        return all(group.is_usual for group in self.groups)

    @property
    def is_usual(self) -> bool:
        return self.name in USUAL and not (self.more or self.own_class)

    @property
    def couples_decay(self) -> bool:
        """Whether torch would add the weight decay to the gradient, and it matters."""
        same = self.name == "adamw" or (self.name == "sgd" and not self.momentum)
        return self.weight_decay > 0 and not same

    @property
    def is_scheduled(self) -> bool:
        return self.lr_schedule != "constant" or self.warmup_steps > 0

    @property
    def disagreements(self) -> list[str]:
        """The parts of this recipe with which torch's optimizer and Keras' train differently."""
        parts = {
            "momentum under a changing learning rate": self.momentum > 0 and self.is_scheduled,
            "weight decay": self.couples_decay,
            "epsilon": self.name in {*USUAL} - {"sgd"} and self.epsilon > _SMALL_EPSILON,
        }
        return [part for part, differs in parts.items() if differs]

    @property
    def extras(self) -> dict[str, str | float]:
        """The settings beyond the `BASIC` ones that differ from their defaults."""
        own = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in BASIC}
        own = {key: value for key, value in own.items() if value != getattr(Optimizer, key)}
        plain = {key: v for key, v in own.items() if isinstance(v, str | int | float)}
        plain |= {key: v if isinstance(v, int | float) else str(v) for key, v in self.more}
        if self.others:
            plain |= {"updates": len(self.updates), "groups": len(self.groups)}
        if self.others or self.shares:
            facts = [(each, each.shares, sorted(each.weights)) for each in self.groups]
            plain["digest"] = hashlib.sha256(ascii(facts).encode()).hexdigest()[:8]
        return plain

    @property
    def is_basic(self) -> bool:
        plain = self.name == "adamw" or (self.name != "rmsprop" and not self.weight_decay)
        return plain and self.is_usual and self.extras.keys() <= {"convention"}

    def rate(self, updates: int) -> float:
        """Returns the learning rate of the update that follows so many."""
        if self.shares:
            place = min(updates // self.decay_steps, len(self.shares) - 1)
            return self.learning_rate * self.shares[place]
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
