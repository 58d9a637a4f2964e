"""Asks each implementation which devices it finds, and chooses the one that a run uses."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from suite.contract import CPU, Device
from suite.contract.registry import implementation
from suite.contract.replicas import local_devices
from suite.errors import BadInput
from suite.frameworks.gpu_errors import torch_build_advice
from suite.plan import machine, nvml
from suite.plan.contenders import Contender
from suite.workers.handle import WorkerFailed
from suite.workers.jobs import Inventory, Probe
from suite.workers.process import Worker


@dataclass(frozen=True)
class Installation:
    """What one implementation finds under one interpreter. `doctor --json` prints these fields."""

    name: str
    versions: dict[str, str] = field(default_factory=dict)
    devices: list[Device] = field(default_factory=list)
    python: str | None = None
    #: Why it does not start.
    error: str | None = None
    #: The GPUs that it cannot compute on, with the reason.
    unusable: dict[str, str] = field(default_factory=dict)

    @property
    def has_cuda(self) -> bool:
        return any(device.id.startswith("cuda") for device in self.devices)

    def has(self, device_id: str) -> bool:
        return any(device.id == device_id for device in self.devices)

    def wrong_build(self, device_id: str) -> str | None:
        """Return the cause and the remedy, if its torch has too new a CUDA for this machine."""
        version = self.versions.get("torch", "")
        if not (device_id.startswith("cuda") and (build := re.search(r"\+cu(\d+)\d", version))):
            return None
        needed, supported = int(build[1]), nvml.drivers_cuda()
        needs = f"torch {version} needs CUDA {needed}"
        if needed >= 13 and (old := nvml.too_old_for_cuda_13()):
            return f"{needs}, which has dropped the {old[0].name}. {torch_build_advice('cu126')}"
        if supported and supported < needed:
            return f"{needs}, and the driver has only CUDA {supported}. {torch_build_advice()}"
        return None

    def remedy(self, device_id: str) -> str:
        if advice := self.wrong_build(device_id):
            return advice
        if device_id in self.unusable:
            return f"{self.unusable[device_id]}."
        return implementation(self.name).gpu_advice(device_id)


@dataclass(frozen=True)
class DeviceChoice:
    """The device of a run, which with replicas is the first of several."""

    device: Device
    #: If the machine has a GPU and the choice is the CPU: why, and the remedy.
    unused_gpu: str | None = None
    #: How many consecutive GPUs can be used, starting with `device`.
    gpus: int = 1


def parse_device(text: str) -> str:
    text = text.lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", text):
        raise BadInput(f"--device cannot be {text}. Give auto, cpu, cuda, cuda:N or mps.")
    return "cuda:0" if text == "cuda" else text


def examine(targets: Sequence[tuple[str, str | None]]) -> list[Installation]:
    """Start each pair of implementation and interpreter, and return what it finds."""
    answers = _probe(targets)
    # A framework's own error for a GPU that is taken would blame its installation.
    taken = {
        f"cuda:{index}": f"Another program holds cuda:{index}, which is in exclusive-process mode. "
        "Wait for that program, or choose another GPU"
        for index, gpu in enumerate(nvml.visible())
        if gpu.exclusive and gpu.compute_pids()
    }
    return [
        Installation(name, python=python, error=answer.reason)
        if isinstance(answer, WorkerFailed)
        else Installation(
            name, answer.versions, answer.devices, python, None, answer.unusable | taken
        )
        for (name, python), answer in zip(targets, answers, strict=True)
    ]


def _probe(targets: Sequence[tuple[str, str | None]]) -> list[Inventory | WorkerFailed]:
    """Run the probes side by side, unless a GPU allows only one process."""
    if len(targets) > 1 and any(gpu.exclusive for gpu in nvml.visible()):
        return [_probe([target])[0] for target in targets]
    answers: dict[int, Inventory | WorkerFailed] = {}
    with contextlib.ExitStack() as stack:
        workers = {}
        for number, (name, python) in enumerate(targets):
            try:
                workers[number] = Worker(Probe(name), python)
                stack.callback(workers[number].close)
            except WorkerFailed as failure:
                answers[number] = failure
        for number, worker in workers.items():
            try:
                answers[number] = worker.finish()
            except WorkerFailed as failure:
                answers[number] = failure
    return [answers[number] for number in range(len(targets))]


def find_device(wanted: str, contenders: Sequence[Contender]) -> DeviceChoice:
    if wanted == "cpu" or not machine.may_have_accelerator():
        return choose_device(wanted, [])
    targets = list(dict.fromkeys((c.implementation, c.python) for c in contenders))
    # The parity check will explain a failure, which must not hold the others back.
    return choose_device(wanted, [each for each in examine(targets) if each.error is None])


def choose_device(wanted: str, installed: Sequence[Installation]) -> DeviceChoice:
    """Choose the wanted device. For auto, that is the first GPU that all can use, or the CPU."""
    if wanted == "cpu":
        return _cpu("--device cpu asks for that. Leave that flag out to use the GPU.")
    gpus = _merged_gpus(installed)
    shared = [id for id in gpus if all(each.has(id) for each in installed)]
    if wanted == "auto" and not shared:
        return _fall_back_to_cpu(installed, gpus)
    first = shared[0] if wanted == "auto" else wanted
    if first not in gpus:
        hindered = (e for e in installed if wanted in e.unusable or e.wrong_build(wanted))
        reasons = [each.remedy(wanted) for each in hindered]
        cause = reasons[0] if reasons else "no contender finds such a GPU on this machine."
        raise BadInput(
            f"--device {wanted}: {cause} Use --device {' or '.join([*gpus, 'cpu'])}, or run "
            "`epochbench doctor`."
        )
    users = [each for each in installed if each.has(first)]
    following = dict.fromkeys(local_devices(first, len(gpus)))
    consecutive = list(takewhile(lambda id: all(each.has(id) for each in users), following))
    return DeviceChoice(gpus[first], gpus=len(consecutive))


def _fall_back_to_cpu(installed: Sequence[Installation], gpus: dict[str, Device]) -> DeviceChoice:
    """Choose the CPU, and explain who cannot use the GPU."""
    best = next(iter([*gpus, *(id for each in installed for id in each.unusable)]), None)
    if best is None:
        if nvml.gpus() and not nvml.visible():
            return _cpu("CUDA_VISIBLE_DEVICES hides it. Unset that variable.")
        advice = filter(None, dict.fromkeys(each.remedy("cuda:0") for each in installed))
        return _cpu(" ".join(["no contender finds it.", *advice, "`epochbench doctor` says more."]))
    lacking = [each for each in installed if not each.has(best)]
    first_of = {each.name: each for each in reversed(installed)}
    names = [e.name if e is first_of[e.name] else f"{e.name} under {e.python}" for e in lacking]
    sentences = [
        f"{' and '.join(names)} cannot use {best}.",
        *dict.fromkeys(each.remedy(best) for each in lacking),
        f"--device {best} ranks those that can." if best in gpus else "",
    ]
    return _cpu(" ".join(filter(None, sentences)), gpus[best].name if best in gpus else best)


def _cpu(because: str, gpu_name: str | None = None) -> DeviceChoice:
    gpu = machine.gpu_name() or gpu_name
    return DeviceChoice(CPU, gpu and f"The CPU is used and not the GPU ({gpu}), because {because}")


def _merged_gpus(installed: Sequence[Installation]) -> dict[str, Device]:
    """Return every GPU that anyone finds, by id, with the least free memory that anyone reports."""
    gpus: dict[str, Device] = {}
    for device in (device for each in installed for device in each.devices if device.id != "cpu"):
        known = gpus.setdefault(device.id, device)
        free_bytes = min(filter(None, (known.free_bytes, device.free_bytes)), default=None)
        capability = known.capability or device.capability
        gpus[device.id] = replace(known, free_bytes=free_bytes, capability=capability)
    return gpus
