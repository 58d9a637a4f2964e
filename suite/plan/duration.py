"""How many samples fit into a run's time, from the size of its model alone.

The figures are fitted to stock contenders on two cores, and are good to about a factor of two. They
measure nothing, so the same command always gets the same data. A run that turns out faster spends
the rest on more rounds.
"""

import math
from dataclasses import dataclass

from suite.contract import CodeModel, Device, Model
from suite.plan import machine
from suite.plan.plan import timed_epochs
from suite.plan.settings import Settings

#: Synthetic data is sized for this many rounds, so that five still fit if the estimate is off.
_AMPLE_ROUNDS = 10
_MAX_SAMPLES, _MAX_VALUES = 60_000, 250_000_000


@dataclass(frozen=True)
class Duration:
    model: Model
    device: Device
    batch_size: int
    contenders: int
    #: In each trial, with the first.
    epochs: int

    def step_s(self) -> float:
        values, layers = sum(f.values for f in self.model.footprints), len(self.model.footprints)
        sample_s = self.model.flops_per_sample / 70e9 + values * 4e-9
        on_two_cores = self.batch_size * sample_s + self.model.parameters * 1e-8
        speed = (machine.cores() / 2) ** 0.7 if self.device.id == "cpu" else 50
        return on_two_cores / speed + 1e-3 + 1e-4 * layers

    def total_s(self, samples: int, rounds: int) -> float:
        layers = len(self.model.footprints)
        start_s = 3 + 0.04 * layers
        # Parity builds the model twice, and trains a reference.
        parity_s = self.contenders * (
            2 * start_s + 0.1 * layers * isinstance(self.model, CodeModel)
        )
        epochs_s = self.epochs * self.step_s() * samples / self.batch_size
        return parity_s + rounds * self.contenders * (start_s + epochs_s)

    def samples_within(self, budget_s: float, rounds: int) -> int:
        """In whole batches. 0 if not even one fits."""
        fixed_s = self.total_s(0, rounds)
        batch_s = self.total_s(self.batch_size, rounds) - fixed_s
        return self.batch_size * max(0, int((budget_s - fixed_s) / batch_s))


def synthetic_samples(
    model: Model, device: Device, settings: Settings, contenders: int, budget_s: float
) -> int:
    """In whole batches, and at least one."""
    size, epochs = settings.batch_size, 1
    most = min(_MAX_SAMPLES, _MAX_VALUES // math.prod(model.input_shape))
    for _ in range(2):  # The number of timed epochs depends on their length.
        duration = Duration(model, device, size, contenders, 1 + epochs)
        samples = min(duration.samples_within(budget_s, settings.rounds or _AMPLE_ROUNDS), most)
        epochs = timed_epochs(settings, device, contenders, samples * model.flops_per_sample)
    return max(2, size * max(1, samples // size))
