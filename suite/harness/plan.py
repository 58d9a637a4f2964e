"""Turns settings into a workload and contenders. Bad input is found here, before any trial."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.contract import Dataset, Device, Network, Optimizer, Workload
from suite.contract.network import walk
from suite.contract.options import IMPLEMENTATIONS, implementation
from suite.data.named import SAMPLE
from suite.data.prepare import prepare
from suite.errors import BadInput
from suite.harness import environments, machine
from suite.harness.contenders import Contender, parse_contenders
from suite.harness.devices import Choice, find_device, parse_device
from suite.harness.fitting import fit_options
from suite.harness.schedule import StoppingRule
from suite.harness.settings import Settings
from suite.harness.user_models import check_references, inspect_code
from suite.models.files import build_network, choose_optimizer, read_model_file
from suite.models.schema import OptimizerEntry
from suite.text import format_bytes

FULL_SIZE = 60_000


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

    @property
    def epochs(self) -> int:
        return self.settings.epochs or 3


class Planner:
    """Remembers what is slow to find out, for the runs of one command."""

    def __init__(self) -> None:
        self.devices: dict[str, Choice] = {}
        self.datasets: dict[object, tuple[Dataset, list[str]]] = {}
        self.inspected: dict[object, Network] = {}

    def plan(self, settings: Settings) -> Plan:
        contenders = [
            replace(c, python=c.given_python or environments.interpreter(c.implementation))
            for c in parse_contenders(settings.contenders or default_contenders(settings))
        ]
        wanted = parse_device(settings.device)
        check_references(settings, contenders)
        if settings.model:
            read_model_file(settings.model)
        # Problems with the data or a model file are quicker to find than the devices are.
        data, _ = self.dataset(settings, "cpu")
        if not (settings.torch_model or settings.keras_model):
            self.model(settings, data)
        if wanted not in self.devices:
            self.devices[wanted] = find_device(wanted, contenders)
        choice = self.devices[wanted]
        data, notices = self.dataset(settings, choice.device.id)
        notices = [*notices, *data.notices, *filter(None, [choice.notice])]
        model, optimizer = self.model(settings, data)
        workload = Workload(
            data, model, optimizer, settings.batch_size, settings.precision, settings.seed
        )
        _refuse_impossible_batches(workload, choice.device)
        fitted = [fit_options(c, workload, choice.device, settings, notices) for c in contenders]
        rule = StoppingRule(settings.resolution, 60 * (settings.max_minutes or 5), settings.rounds)
        return Plan(settings, workload, choice.device, tuple(fitted), tuple(notices), rule)

    def dataset(self, settings: Settings, device: str) -> tuple[Dataset, list[str]]:
        source, flags = settings.data, settings.data_flags()
        key = (source if isinstance(source, str) else id(source), flags, source is None and device)
        if key not in self.datasets:
            notices = []
            if source is None:
                # On an accelerator, the sample's epochs are too short to time.
                source = SAMPLE if device == "cpu" else "fashion-mnist"
                flags = replace(flags, repeat=device == "cpu" and flags.samples is not None)
            try:
                data = prepare(source, flags).dataset
            except BadInput:
                if settings.data is not None or source == SAMPLE:
                    raise
                flags = replace(flags, samples=flags.samples or FULL_SIZE, repeat=True)
                data = prepare(SAMPLE, flags).dataset
                notices.append("Fashion-MNIST could not be downloaded, so its sample stands in.")
            self.datasets[key] = data, notices
        return self.datasets[key]

    def model(self, settings: Settings, data: Dataset) -> tuple[Network, Optimizer]:
        if settings.torch_model or settings.keras_model:
            key = (settings.torch_model, settings.keras_model, data.shape, data.classes)
            if key not in self.inspected:
                self.inspected[key] = inspect_code(settings, data)
            model, entry = self.inspected[key], OptimizerEntry()
        else:
            file = read_model_file(settings.model or ("mlp" if len(data.shape) == 1 else "convnet"))
            model, entry = build_network(file, data.shape, len(data.classes)), file.optimizer
        _refuse_too_many_parameters(model)
        return model, choose_optimizer(entry, settings.optimizer, settings.learning_rate)


def default_contenders(settings: Settings) -> Sequence[str]:
    if settings.torch_model and not settings.keras_model:
        return ("pure_torch", "pure_torch:tuned", "pure_torch:pipeline=per_sample")
    return usable_implementations(settings)


def usable_implementations(settings: Settings) -> list[str]:
    given = {"torch": settings.torch_model, "keras": settings.keras_model}
    return [n for n in IMPLEMENTATIONS if given[implementation(n).api] or not any(given.values())]


def _refuse_too_many_parameters(model: Network) -> None:
    # The float64 reference holds weights, their start, gradients and two moments.
    if (needed := 48 * model.parameters) > (free := machine.available_bytes()):
        largest = max(walk(model.layers), key=lambda layer: layer.parameters)
        raise BadInput(
            f"Model {model.name} has {model.parameters:,} parameters, {largest.parameters:,} of "
            f"them in {largest.name}. That needs {format_bytes(needed)} of memory, and "
            f"{format_bytes(free)} is free. Make that layer narrower, or pool before it."
        )


def _refuse_impossible_batches(workload: Workload, device: Device) -> None:
    model, layers = workload.model, list(walk(workload.model.layers))
    batch = min(workload.batch_size, workload.data.samples)
    largest = max(layers, key=lambda layer: math.prod(layer.output_shape))
    if (needed := 4 * batch * math.prod(largest.output_shape)) > (
        device.free_bytes or machine.available_bytes()
    ):
        raise BadInput(
            f"Model {model.name}: one batch's output of {largest.name} needs "
            f"{format_bytes(needed)}, more than is free. Lower --batch-size or --image-size."
        )
    if 1 in (batch, workload.data.samples % batch):
        for layer in layers:
            if layer.kind == "batch_norm" and math.prod(layer.input_shape[:-1]) == 1:
                raise BadInput(
                    f"A batch would hold one sample, and {layer.name} cannot normalise a single "
                    "value. Change --batch-size or --samples by one."
                )
