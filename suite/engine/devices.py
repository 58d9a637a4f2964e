"""Chooses the one device that a run uses."""

import contextlib
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from suite.contract import Device
from suite.engine.process import Worker, WorkerFailed
from suite.errors import BadInput
from suite.plan import machine
from suite.plan.contenders import Contender
from suite.worker.jobs import Inventory, Probe

CPU = Device("cpu", "CPU")


@dataclass(frozen=True)
class Choice:
    device: Device
    notice: str | None = None


def parse_device(text: str) -> str:
    text = text.lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", text):
        raise BadInput(f"--device cannot be {text}. Give auto, cpu, cuda, cuda:N or mps.")
    return "cuda:0" if text == "cuda" else text


def probe(asked: Sequence[tuple[str, str | None]]) -> list[Inventory | WorkerFailed]:
    """Starts each implementation under its interpreter, side by side."""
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


def find_device(wanted: str, contenders: Sequence[Contender]) -> Choice:
    seen: dict[str, list[Device]] = {}
    if wanted != "cpu" and machine.may_have_accelerator():
        asked = dict.fromkeys((c.implementation, c.python) for c in contenders)
        for (name, python), found in zip(asked, probe(list(asked)), strict=True):
            # The parity check will explain a failure, which must not hold the others back.
            if isinstance(found, Inventory):
                seen[name if name not in seen else f"{name} under {python}"] = found.devices
    return choose_device(wanted, seen)


def choose_device(wanted: str, seen: Mapping[str, Sequence[Device]]) -> Choice:
    """`seen` holds the devices that each implementation can use."""
    accelerators: dict[str, Device] = {}
    for device in (device for devices in seen.values() for device in devices if device.id != "cpu"):
        if device.id not in accelerators or device.free_bytes:
            accelerators[device.id] = device
    if wanted == "cpu" or (wanted == "auto" and not accelerators):
        return Choice(CPU)
    if wanted != "auto":
        if wanted not in accelerators:
            raise BadInput(
                f"--device {wanted}: no contender finds such a GPU on this machine. Use "
                f"--device {' or '.join([*accelerators, 'cpu'])}, or run `epochbench doctor`."
            )
        return Choice(accelerators[wanted])

    def lacking(id: str) -> list[str]:
        return [name for name, devices in seen.items() if id not in [d.id for d in devices]]

    for id, device in accelerators.items():
        if not lacking(id):
            return Choice(device)
    best = next(iter(accelerators))
    return Choice(
        CPU,
        f"The CPU is used because {' and '.join(lacking(best))} cannot use {best}. "
        f"{remedy(lacking(best)[0], best)} --device {best} ranks those that can.",
    )


def remedy(name: str, device: str) -> str:
    if not name.startswith("keras_tf"):
        return "Install a build of torch that matches the GPU's driver."
    if device == "mps":
        return "TensorFlow needs the tensorflow-metal plug-in."
    if sys.platform == "win32":
        return "On Windows, TensorFlow reaches a GPU only inside WSL2."
    return "`epochbench doctor --fix` gives TensorFlow its own CUDA libraries."
