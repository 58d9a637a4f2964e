"""A run as it will be carried out, and the workloads that no run could carry out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.contract import COMPUTE_TYPES, Device, Model, Options, Workload
from suite.contract.registry import DEFAULTS, EXTRAS, implementation, missing
from suite.errors import BadInput
from suite.plan import machine, nvml
from suite.plan.contenders import Contender
from suite.plan.rounds import StoppingRule
from suite.plan.settings import Settings
from suite.text import format_bytes
from suite.workers.jobs import Assignment

_LONG_EPOCH_FLOPS = 3e10


@dataclass(frozen=True)
class Plan:
    settings: Settings
    workload: Workload
    device: Device
    contenders: tuple[Contender, ...]
    notices: tuple[str, ...]
    rule: StoppingRule
    #: Compare the others with the first contender alone.
    against_first: bool = False
    also_load: bool = False
    #: Measure start-up in every round, for an interval of the whole job's time.
    every_start_alone: bool = False
    #: A hint is wanted, within a time limit: nothing is tried twice, and there is no ceiling.
    hint: bool = False
    #: If the machine has a GPU and the run does not use it: why, and the remedy.
    unused_gpu: str | None = None

    @property
    def gpus(self) -> Sequence[nvml.Gpu]:
        return nvml.behind(self.device, max(self.settings.replicas))

    @property
    def one_process_at_a_time(self) -> bool:
        return any(gpu.exclusive for gpu in self.gpus)

    @property
    def epochs(self) -> int:
        return timed_epochs(self.settings, self.device, len(self.contenders), self.epoch_flops)

    @property
    def epoch_flops(self) -> int:
        return self.workload.model.flops_per_sample * self.workload.data.samples

    @property
    def patience_s(self) -> float:
        """Ten minutes to start and compile, and an epoch at 1 GFLOP/s and 20 steps a second."""
        slow_epoch_s = self.epoch_flops / 1e9 + self.workload.steps_per_epoch / 20
        return self.settings.timeout or 600 + slow_epoch_s

    def named_options(self, contender: Contender) -> Options:
        """Those that the contender or a flag asks for, and not a default or a preset."""
        by_flag = implementation(contender.implementation).from_flags(self.settings.options())
        return {**by_flag, **contender.given}

    def assignment(self, contender: Contender) -> Assignment:
        name, options = contender.implementation, contender.options
        workload = replace(self.workload, replicas=contender.replicas)
        return Assignment(name, options, self.device.id, workload)


def timed_epochs(settings: Settings, device: Device, contenders: int, epoch_flops: int) -> int:
    """Turns cancel the noise between epochs, and leave the luck of each process. So where an
    epoch takes about as long as starting a worker, time is better spent on more rounds."""
    in_turns = settings.schedule == "turns" and contenders > 1
    long = device.id == "cpu" and epoch_flops > _LONG_EPOCH_FLOPS
    return settings.epochs or (1 if in_turns and long and not settings.load_only else 3)


def _torch_alone(settings: Settings) -> bool:
    return bool(settings.torch_model) and not (settings.keras_model or settings.port)


def default_contenders(settings: Settings) -> Sequence[str]:
    if _torch_alone(settings):
        return ("pure_torch", "pure_torch:tuned", "pure_torch:pipeline=per_sample")
    return usable_implementations(settings)


def usable_implementations(settings: Settings) -> list[str]:
    given = {"torch": settings.torch_model, "keras": settings.keras_model}
    return [
        n
        for n in DEFAULTS
        if given[implementation(n).api] or settings.port or not any(given.values())
    ]


def further_contenders(settings: Settings) -> list[str]:
    """A notice for each installed extra that a run with the default contenders leaves out."""
    if settings.contenders or _torch_alone(settings):
        return []
    return [
        f"{name} is installed too. To add it, name all the contenders: "
        f"{' '.join([*default_contenders(settings), name])}."
        for name in EXTRAS
        if not missing(implementation(name))
    ]


def emulation(precision: str, device: Device) -> list[str]:
    """A notice, if the device is known to lack this precision."""
    if device.id == "cpu":
        lacks = (
            COMPUTE_TYPES[precision] != "float32" and machine.cpu_computes_in(precision) is False
        )
    else:
        lacks = (
            precision == "bfloat16" and bool(device.capability) and not device.is_ampere_or_later
        )
    notice = (
        f"This {device.name} has no {precision} arithmetic, so the frameworks emulate it. The "
        "ranking says nothing of hardware that has it."
    )
    return [notice] * lacks


def refuse_too_many_parameters(model: Model) -> None:
    # The float64 reference holds weights, their start, gradients and two moments.
    if (needed := 48 * model.parameters) > (free := machine.available_bytes()):
        largest = max(model.footprints, key=lambda layer: layer.parameters)
        raise BadInput(
            f"Model {model.name} has {model.parameters:,} parameters, {largest.parameters:,} of "
            f"them in {largest.name}. That needs {format_bytes(needed)} of memory, and "
            f"{format_bytes(free)} is free. Make that layer narrower, or pool before it."
        )


def refuse_impossible_batches(workload: Workload, device: Device) -> None:
    model, layers = workload.model, workload.model.footprints
    batch = min(workload.batch_size, workload.data.samples)
    largest = max(layers, key=lambda layer: layer.values)
    if (needed := 4 * batch * largest.values) > (device.free_bytes or machine.available_bytes()):
        raise BadInput(
            f"Model {model.name}: one batch's output of {largest.name} needs "
            f"{format_bytes(needed)}, more than is free. Lower --batch-size or --image-size."
        )
    replicas, sizes = workload.replicas, (batch, workload.data.samples % batch)
    if any(replicas.filled(size) == replicas.normalised_parts for size in sizes):
        for layer in layers:
            if layer.needs_two_samples:
                what = "A replica's share of a batch" if replicas else "A batch"
                raise BadInput(
                    f"{what} would hold one sample, and {layer.name} cannot normalise a single "
                    "value. Change --batch-size or --samples."
                )
