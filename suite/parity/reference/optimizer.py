"""The reference's optimizer, in NumPy, with both torch's definitions and Keras'."""

import math
from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np

from suite.contract import Optimizer, Weights

#: The most values of one tensor that are updated at a time.
_CHUNK = 1 << 18


@dataclass
class NumpyOptimizer:
    settings: Optimizer
    #: The contender's API. It counts only if the settings have no `convention`.
    api: str
    weights: Weights
    exempt_from_decay: Container[str]
    #: Whether to round each weight to float32, as contenders must.
    rounds: bool
    batches: int = 0
    sums: Weights = field(default_factory=dict)
    moments: Weights = field(default_factory=dict)

    def apply(self, gradients: Weights) -> None:
        """Takes one batch's gradients, and empties that dictionary to free their memory."""
        o, self.batches = self.settings, self.batches + 1
        while gradients:
            name, gradient = gradients.popitem()
            self.sums[name] = self.sums[name] + gradient if name in self.sums else gradient
        if self.batches % o.accumulate:
            return
        scale = 1 / o.accumulate
        if o.clip_norm:
            norm = scale * math.hypot(*(np.linalg.norm(g.ravel()) for g in self.sums.values()))
            scale *= o.clip_norm / max(norm, o.clip_norm)
        while self.sums:
            name, gradient = self.sums.popitem()
            if name not in self.moments:
                self.moments[name] = np.zeros((2, *gradient.shape), np.float32)
            moments = self.moments[name][0, ...], self.moments[name][1, ...]
            arrays = np.atleast_1d(self.weights[name], gradient, *moments)
            parts = (np.array_split(each, 1 + gradient.size // _CHUNK) for each in arrays)
            decay = 0 if name in self.exempt_from_decay else o.weight_decay
            for weight, part, first, second in zip(*parts, strict=True):
                self._update(weight, scale * part, first, second, decay)
                if self.rounds:
                    weight[...] = weight.astype(np.float32)

    def _update(
        self,
        weight: np.ndarray,
        gradient: np.ndarray,
        first: np.ndarray,
        second: np.ndarray,
        decay: float,
    ) -> None:
        """Takes one step in place. `first` and `second` are the moments."""
        o = self.settings
        keras = (o.convention or self.api) == "keras"
        step = self.batches // o.accumulate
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
