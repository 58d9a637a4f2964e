"""Translates a model, and hands the pair to the check that users' own ports go through."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch

from suite.contract import CodeModel, Dataset
from suite.contract.code_model import ModelSource
from suite.contract.layers import Shape
from suite.contract.options import API_NAMES
from suite.errors import BadInput, describe_error
from suite.models.code.loading import call
from suite.models.inspect.inspection import inspect_models
from suite.models.translate.codegen import escape
from suite.models.translate.graph import Untranslatable
from suite.models.translate.port_files import KerasFile, TorchFile
from suite.models.translate.reading import read
from suite.models.translate.simplifying import simplify
from suite.models.translate.writing import Writer

OTHER_API = {"torch": "keras", "keras": "torch"}


def translate(api: str, source: ModelSource, shape: Shape, sample_type: str) -> str:
    """Returns the code of the port for the other API. `shape` is a sample's, channels last."""
    nodes = simplify(read(api, source, shape, sample_type))
    file = KerasFile(nodes) if api == "torch" else TorchFile(nodes)
    return Writer(file).write(title=escape(source.name))


def inspect_with_port(
    api: str,
    source: ModelSource,
    data: Dataset,
    compare: bool = True,
    report: Callable[[str], None] = lambda stage: None,
) -> CodeModel:
    """Inspects the model with its generated port, or else alone, with the reason it has none."""
    other = OTHER_API[api]
    report(f"translating the {API_NAMES[api]} model")
    try:
        port = ModelSource("build", text=translate(api, source, data.shape, data.sample_type))
    except Untranslatable as error:
        why = f"there is no translation for {error.what}, in {error.where or 'the model'}"
    except BadInput:
        raise
    except Exception as error:  # If the model is at fault, examining it alone will say how.
        why = f"the translation stopped with {describe_error(error)}"
    else:
        sources = {each: source if each == api else port for each in ("torch", "keras")}
        try:
            return inspect_models(sources, data, compare, report)
        except BadInput as error:
            why = f"the translation does not run ({str(error).rstrip('.')})"
    alone = inspect_models({api: source}, data, compare, report)
    why += f". Write the {API_NAMES[other]} port yourself, and give it as --{other}-model"
    return replace(alone, untranslated=why)


def find_api(sources: Mapping[str, ModelSource]) -> str:
    """Builds the model, and returns "torch" or "keras". `sources` has its function for each API."""
    kinds = "torch.nn.Module or a keras.Model"  # On the torch backend, a keras.Model is a Module.
    try:
        model = call(sources["torch"], torch.nn.Module, kinds)
    except BadInput as error:
        try:
            model = call(sources["keras"], torch.nn.Module, kinds)
        except BadInput:
            raise error from None
    keras = sys.modules.get("keras")
    return "keras" if keras and isinstance(model, keras.Model) else "torch"
