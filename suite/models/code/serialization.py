"""Takes a function or a model from a notebook's cell to the workers, which cannot import it.

The bytes go from the parent to its own children. Only a take-home script keeps a copy.
"""

import importlib
import importlib.util
import inspect
import io
import pickle
import site
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Number
from pathlib import Path
from typing import Any

from suite.contract.code_model import ModelSource
from suite.errors import BadInput
from suite.frameworks.keras.compiled import compile_arguments, compiled_losses
from suite.frameworks.keras.internals import FLATTEN_LAYERS
from suite.frameworks.torch.compiled import uncompiled_copy
from suite.models.code.importing import UNPICKLED_CODE
from suite.models.code.ownership import is_users_code


@dataclass(frozen=True)
class _Pickled:
    python: tuple[int, int]
    #: The path of cloudpickle, for an interpreter that does not have it installed.
    library: str
    #: Where the user's own modules may be.
    folders: list[str]
    content: bytes
    #: The names and constants of each function in it. Its bytes differ from one call to the next.
    code: set[str]


def class_names(given: Any) -> set[str]:
    """Names its classes with their libraries, such as "torch.Module", and imports none of those."""
    bases = *type(given).__mro__, *given.__class__.__mro__  # As for isinstance, a proxy has both.
    return {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in bases}


def pack(key: str, given: Any) -> ModelSource:
    """Pickles a function or model in the parent. `key` is its argument's name, for messages."""
    name = getattr(getattr(given, "func", given), "__name__", type(given).__name__)
    bases = class_names(given)
    kind = "keras" if "keras.Model" in bases else "torch" if "torch.Module" in bases else None
    kind = kind if key.endswith("_model") else None  # A loss travels as it is.
    if not callable(given) or (kind and key != f"{kind}_model"):
        raise BadInput(
            f"{key} cannot be this {type(given).__name__}. Give a model of that framework, a "
            "function that builds one, or 'FILE.py:FUNCTION'."
        )
    try:
        if kind == "keras":
            given = _keras_builder(given)
        elif kind:
            given = returning(uncompiled_copy(given).cpu())
        return pickled_source(name, given)
    except Exception as error:
        raise BadInput(
            f"{key} cannot be sent to the workers: {type(error).__name__}: {error}. Give a "
            "function that builds the model, and takes only classes and settings from outside."
        ) from None


def pickled_source(name: str, function: Callable[..., Any]) -> ModelSource:
    cloudpickle = importlib.import_module("cloudpickle")
    installed = (sys.prefix, sys.base_prefix, site.getusersitepackages())
    folders = [str(Path(entry).absolute()) for entry in sys.path if not entry.startswith(installed)]
    content, code = io.BytesIO(), set()

    class Noting(cloudpickle.Pickler):  # type: ignore[name-defined]
        def reducer_override(self, thing: Any) -> Any:
            if inspect.iscode(thing) and is_users_code(thing.co_filename):
                constants = [each for each in thing.co_consts if isinstance(each, str | Number)]
                code.add(ascii((thing.co_names, constants)))
            return super().reducer_override(thing)

    Noting(content).dump(function)
    library = str(cloudpickle.__file__)
    pickled = _Pickled(sys.version_info[:2], library, folders, content.getvalue(), code)
    return ModelSource(name, pickled=pickle.dumps(pickled))


def unpack(source: ModelSource) -> Callable[[], Any]:
    """Unpickles the function in a worker. Each call of `unpack` gives a fresh copy."""
    pickled: _Pickled = pickle.loads(source.pickled)
    if pickled.python != sys.version_info[:2]:
        raise RuntimeError("it was made by another version of Python, so save it in a file")
    sys.path += [folder for folder in pickled.folders if folder not in sys.path]
    if not importlib.util.find_spec("cloudpickle"):
        spec = importlib.util.spec_from_file_location("cloudpickle", pickled.library)
        assert spec and spec.loader
        module = sys.modules["cloudpickle"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    UNPICKLED_CODE.update(pickled.code)
    function: Callable[[], Any] = pickle.loads(pickled.content)
    return function


def returning(value: Any) -> Callable[[], Any]:
    """Unlike our other functions, a nested one is pickled whole, and so loads without us."""
    return lambda: value


def _keras_builder(model: Any) -> Callable[[], Any]:
    """Returns a function that rebuilds the model from its config, which suits any backend."""
    keras = sys.modules["keras"]
    config = keras.saving.serialize_keras_object(model)
    config.pop("compile_config", None)
    layers, custom = FLATTEN_LAYERS.of(model)(), {}
    for thing in (each for layer in layers for each in (layer, *vars(layer).values())):
        maker = thing if inspect.isfunction(thing) else type(thing)
        if maker.__module__.partition(".")[0] != "keras":
            custom[keras.saving.get_registered_name(maker)] = maker
    entries = list(_dictionaries(config))
    named = {e["config"] for e in entries if e.get("class_name") == "function"}
    named |= {entry.get("registered_name") for entry in entries}
    custom = {name: each for name, each in custom.items() if name in named}
    lambdas = {each.name: each.function for each in layers if isinstance(each, keras.layers.Lambda)}
    for entry in entries:
        # --precision must reach the layers that followed the global policy.
        if isinstance(policy := entry.get("dtype"), dict):
            follows = policy.get("config", {}).get("name") == keras.config.dtype_policy().name
            entry["dtype"] = None if follows else policy
        if inspect.isclass(own := custom.get(entry.get("registered_name"))):
            taken = inspect.getfullargspec(inspect.unwrap(own.__init__))
            for key in {"name", "trainable", "dtype"} - {*taken.args} if not taken.varkw else ():
                entry["config"].pop(key, None)  # Keras adds these whether or not they are taken.
        # Keras would keep a Lambda's code without the names that it uses.
        if entry.get("class_name") == "Lambda" and (name := entry["config"]["name"]) in lambdas:
            custom[key := f"lambda {name}"] = lambdas[name]
            entry["config"]["function"] = {"class_name": "function", "config": key}
    return _rebuilder(config, custom, compile_arguments(model), compiled_losses(model))


def _dictionaries(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        yield config
    if isinstance(config, dict | list | tuple):
        for item in config.values() if isinstance(config, dict) else config:
            yield from _dictionaries(item)


def _rebuilder(
    config: Any, custom: dict[str, Any], compiled_with: str, losses: Any
) -> Callable[[], Any]:
    def rebuild() -> Any:
        saving = importlib.import_module("keras").saving
        try:
            with saving.custom_object_scope(custom):
                model = saving.deserialize_keras_object(config, custom, safe_mode=False)
        except (TypeError, ValueError) as error:
            raise ValueError(
                "keras_model cannot be rebuilt from its get_config(): "
                f"{str(error).splitlines()[-1][-200:]}. Give a function that builds it"
            ) from None
        if losses:
            importlib.import_module("keras").Model.compile(model, optimizer=None, **losses)
        model.compiled_with = compiled_with
        return model

    return rebuild
