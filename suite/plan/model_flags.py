"""Resolves `--model`, `--torch-model` and `--keras-model` to a network or to sources of code.

The parent process only locates code. Workers import it, through `examination_job`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from suite import hub
from suite.contract import Dataset, Network
from suite.contract.code_model import ModelSource
from suite.contract.layers import describe
from suite.contract.registry import implementation
from suite.errors import BadInput
from suite.models.code.catalogs import APIS
from suite.models.files.reader import BUILT_IN, build_network, read_model_file
from suite.models.files.schema import OptimizerEntry
from suite.plan.contenders import Contender
from suite.plan.settings import Settings
from suite.storage import user_path
from suite.workers.model_jobs import InspectCode, Translate

_GIVE_ONE = "Give your own with --torch-model or --keras-model."
_BUILD_IT = "Write a function that builds the model, and give it as"
_OTHER_FORMATS = {
    (".py",): "Python code. Name the function that builds the model: --torch-model "
    "{path}:FUNCTION or --keras-model {path}:FUNCTION.",
    (".ipynb",): "a notebook. In it, call suite.run(torch_model=...) or "
    "suite.run(keras_model=...).",
    (".h5", ".hdf5"): "in Keras' older HDF5 format. Load it with Keras, save it as a .keras file "
    "and give that. If it holds only weights, give the model's code as --keras-model.",
    (".pt", ".pth", ".ckpt", ".safetensors"): "a checkpoint, which does not hold the model's "
    f"code. {_BUILD_IT} --torch-model FILE.py:FUNCTION. It may load these weights.",
    (".pt2", ".onnx", ".pb", ".tflite"): "an exported graph, and not the code that trains. "
    f"{_BUILD_IT} --torch-model or --keras-model FILE.py:FUNCTION.",
}


def network_from_file(name: str | None, data: Dataset) -> tuple[Network, OptimizerEntry]:
    """Build a built-in model or a TOML file's. The default is the built-in that fits the inputs."""
    task = data.task
    cannot = f"--model {name} cannot" if name else "No built-in model can"
    if data.inputs == "tokens":
        raise BadInput(f"{cannot} take token ids, which need an embedding. Use transformer.")
    if task.places:
        raise BadInput(
            f"{cannot} give the {describe(task.output_shape)} values that {task.name} needs for "
            f"each sample of {data.name}. {_GIVE_ONE}"
        )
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


def named_model(text: str | None) -> ModelSource | None:
    """Return the source for a .keras file or for LIBRARY:NAME, and None for any other `--model`."""
    text = text or ""
    if text.lower().endswith(".keras"):
        if not user_path(text).is_file():
            raise BadInput(f"--model: {text} does not exist. Check the path.")
        return ModelSource("", str(user_path(text).absolute()), catalog="saved")
    if user_path(text).is_file():
        return None
    if text == "transformer":
        return ModelSource(text, catalog="builtin")
    catalog, colon, name = text.partition(":")
    if not colon or catalog not in APIS.keys() - {"saved", "builtin"}:
        return None
    if catalog == "hf":
        hub.require("transformers", f"--model {text}")
        folder = hub.model_folder(name)
        shown = name if hub.is_hub_name(text) else folder.name
        return ModelSource(shown, catalog=catalog, folder=str(folder))
    if catalog == "timm" and re.fullmatch(r"\w+\.[\w.-]+", name):  # A tag names the weights.
        hub.require("timm", f"--model {text}")
        return ModelSource(name, catalog=catalog, folder=str(hub.model_folder(f"timm/{name}")))
    if catalog == "torchvision" and "." in name:
        hub.announce(f"torchvision downloads {name} from PyTorch's server, unless it has a copy.")
    return ModelSource(name, catalog=catalog)


