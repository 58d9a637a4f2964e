"""Standard models by name, built for the data. A name with a tag, after a dot, is pretrained.

The libraries are imported by name, because the parent imports this file too.
"""

import contextlib
import difflib
import importlib
import inspect
import json
import statistics
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from suite.contract.layers import Shape
from suite.errors import BadInput
from suite.frameworks.keras.compiled import replace_policy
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


def torchvision_model(name: str, input_shape: Shape, num_classes: int) -> Any:
    models, nn = _library("torchvision").models, _library("torch").nn
    name, _, tag = name.partition(".")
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
    if tag:
        _load_torchvision_weights(model, name, tag.upper())
    return model


def _load_torchvision_weights(model: Any, name: str, tag: str) -> None:
    """Loads all but a head for other classes. Other channels than RGB share the first kernel."""
    models = _library("torchvision").models
    known = models.get_model_weights(name).__members__
    if tag not in known:
        raise BadInput(f"torchvision:{name} has no weights {tag}. Choose {' or '.join(known)}.")
    # This downloads the file if need be, and refuses one that holds more than weights.
    known[tag].get_state_dict(progress=False, check_hash=True, weights_only=True)
    pretrained, own = models.get_model(name, weights=known[tag]).state_dict(), model.state_dict()
    for key, tensor in own.items():
        if (values := pretrained[key]).ndim == 4 and values.shape[1] == 3 != tensor.shape[1]:
            values = (values.sum(1, keepdim=True) / tensor.shape[1]).expand(tensor.shape)
        if values.shape == tensor.shape:
            tensor.copy_(values)
        elif len(values) != len(known[tag].meta["categories"]):
            size = known[tag].transforms().crop_size[0]
            raise BadInput(f"The weights of torchvision:{name} need --image-size {size}. Add it.")


def timm_model(name: str, input_shape: Shape, num_classes: int, folder: str) -> Any:
    timm, (family, dot, tag) = _library("timm"), name.partition(".")
    name = _resolve("timm", family, timm.list_models(), input_shape) + dot + tag
    settings: dict[str, Any] = {
        "pretrained": bool(tag),
        "num_classes": num_classes,
        "in_chans": input_shape[0],
    }
    if tag:
        files = [*Path(folder).glob("model.safetensors"), Path(folder, "pytorch_model.bin")]
        settings["pretrained_cfg_overlay"] = {"file": str(files[0]), "custom_load": False}
    try:
        return timm.create_model(name, img_size=input_shape[1:], **settings)
    except TypeError:  # Only models with a fixed input size take `img_size`.
        return timm.create_model(name, **settings)


def keras_model(name: str, input_shape: Shape, num_classes: int) -> Any:
    applications = _library("keras").applications
    builders = dict(inspect.getmembers(applications, inspect.isfunction))
    build = builders[_resolve("keras", name, builders, input_shape)]
    settings = {"weights": None, "input_shape": input_shape, "classes": num_classes}
    if "classifier_activation" in inspect.signature(build).parameters:
        settings["classifier_activation"] = None
    return build(**settings)


def hf_model(name: str, input_shape: Shape, num_classes: int, task: str, folder: str) -> Any:
    """Builds the library's own class for the task, and never code that comes with the model."""
    transformers, float32 = _library("transformers"), _library("torch").float32
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kinds = {"next_token": "CausalLM", "segmentation": "TokenClassification"}
    kinds |= {"text_to_text": "Seq2SeqLM"}
    kind = "ImageClassification" if input_shape[1:] else kinds.get(task, "SequenceClassification")
    auto = getattr(transformers, f"AutoModelFor{kind}")
    safely = {"trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(folder, **safely)
        config.use_cache = False
        if task == "next_token":
            config.is_decoder = True  # An encoder such as BERT would see the tokens to predict.
        elif num_classes:
            config.num_labels = num_classes
        if getattr(config, "pad_token_id", 0) is None:  # Such a tokenizer pads with this.
            ends = getattr(config, "eos_token_id", None)
            config.pad_token_id = ends[0] if isinstance(ends, list) else ends
        if not any(file.suffix in (".safetensors", ".bin") for file in Path(folder).iterdir()):
            return auto.from_config(config, dtype=float32, **safely)
        settings = {"config": config, "dtype": float32, "ignore_mismatched_sizes": True}
        # By default, it would fetch kernels from the Hub, and those are code.
        return auto.from_pretrained(
            folder, weights_only=True, use_kernels=False, **settings, **safely
        )
    except Exception as error:
        cause = " ".join(str(error).partition("Model type should")[0].split())[:300].rstrip(".")
        raise BadInput(
            f"hf:{name} cannot be loaded as an AutoModelFor{kind}: {cause}. Choose a model for "
            "this task. One with code of its own needs a function of yours, as --torch-model."
        ) from None


def builtin_model(
    name: str, input_shape: Shape, num_classes: int, vocab_size: int, task: str
) -> Any:
    from suite.models.code.transformer import Transformer

    if not vocab_size:
        raise BadInput("--model transformer is for text or token ids. Leave out --inputs.")
    return Transformer(vocab_size, input_shape[0], num_classes, task)


def saved_model(path: str) -> Any:
    keras = _library("keras")
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise BadInput(
            f"{path} cannot be loaded in Keras' safe mode: {cause}. For a model with code of its "
            "own, give --keras-model a function that builds it."
        ) from None
    with zipfile.ZipFile(path) as archive, contextlib.suppress(TypeError, ValueError):
        compiled = json.loads(archive.read("config.json")).get("compile_config") or {}
        if losses := {key: compiled[key] for key in ("loss", "loss_weights") if compiled.get(key)}:
            model.compile(optimizer=None, **keras.saving.deserialize_keras_object(losses))
    # --precision must reach the layers that followed the global policy when it was saved.
    leaves = [layer for layer in FLATTEN_LAYERS.of(model)() if not INNER_LAYERS.of(layer)]
    replace_policy(model, statistics.mode(layer.dtype_policy.name for layer in leaves))
    return model


CATALOGS: dict[str, Callable[..., Any]] = {
    "torchvision": torchvision_model,
    "timm": timm_model,
    "keras": keras_model,
    "hf": hf_model,
    "builtin": builtin_model,
    "saved": saved_model,
}
#: The API of each catalog's models.
APIS = {name: "keras" if name in ("keras", "saved") else "torch" for name in CATALOGS}
