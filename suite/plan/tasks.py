"""Holds a model and the augmentation against the data's task and inputs."""

from suite.contract import Augmentation, Dataset, Model, Network
from suite.contract.augmentation import AUGMENTATIONS
from suite.contract.network import describe
from suite.data.inputs import INPUT_WORDS
from suite.errors import BadInput
from suite.models.files.reader import build_network, read_model_file
from suite.models.files.schema import OptimizerEntry
from suite.plan.settings import Settings

_GIVE_ONE = "Give your own with --torch-model or --keras-model."


def described_model(name: str | None, data: Dataset) -> tuple[Network, OptimizerEntry]:
    """A built-in model or a model file. Without a name, the built-in one that fits the inputs."""
    task, which = data.task, f"--model {name} cannot" if name else "No built-in model can"
    if task.places:
        raise BadInput(
            f"{which} give the {describe(task.output_shape)} values that {task.name} needs for "
            f"each sample of {data.name}. {_GIVE_ONE}"
        )
    if data.inputs == "tokens":
        raise BadInput(f"{which} take token ids, which need an embedding. {_GIVE_ONE}")
    file = read_model_file(name or ("convnet" if data.inputs == "images" else "mlp"))
    network = build_network(file, data.shape, task.outputs)
    task = task.for_outputs(network.outputs)
    if network.outputs != task.outputs:
        raise BadInput(
            f"Model {network.name} has one output, and {task.name} on {data.name} needs two. End "
            'it with units = "classes".'
        )
    if task.loss == "binary_cross_entropy" and network.layers[-1].kind == "sigmoid":
        raise BadInput(
            f"Model {network.name} ends in a sigmoid, which the loss for {task.name} applies "
            "itself. Remove that layer."
        )
    return network, file.optimizer


def task_notices(model: Model, data: Dataset, settings: Settings) -> list[str]:
    if data.task.for_outputs(model.outputs).name == data.task.name:
        return []
    if settings.task:
        raise BadInput(
            f"{model.name} has one output, and {settings.task} needs one for each of the two "
            "classes. Change its last layer, or give --task binary."
        )
    return ["The model has one output for two classes, so the task is binary."]


def parse_augment(text: str | None) -> Augmentation:
    names = {name.strip().lower() for name in (text or "").split(",")} - {"", "none"}
    if names - {*AUGMENTATIONS}:
        raise BadInput(f"--augment cannot be {text}. Give flip, crop or flip,crop.")
    return Augmentation("flip" in names, "crop" in names)


def check_augmentation(augmentation: Augmentation, data: Dataset) -> list[str]:
    if augmentation and data.inputs != "images":
        raise BadInput(
            f"--augment is for images, and {data.name} is read as {INPUT_WORDS[data.inputs]}. "
            "Leave it out."
        )
    notice = (
        "--augment moves the images and not their targets. If those are positions in the image, "
        "the times hold and the score does not."
    )
    return [notice] * bool(augmentation and data.task.name == "regression" and not data.task.places)
