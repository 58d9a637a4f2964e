"""Translates a model, and hands the pair to the check that users' own ports go through."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch

from suite.contract import CodeModel, Dataset
from suite.contract.code_model import ModelSource
from suite.contract.options import API_NAMES
from suite.errors import BadInput, describe_error
from suite.frameworks.codegen import escape
from suite.models.code.loading import call
from suite.models.code.signature import ReturnsLoss
from suite.models.inspect.inspection import inspect_models
from suite.models.inspect.predictions import PREDICTIONS
from suite.models.translate.graph import Input, Obstacle, Obstacles
from suite.models.translate.initializers import initializers
from suite.models.translate.keras_file import KerasFile
from suite.models.translate.port_files import PortFile
from suite.models.translate.reading import read
from suite.models.translate.simplifying import simplify
from suite.models.translate.torch_file import TorchFile
from suite.models.translate.writing import Writer

OTHER_API = {"torch": "keras", "keras": "torch"}


def translate(
    api: str, source: ModelSource, data: Dataset, by_mode: bool = False, any_size: bool = False
) -> PortFile:
    """Returns the port for the other API."""
    graph = read(api, source, data, by_mode, any_size)
    if not any(isinstance(node.op, Input) for node in graph.nodes):
        raise Obstacles(graph.obstacles or [Obstacle("outputs that ignore the batch", "the model")])
    simplify(graph)
    file = KerasFile(graph) if api == "torch" else TorchFile(graph)
    Writer(file).write()
    if graph.obstacles:
        raise Obstacles(graph.obstacles)
    return file


def inspect_with_port(
    api: str,
    source: ModelSource,
    data: Dataset,
    compare: bool = True,
    report: Callable[[str], None] = lambda stage: None,
    any_size: bool = False,
) -> CodeModel:
    """Inspects the model with its generated port, or else alone, with the reason it has none.

    With `any_size`, it first tries for a port that follows the samples' shape.
    """
    other = OTHER_API[api]
    if any_size:
        report(f"translating the {API_NAMES[api]} model for samples of any size")
        pair = _checked_pair(api, source, data, compare, report, False, any_size)
        if not isinstance(pair, str) and pair.code[other].any_size:
            return pair
    # Most ports predict rightly as they are, since dropout and noise know the mode themselves.
    for by_mode in (False, True):
        report(f"translating the {API_NAMES[api]} model")
        pair = _checked_pair(api, source, data, compare, report, by_mode)
        if isinstance(pair, str):
            why = pair
            break
        mismatch = pair.code[other].mismatch
        if not mismatch or (by_mode and mismatch.check != PREDICTIONS):
            return pair
        why = f"its translation would predict something else ({mismatch.explanation})"
    alone = inspect_models({api: source}, data, compare, report)
    return replace(alone, untranslated=why)


def _checked_pair(
    api: str,
    source: ModelSource,
    data: Dataset,
    compare: bool,
    report: Callable[[str], None],
    by_mode: bool,
    any_size: bool = False,
) -> CodeModel | str:
    """Returns the model with its port, or why it has none."""
    other = OTHER_API[api]
    try:
        file = translate(api, source, data, by_mode, any_size)
    except Obstacles as error:
        return f"there is no translation {error}"
    except (BadInput, ReturnsLoss):
        raise
    except Exception as error:  # If the model is at fault, examining it alone will say how.
        return f"the translation stopped with {describe_error(error)}"
    title = escape(source.name)
    port = ModelSource(
        "build", text=file.text(title, {}), inputs=source.inputs, updates=source.updates
    )
    sources = {each: source if each == api else port for each in ("torch", "keras")}
    try:
        claimed = file.weights if other == "keras" else None
        pair = inspect_models(sources, data, compare, report, claimed, any_size)
        port = replace(port, text=file.text(title, initializers(pair, other)))
    except BadInput as error:
        return f"the translation does not run ({str(error).rstrip('.')})"
    return replace(pair, code={**pair.code, other: replace(pair.code[other], source=port)})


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
