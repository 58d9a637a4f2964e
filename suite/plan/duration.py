"""Estimates a run's duration from the size of its model, and sizes the run to its time limit.

The figures are fitted to stock contenders on two cores, and are good to about a factor of two. They
measure nothing, so the same command always gets the same data. A run that turns out faster spends
the rest on more rounds.
"""

import math
from dataclasses import dataclass

from suite.contract import Device, Model, Workload
from suite.plan.rounds import StoppingRule
from suite.plan.settings import Settings
from suite.workers import limits

#: Synthetic data is sized for this many rounds, so that five still fit if the estimate is off.
_AMPLE_ROUNDS = 10
_MAX_SAMPLES, _MAX_VALUES = 60_000, 250_000_000
#: The default workload is above this, so the default run times one epoch in each trial.
_LONG_EPOCH_FLOPS = 3e10
#: The time of the steps that stand for a long epoch, which must have this many times as many.
_STEPS_S, _FEWEST_PARTS = 1.5, 3
_QUICK_STEPS_S = 0.3


@dataclass(frozen=True)
class Duration:
    model: Model
    device: Device
    batch_size: int
    contenders: int
    #: The epochs of each trial, the warm-up epoch included.
    epochs: int

    def step_s(self) -> float:
        if self.model.script:
            return self.model.script.step_s
        values = sum(layer.values for layer in self.model.footprints)
        sample_s = self.model.flops_per_sample / 70e9 + values * 4e-9
        on_two_cores = self.batch_size * sample_s + self.model.parameters * 1e-8
        speed = (limits.cores() / 2) ** 0.7 if self.device.id == "cpu" else 50
        return on_two_cores / speed + 1e-3 + 1e-4 * len(self.model.footprints)

    def race_s(self) -> float:
        """Return each implementation's time for the race that picks its `tuned` options."""
        compiling_s = 0 if self.device.id == "cpu" else 45  # On a GPU, compiling often pays.
        return 15 + compiling_s + 0.3 * len(self.model.footprints) + 30 * self.step_s()

    def total_s(self, samples: int, rounds: int) -> float:
        layers = len(self.model.footprints)
        start_s = 3 + 0.04 * layers
        # Parity builds the model twice, and trains a reference.
        reference_s = 0.1 * layers if self.model.code else 0
        parity_s = self.contenders * (2 * start_s + reference_s)
        epochs_s = self.epochs * self.step_s() * samples / self.batch_size
        return parity_s + rounds * self.contenders * (start_s + epochs_s)

    def samples_within(self, budget_s: float, rounds: int) -> int:
        """Return how many samples fit into the budget, in whole batches. It may be none."""
        fixed_s = self.total_s(0, rounds)
        batch_s = self.total_s(self.batch_size, rounds) - fixed_s
        return self.batch_size * max(0, int((budget_s - fixed_s) / batch_s))


def timed_epochs(
    settings: Settings, device: Device, contenders: int, model: Model, samples: int
) -> int:
    """Return how many epochs each trial times.

    Taking turns cancels the noise between epochs, but not that between processes. So where an
    epoch takes about as long as starting a worker, time is better spent on more rounds. But a
    process's second step is still a tenth slower, so an epoch of one step is too short a warm-up.
    """
    if settings.mode == "inference":  # Its turns are whole epochs, which cancel less noise.
        return settings.epochs or 5
    if settings.quick:
        return settings.epochs or 2
    in_turns = settings.schedule == "turns" and contenders > 1
    long = device.id == "cpu" and samples * model.flops_per_sample > _LONG_EPOCH_FLOPS
    long &= samples >= 2 * settings.batch_size
    return settings.epochs or (1 if in_turns and long and not settings.load_only else 3)


def steps_to_time(duration: Duration, workload: Workload, rule: StoppingRule, quick: bool) -> int:
    """Return how many steps are to stand for an epoch, or 0 to time whole epochs."""
    group, samples = workload.optimizer.accumulate, workload.data.samples
    wanted_s = _QUICK_STEPS_S if quick else _STEPS_S
    steps = group * math.ceil(max(2, wanted_s / duration.step_s()) / group)
    too_long = quick or duration.total_s(samples, rule.min_rounds) > rule.budget_s
    return steps if too_long and _FEWEST_PARTS * steps * workload.batch_size <= samples else 0


def synthetic_samples(
    model: Model, device: Device, settings: Settings, contenders: int, budget_s: float
) -> int:
    """Return how many samples to generate: whole batches that fit the budget, at least one."""
    size, epochs = settings.batch_size, 1
    most = min(_MAX_SAMPLES, _MAX_VALUES // math.prod(model.input_shape))
    for _ in range(2):  # The number of timed epochs depends on their length.
        duration = Duration(model, device, size, contenders, 1 + epochs)
        samples = min(duration.samples_within(budget_s, settings.rounds or _AMPLE_ROUNDS), most)
        epochs = timed_epochs(settings, device, contenders, model, samples)
    return max(2, size * max(1, samples // size))
