"""What is told of a script's progress, whichever framework it trains with."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

PHASES = LOADING, TRAINING, REST = "loading", "training", "rest"


class Observer:
    """A job ends from inside one of these calls, so that no more of the script runs."""

    def __init__(self) -> None:
        #: The implementation whose framework trains, and one of the weights that it trains.
        self.implementation = ""
        self.weight: Any = None
        #: The variables of the `speedups.py` under which it runs, if any.
        self.speedups: dict[str, Any] = {}
        #: For torch code: the calls of optimizers so far, and how many of them make a step.
        self.updates, self.period = 0, 1
        #: Whether it has used the network before it trained, and whether it has tried to since.
        self.has_downloaded = self.was_cut_off = False
        #: The seconds that each phase has taken.
        self.spent: dict[str, float] = defaultdict(float)
        self.phase, self.since = REST, time.perf_counter()

    def enter(self, phase: str) -> str:
        """Returns the phase that ends."""
        before, now = self.phase, time.perf_counter()
        self.spent[before] += now - self.since
        self.phase, self.since = phase, now
        return before

    def on_fit(self, model: Any, given: dict[str, Any], fit: Callable[..., Any]) -> None:
        """Keras' `fit` is about to run with these arguments."""

    def on_batch(self, loader: Any) -> None:
        """This DataLoader has given a batch."""

    def on_backward(self, loss: Any) -> None:
        """Torch code computes gradients, so its time since the last batch is training."""
        self.phase = TRAINING

    def on_update(self, optimizer: Any) -> None:
        """An optimizer of torch has updated its weights."""
        self.updates += 1
        if not self.updates % self.period:
            self.on_step(self.updates // self.period)

    def on_step(self, done: int) -> None:
        """The script is between two steps, and has taken so many."""

    def on_end(self) -> None:
        """The script has ended by itself. If this returns, it is run again."""
        self.updates += -self.updates % self.period
