"""Chooses the device that a run uses, which with replicas is the first of several."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from suite.contract import CPU, Device
from suite.contract.registry import implementation
from suite.contract.replicas import local_devices
from suite.errors import BadInput
from suite.plan import machine, nvml
from suite.plan.contenders import Contender
from suite.workers.jobs import Inventory, Probe
from suite.workers.peer import WorkerFailed
from suite.workers.process import Worker

_DOCTOR = "`epochbench doctor` says more."


@dataclass(frozen=True)
class Sight:
    """The devices that one implementation finds under one interpreter."""

    label: str
    implementation: str
    devices: Sequence[Device]
    unusable: Mapping[str, str] = field(default_factory=dict)

    def has(self, device: str) -> bool:
        return any(found.id == device for found in self.devices)

    def remedy(self, device: str) -> str:
        if device in self.unusable:
            return f"{self.unusable[device]}."
        return implementation(self.implementation).gpu_advice(device)


@dataclass(frozen=True)
class Choice:
    device: Device
    #: If the machine has a GPU and the choice is the CPU: why, and the remedy.
    unused_gpu: str | None = None
    #: The GPUs that follow each other from that device on.
    gpus: int = 1


def parse_device(text: str) -> str:
    text = text.lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", text):
        raise BadInput(f"--device cannot be {text}. Give auto, cpu, cuda, cuda:N or mps.")
    return "cuda:0" if text == "cuda" else text


def probe(asked: Sequence[tuple[str, str | None]]) -> list[Inventory | WorkerFailed]:
    """Starts each implementation under its interpreter, side by side if the GPUs allow that."""
    if len(asked) > 1 and any(gpu.exclusive for gpu in nvml.visible()):
        return [probe([each])[0] for each in asked]
    found: dict[int, Inventory | WorkerFailed] = {}
    with contextlib.ExitStack() as stack:
        workers = {}
        for number, (name, python) in enumerate(asked):
            try:
                workers[number] = Worker(Probe(name), python)
                stack.callback(workers[number].close)
            except WorkerFailed as failure:
                found[number] = failure
        for number, worker in workers.items():
            try:
                found[number] = worker.finish()
            except WorkerFailed as failure:
                found[number] = failure
    return [found[number] for number in range(len(asked))]


def held_gpus() -> dict[str, str]:
    """With the reason. A framework's own error would blame its installation."""
    return {
        f"cuda:{index}": f"Another program holds cuda:{index}, which is in exclusive-process mode. "
        "Wait for that program, or choose another GPU"
        for index, gpu in enumerate(nvml.visible())
        if gpu.exclusive and gpu.computing()
    }


def find_device(wanted: str, contenders: Sequence[Contender]) -> Choice:
    seen: list[Sight] = []
    if wanted != "cpu" and machine.may_have_accelerator():
        asked = dict.fromkeys((c.implementation, c.python) for c in contenders)
        for (name, python), found in zip(asked, probe(list(asked)), strict=True):
            # The parity check will explain a failure, which must not hold the others back.
            if isinstance(found, Inventory):
                again = any(sight.implementation == name for sight in seen)
                label = f"{name} under {python}" if again else name
                seen.append(Sight(label, name, found.devices, found.unusable | held_gpus()))
    return choose_device(wanted, seen)


def choose_device(wanted: str, seen: Sequence[Sight]) -> Choice:
    gpus = _gpus(seen)
    if wanted == "cpu":
        return _cpu("--device cpu asks for that. Leave that flag out to use the GPU.")
    if wanted in gpus:
        return Choice(gpus[wanted], gpus=_in_a_row(wanted, seen))
    if wanted != "auto":
        reasons = [sight.remedy(wanted) for sight in seen if wanted in sight.unusable]
        cause = reasons[0] if reasons else "no contender finds such a GPU on this machine."
        raise BadInput(
            f"--device {wanted}: {cause} Use --device {' or '.join([*gpus, 'cpu'])}, or run "
            "`epochbench doctor`."
        )
    for id, device in gpus.items():
        if all(sight.has(id) for sight in seen):
            return Choice(device, gpus=_in_a_row(id, seen))
    best = next(iter([*gpus, *(id for sight in seen for id in sight.unusable)]), None)
    if best is None:
        if nvml.gpus() and not nvml.visible():
            return _cpu("CUDA_VISIBLE_DEVICES hides it. Unset that variable.")
        advice = dict.fromkeys(sight.remedy("cuda:0") for sight in seen)
        return _cpu(" ".join(["no contender finds it.", *filter(None, advice), _DOCTOR]))
    lacking = [sight for sight in seen if not sight.has(best)]
    sentences = [
        f"{' and '.join(sight.label for sight in lacking)} cannot use {best}.",
        *dict.fromkeys(sight.remedy(best) for sight in lacking),
        f"--device {best} ranks those that can." if best in gpus else "",
    ]
    return _cpu(" ".join(filter(None, sentences)), gpus[best].name if best in gpus else best)


def _cpu(because: str, found: str | None = None) -> Choice:
    gpu = machine.gpu_name() or found
    return Choice(CPU, gpu and f"The CPU is used and not the GPU ({gpu}), because {because}")


def _in_a_row(first: str, seen: Sequence[Sight]) -> int:
    """Those that everyone finds who finds the first."""
    able = [sight for sight in seen if sight.has(first)]
    wanted = dict.fromkeys(local_devices(first, len(_gpus(seen))))
    return len(list(takewhile(lambda id: all(sight.has(id) for sight in able), wanted)))


def _gpus(seen: Sequence[Sight]) -> dict[str, Device]:
    """Each with the least free memory that anyone reports."""
    found: dict[str, Device] = {}
    for device in (device for sight in seen for device in sight.devices if device.id != "cpu"):
        known = found.setdefault(device.id, device)
        free_bytes = min(filter(None, (known.free_bytes, device.free_bytes)), default=None)
        capability = known.capability or device.capability
        found[device.id] = replace(known, free_bytes=free_bytes, capability=capability)
    return found
