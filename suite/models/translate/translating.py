"""Translates a model, and hands the pair to the check that users' own ports go through."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch

from suite.contract import CodeModel, Dataset
from suite.contract.code_model import Source
from suite.contract.network import Shape
from suite.contract.options import API_NAMES
from suite.errors import BadInput
from suite.models.code.loading import call, describe
from suite.models.inspect.inspection import inspect_models
from suite.models.translate.graph import Untranslatable
from suite.models.translate.reading import read
from suite.models.translate.source import as_text
from suite.models.translate.to_keras import KerasWriter
from suite.models.translate.to_torch import TorchWriter

OTHER = {"torch": "keras", "keras": "torch"}


def translate(api: str, source: Source, shape: Shape, sample_type: str) -> str:
    """The code of the other API's port. `shape` is a sample's, with its channels last."""
    nodes = read(api, source, shape, sample_type)
    return (KerasWriter if api == "torch" else TorchWriter)(nodes).write(as_text(source.name))


def with_port(
    api: str,
    source: Source,
    data: Dataset,
    compare: bool = True,
    report: Callable[[str], None] = lambda stage: None,
) -> CodeModel:
    """Without a port, and with the reason, if none can be written."""
    report(f"translating the {API_NAMES[api]} model")
    try:
        port = Source("build", text=translate(api, source, data.shape, data.sample_type))
    except Untranslatable as error:
        why = f"there is no translation for {error.what}, in {error.where or 'the model'}"
    except BadInput:
        raise
    except Exception as error:  # If the model is at fault, examining it alone will say how.
        why = f"the translation stopped with {describe(error)}"
    else:
        sources = {api: source, OTHER[api]: port}
        try:
            return inspect_models(
                dict(sorted(sources.items(), reverse=True)), data, compare, report
            )
        except BadInput as error:
            why = f"the translation does not run ({str(error).rstrip('.')})"
    alone = inspect_models({api: source}, data, compare, report)
    why += f". Write the {API_NAMES[OTHER[api]]} port yourself, and give it as --{OTHER[api]}-model"
    return replace(alone, untranslated=why)


def find_api(sources: Mapping[str, Source]) -> str:
    kinds = "torch.nn.Module or a keras.Model"  # On this backend, the second is the first as well.
    try:
        model = call(sources["torch"], torch.nn.Module, kinds)
    except BadInput as error:
        try:
            model = call(sources["keras"], torch.nn.Module, kinds)
        except BadInput:
            raise error from None
    keras = sys.modules.get("keras")
    return "keras" if keras and isinstance(model, keras.Model) else "torch"