def _refuse_other_formats(text: str) -> None:
    """Refuse a file that `--model` does not read, with the way to time the model in it."""
    place, _, function = text.rpartition(":")
    path = user_path(place if place.endswith(".py") and function.isidentifier() else text)
    if not path.is_file() or (suffix := path.suffix.lower()) == ".toml":
        return
    if advice := next((words for kind, words in _OTHER_FORMATS.items() if suffix in kind), None):
        raise BadInput(f"--model: {path} is {advice.format(path=path)}")
    with path.open("rb") as file:
        if b"\0" in file.read(4096):
            raise BadInput(f"--model: {path} is neither TOML nor a .keras file. {_GIVE_ONE}")


def parse_function(text: str, flag: str) -> ModelSource:
    """Parse FILE.py:FUNCTION or package.module:FUNCTION. Messages name it as `flag`."""
    place, _, function = text.rpartition(":")
    if not place or not function.isidentifier():
        raise BadInput(
            f"{flag} {text} names no function. Give FILE.py:FUNCTION or package.module:FUNCTION."
        )
    if user_path(place).is_file():
        return ModelSource(function, str(user_path(place).absolute()))
    if place.endswith(".py") or not re.fullmatch(r"\w+(\.\w+)*", place):
        raise BadInput(f"{flag}: {place} does not exist. Check the path.")
    return ModelSource(function, module=place, folder=str(Path.cwd()))


def code_sources(settings: Settings) -> dict[str, ModelSource]:
    """Return the code that builds the model, by API. A built-in model or a TOML file has none."""
    sources = {
        api: given if isinstance(given, ModelSource) else parse_function(given, f"--{api}-model")
        for api, given in settings.own_models().items()
        if given is not None
    }
    if sources and settings.model:
        raise BadInput("--model and a model from your own code exclude each other. Give one.")
    named = named_model(settings.model)
    if settings.model and not named and settings.model not in BUILT_IN:
        _refuse_other_formats(settings.model)
    sources = {APIS[named.catalog]: named} if named else sources
    if settings.freeze and not sources:
        raise BadInput("--freeze is for a library's model or your own code. Leave it out.")
    if settings.loss == "model" and not sources:
        raise BadInput("--loss model is for a library's model or your own code. Leave it out.")
    return {api: with_flags(source, settings) for api, source in sources.items()}


def with_flags(source: ModelSource, settings: Settings) -> ModelSource:
    loss = settings.loss or ("task" if settings.own_losses() else "")
    freeze, inference = settings.freeze or "", settings.mode == "inference"
    return replace(source, seed=settings.seed, freeze=freeze, loss=loss, inference=inference)


def check_sources(settings: Settings, contenders: Sequence[Contender]) -> None:
    """Refuse a contender whose API has no model, unless its port will be generated."""
    sources = code_sources(settings)
    if settings.port and len(sources) != 1:
        raise BadInput(
            "--port writes the missing one of two ports. Give --torch-model or --keras-model "
            "alone, or leave it out."
        )
    if not sources or settings.port or named_model(settings.model):
        return
    for contender in contenders:
        if (api := implementation(contender.implementation).api) not in sources:
            raise BadInput(
                f"{contender.name} has no model. Add --{api}-model or --port, or leave it out."
            )


def source_for_data(source: ModelSource, api: str, data: Dataset) -> ModelSource:
    """Return the source with the facts about the data filled in."""
    return replace(
        source.for_samples(api, data.shape),
        classes=data.task.outputs,
        vocabulary=data.vocabulary,
        task=data.task.name,
        inputs=data.argument_names,
        batch=data.nesting if data.task.model_gives_loss else "",
    )


def examination_job(
    sources: Mapping[str, ModelSource],
    data: Dataset,
    translate: bool,
    compare: bool,
    steps: int = 1,
) -> InspectCode:
    """Return the job that builds these models, and with `translate` writes the missing port."""
    filled = {api: source_for_data(source, api, data) for api, source in sources.items()}
    return (Translate if translate else InspectCode)(filled, data, compare, steps, data.varies)
