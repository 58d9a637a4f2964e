"""The reference's optimizer, in NumPy, with both torch's definitions and Keras'."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field

import numpy as np

from suite.contract import Optimizer, Weights
from suite.contract.code_model import Code

#: The most values of one tensor that are updated at a time.
_CHUNK = 1 << 18


#: Takes a group, its weights and their gradients, and the learning rate. It updates in place.
Rule = Callable[[Optimizer, Weights, Weights, float], None]


@dataclass
class NumpyOptimizer:
    settings: Optimizer
    #: The contender's API. It counts only if the settings have no `convention`.
    api: str
    weights: Weights
    exempt_from_decay: Container[str]
    #: Whether to round each weight to float32, as contenders must.
    rounds: bool
    code: Code | None = None
    #: For the optimizers that are not written out here.
    other_rule: Rule | None = None
    batches: int = 0
    sums: dict[int, Weights] = field(default_factory=dict)
    moments: dict[tuple[int, str], np.ndarray] = field(default_factory=dict)

    def trained_by(self, update: int) -> list[str]:
        """Lists the update's weights, or none if it trains all."""
        return [
            name for group in self.settings.updates[update] for name in group.trained(self.code)
        ]

    def apply(self, gradients: Weights, update: int = 0) -> None:
        """Takes one batch's gradients, and empties that dictionary to free their memory."""
        self.batches += not update
        groups, sums = self.settings.updates[update], self.sums.setdefault(update, {})
        while gradients:
            name, gradient = gradients.popitem()
            sums[name] = sums[name] + gradient if name in sums else gradient
        if self.batches % self.settings.accumulate:
            return
        scale, step = 1 / self.settings.accumulate, self.batches // self.settings.accumulate
        if most := groups[0].clip_norm:
            norm = scale * math.hypot(*(np.linalg.norm(g.ravel()) for g in sums.values()))
            scale *= most / max(norm, most)
        for group in groups:
            names = [name for name in group.trained(self.code) or [*sums] if name in sums]
            if group.is_usual:
                for name in names:
                    self._in_chunks(group, name, sums.pop(name), scale, step)
            else:
                assert self.other_rule
                own = {name: scale * sums.pop(name) for name in names}
                self.other_rule(group, self.weights, own, group.rate(step - 1))
            for name in names if self.rounds else ():
                self.weights[name][...] = self.weights[name].astype(np.float32)

    def _in_chunks(
        self, group: Optimizer, name: str, gradient: np.ndarray, scale: float, step: int
    ) -> None:
        if (key := (group.update, name)) not in self.moments:
            self.moments[key] = np.zeros((2, *gradient.shape), np.float32)
        moments = self.moments[key][0, ...], self.moments[key][1, ...]
        arrays = np.atleast_1d(self.weights[name], gradient, *moments)
        parts = (np.array_split(each, 1 + gradient.size // _CHUNK) for each in arrays)
        decay = 0 if name in self.exempt_from_decay else group.weight_decay
        for weight, part, first, second in zip(*parts, strict=True):
            self._update(group, step, weight, scale * part, (first, second), decay)

    def _update(
        self,
        o: Optimizer,
        step: int,
        weight: np.ndarray,
        gradient: np.ndarray,
        moments: tuple[np.ndarray, np.ndarray],
        decay: float,
    ) -> None:
        """Takes one step in place."""
        first, second = moments
        keras = (o.convention or self.api) == "keras"
        rate = o.rate(step - 1)
        if keras or o.name == "adamw":
            weight *= 1 - rate * decay
        else:
            gradient = gradient + decay * weight
        if o.name in ("adam", "adamw"):
            first += (1 - o.beta1) * (gradient - first)
            second += (1 - o.beta2) * (gradient**2 - second)
            correction = math.sqrt(1 - o.beta2**step)
            epsilon = o.epsilon / correction if keras else o.epsilon
            weight -= rate * first / (1 - o.beta1**step) / (np.sqrt(second) / correction + epsilon)
            return
        if o.name == "rmsprop":
            second += (1 - o.rho) * (gradient**2 - second)
            root = np.sqrt(second + o.epsilon**2) if keras else np.sqrt(second) + o.epsilon
            gradient = gradient / root
        # Keras applies the learning rate before the momentum, and torch after it.
        before, after = (rate, 1.0) if keras else (1.0, rate)
        first[...] = o.momentum * first + before * gradient
        weight -= after * (o.momentum * first + before * gradient if o.nesterov else first)
