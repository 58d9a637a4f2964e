"""Checks that the model, the data and the device fit together, before any trial starts.

Each `check_` function raises BadInput for what cannot run. Those that return a list return the
notices for what can run, but may surprise the user.
"""

from suite.contract import COMPUTE_TYPES, Augmentation, Dataset, Device, Model, Workload
from suite.contract.network import Footprint
from suite.data.inputs import INPUT_WORDS
from suite.errors import BadInput
from suite.plan import machine
from suite.plan.settings import Settings
from suite.text import format_bytes
from suite.workers import limits


def check_task(model: Model, data: Dataset, settings: Settings) -> list[str]:
    if data.task.for_outputs(model.outputs).name == data.task.name:
        return []
    if settings.task:
        raise BadInput(
            f"{model.name} has one output, and {settings.task} needs one for each of the two "
            "classes. Change its last layer, or give --task binary."
        )
    return ["The model has one output for two classes, so the task is binary."]


def check_augmentation(augmentation: Augmentation, data: Dataset) -> list[str]:
    if augmentation and data.inputs != "images":
        raise BadInput(
            f"--augment is for images, and {data.name} is read as {INPUT_WORDS[data.inputs]}. "
            "Leave it out."
        )
    if augmentation and data.task.name == "regression" and not data.task.places:
        return [
            "--augment moves the images and not their targets. If those are positions in the "
            "image, the times hold and the score does not."
        ]
    return []


def check_precision(precision: str, device: Device) -> list[str]:
    if device.id == "cpu":
        is_16_bit = COMPUTE_TYPES[precision] != "float32"
        emulated = is_16_bit and machine.cpu_supports(precision) is False
    else:
        before_ampere = bool(device.capability) and not device.is_ampere_or_later
        emulated = precision == "bfloat16" and before_ampere
    if not emulated:
        return []
    return [
        f"This {device.name} has no {precision} arithmetic, so the frameworks emulate it. The "
        "ranking says nothing of hardware that has it."
    ]


def check_parameters_fit_memory(model: Model) -> None:
    # Training holds the weights, their gradients and two moments.
    if (needed := 16 * model.parameters) > (free := limits.available_bytes()):
        largest = max(model.footprints, key=lambda layer: layer.parameters)
        raise BadInput(
            f"Model {model.name} has {model.parameters:,} parameters, {largest.parameters:,} of "
            f"them in {largest.name}. That needs {format_bytes(needed)} of memory, and "
            f"{format_bytes(free)} is free. Make that layer narrower, or pool before it."
        )


def check_batches(workload: Workload, device: Device) -> None:
    """Refuse a batch that is too large for memory, or too small for BatchNorm."""
    model, layers = workload.model, workload.model.footprints
    batch = min(workload.batch_size, workload.data.samples)
    largest = max(layers, key=lambda layer: layer.values, default=Footprint("", 0, 0))
    if (needed := 4 * batch * largest.values) > (device.free_bytes or limits.available_bytes()):
        raise BadInput(
            f"Model {model.name}: one batch's output of {largest.name} needs "
            f"{format_bytes(needed)}, more than is free. Lower --batch-size or --image-size."
        )
    replicas, last_batch = workload.replicas, workload.data.samples % batch
    if not workload.inference and replicas.batch_norm_groups in (
        replicas.padded_size(batch),
        replicas.padded_size(last_batch),
    ):
        for layer in layers:
            if layer.needs_two_samples:
                what = "A replica's share of a batch" if replicas else "A batch"
                raise BadInput(
                    f"{what} would hold one sample, and {layer.name} cannot normalise a single "
                    "value. Change --batch-size or --samples."
                )
