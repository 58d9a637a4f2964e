"""The Plan: everything that is decided about a run before it starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from suite.contract import Device, Options, Workload
from suite.contract.registry import implementation
from suite.data.built_in import is_public
from suite.plan import energy, nvml
from suite.plan.contenders import Contender
from suite.plan.duration import Duration, steps_to_time, timed_epochs
from suite.plan.rounds import StoppingRule
from suite.plan.settings import Settings
from suite.workers.jobs import Assignment


@dataclass(frozen=True)
class Plan:
    settings: Settings
    workload: Workload
    device: Device
    contenders: tuple[Contender, ...]
    notices: tuple[str, ...]
    rule: StoppingRule
    #: If the machine has a GPU and the run does not use it: why, and the remedy.
    unused_gpu: str | None = None
    #: What the user's code asks for and the run does not do.
    left_out: tuple[str, ...] = ()
    #: Compare each contender with the first one only.
    against_first: bool = False
    #: In each trial, also time the input pipeline without training.
    also_time_loading: bool = False
    #: Measure start-up in every round, so that the whole job's time gets a confidence interval.
    always_time_startup: bool = False
    #: In each trial, profile an epoch after the timed ones.
    profile: bool = False
    #: If it is not 0, a trial's epochs are cut to so many steps, and their times scaled up.
    timed_steps: int = 0

    @property
    def has_public_data(self) -> bool:
        return not self.settings.script and is_public(self.settings.data)

    @property
    def gpus(self) -> Sequence[nvml.Gpu]:
        return nvml.gpus_for(self.device, max(self.settings.replicas))

    @cached_property
    def meter(self) -> energy.Meter | None:
        """Other nodes' energy is not read, and nor are GPUs that cannot be told from the run's."""
        ours = self.settings.nodes == 1 and len(self.gpus) <= max(self.settings.replicas)
        return energy.meter_for(self.device.id, self.gpus) if ours else None

    @property
    def one_process_at_a_time(self) -> bool:
        return any(gpu.exclusive for gpu in self.gpus)

    @property
    def compared_as_logits(self) -> bool:
        return any(code.compared_as_logits for code in self.workload.model.code.values())

    @property
    def epochs(self) -> int:
        model, samples = self.workload.model, self.timed_samples
        return timed_epochs(self.settings, self.device, len(self.contenders), model, samples)

    @property
    def timed_samples(self) -> int:
        return self.timed_steps * self.workload.batch_size or self.workload.data.samples

    @property
    def epoch_scale(self) -> float:
        """A whole epoch's length, in epochs of a trial."""
        return self.workload.data.samples / self.timed_samples

    def cut_to_steps(self) -> "Plan":
        """Have trials time a few steps, if whole epochs would overrun the time limit.

        An input pipeline that waits for files or processes has costs that a few steps do not show.
        """
        workload, rule, count = self.workload, self.rule, len(self.contenders)
        turns = {implementation(c.implementation).finest_turn(c.options) for c in self.contenders}
        if self.settings.epochs or self.settings.load_only or workload.inference:
            return self
        if workload.data.loader or turns != {"slices"}:
            return self
        duration = Duration(
            workload.model, self.device, workload.batch_size, count, 1 + self.epochs
        )
        steps = steps_to_time(duration, workload, rule, self.settings.quick)
        return replace(self, timed_steps=steps)

    @property
    def epoch_flops(self) -> int:
        return self.workload.flops_per_sample * self.workload.data.samples

    @property
    def timeout_s(self) -> float:
        """How long a worker may make no progress before it counts as hung."""
        # Ten minutes to start and compile, and an epoch at 1 GFLOP/s and 20 steps a second.
        slow_epoch_s = self.epoch_flops / 1e9 + self.workload.steps_per_epoch / 20
        return self.settings.timeout or 600 + slow_epoch_s

    def named_options(self, contender: Contender) -> Options:
        """Return the options that the contender or a flag sets, without defaults or presets."""
        by_flag = implementation(contender.implementation).from_flags(self.settings.options())
        return {**by_flag, **contender.given}

    def assignment(self, contender: Contender) -> Assignment:
        workload = replace(self.workload, replicas=contender.replicas)
        if implementation(contender.implementation).store(contender.options) != "loader":
            workload = replace(workload, data=replace(workload.data, loader=None))
        return Assignment(contender.implementation, contender.options, self.device.id, workload)

    def trial_assignment(self, contender: Contender) -> Assignment:
        whole = self.assignment(contender)
        if not self.timed_steps:
            return whole
        data = whole.workload.data.subsampled(self.timed_samples)
        return replace(whole, workload=replace(whole.workload, data=data))
