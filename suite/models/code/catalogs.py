"""Standard models by name, built for the data and with nothing downloaded.

The libraries are imported by name, because the parent imports this file too.
"""

import difflib
import importlib
import inspect
import statistics
from collections.abc import Callable, Iterable
from typing import Any

from suite.contract.layers import Shape
from suite.errors import BadInput
from suite.frameworks.keras.internals import FLATTEN_LAYERS, INNER_LAYERS


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise BadInput(f"{name} is not installed. Run: pip install {name}") from None


def _resolve(catalog: str, name: str, names: Iterable[str], shape: Shape) -> str:
    """Returns the catalog's own spelling of a name, in whatever case the user gave it."""
    spellings = {each.lower(): each for each in names}
    if name.lower() not in spellings:
        close = [spellings[each] for each in difflib.get_close_matches(name.lower(), spellings)]
        advice = f"Did you mean {' or '.join(close)}?" if close else "Check the name."
        raise BadInput(f"--model {catalog}:{name}: {catalog} has no such classifier. {advice}")
    if len(shape) != 3:
        raise BadInput(f"--model {catalog}:{name} is for images, and the data has none. Use mlp.")
    return spellings[name.lower()]


def _torchvision(name: str, input_shape: Shape, num_classes: int) -> Any:
    models, nn = _library("torchvision").models, _library("torch").nn
    name = _resolve("torchvision", name, models.list_models(models), input_shape)
    family = models.get_model_builder(name).__module__.rpartition(".")[2]
    settings: dict[str, Any] = {}
    if family == "vision_transformer":
        settings = {"image_size": input_shape[1]}
    elif family == "maxvit":
        settings = {"input_size": input_shape[1:]}
    elif family in ("googlenet", "inception"):
        # In training, their auxiliary heads would give several outputs.
        settings = {"aux_logits": False, "init_weights": False}
    model = models.get_model(name, weights=None, num_classes=num_classes, **settings)
    first = next(module for module in model.modules() if isinstance(module, nn.Conv2d))
    if first.in_channels != input_shape[0]:  # torchvision has no argument for this.
        first.in_channels = input_shape[0]
        shape = first.out_channels, first.in_channels, *first.kernel_size
        first.weight = nn.Parameter(first.weight.new_empty(shape))
        first.reset_parameters()
    return model


def _timm(name: str, input_shape: Shape, num_classes: int) -> Any:
    timm = _library("timm")
    name = _resolve("timm", name, timm.list_models(), input_shape)
    settings = {"pretrained": False, "num_classes": num_classes, "in_chans": input_shape[0]}
    try:
        return timm.create_model(name, img_size=input_shape[1:], **settings)
    except TypeError:  # Only models with a fixed input size take `img_size`.
        return timm.create_model(name, **settings)


def _keras(name: str, input_shape: Shape, num_classes: int) -> Any:
    applications = _library("keras").applications
    builders = dict(inspect.getmembers(applications, inspect.isfunction))
    build = builders[_resolve("keras", name, builders, input_shape)]
    settings = {"weights": None, "input_shape": input_shape, "classes": num_classes}
    if "classifier_activation" in inspect.signature(build).parameters:
        settings["classifier_activation"] = None
    return build(**settings)


def _saved(path: str) -> Any:
    keras = _library("keras")
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise BadInput(
            f"{path} cannot be loaded in Keras' safe mode: {cause}. For a model with code of its "
            "own, give --keras-model a function that builds it."
        ) from None
    # --precision must reach the layers that followed the global policy when it was saved.
    layers, wanted = FLATTEN_LAYERS.of(model)(), keras.config.dtype_policy()
    saved = statistics.mode(
        layer.dtype_policy.name for layer in layers if not INNER_LAYERS.of(layer)
    )
    for layer in layers:
        if layer.dtype_policy.name == saved:
            layer.dtype_policy = wanted
    return model


CATALOGS: dict[str, Callable[..., Any]] = {
    "torchvision": _torchvision,
    "timm": _timm,
    "keras": _keras,
    "saved": _saved,
}
#: The API of each catalog's models.
APIS = {"torchvision": "torch", "timm": "torch", "keras": "keras", "saved": "keras"}
