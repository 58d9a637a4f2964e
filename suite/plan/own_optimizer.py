"""Finds the recipes that the user's own optimizer stands for, wherever they gave it."""

from collections.abc import Callable
from dataclasses import replace

from suite.contract import CodeModel, Model
from suite.contract.code_model import Declared, ModelSource
from suite.contract.optimizer_kinds import OPTIMIZERS
from suite.errors import BadInput
from suite.models.files.source import torch_source
from suite.plan.compiled import keras_recipe
from suite.plan.model_flags import parse_function
from suite.plan.settings import Settings
from suite.workers.model_jobs import ReadOptimizer


def declared_optimizer(
    model: Model, settings: Settings, run: Callable[[ReadOptimizer], Declared]
) -> Declared | None:
    """Return that of `--optimizer`, or else those that a lifted step was seen to use."""
    seen, given = model.declared if isinstance(model, CodeModel) else None, settings.optimizer
    if given is None or given in OPTIMIZERS:
        return seen
    if seen and seen.recipes:
        raise BadInput("The model makes its own optimizers. Change those, or give only a name.")
    if not isinstance(given, Declared):
        function = parse_function(given, "--optimizer") if isinstance(given, str) else given
        if isinstance(model, CodeModel):
            api = next(api for api in model.code if api != model.generated)
            given = run(ReadOptimizer(function, api, model.code[api].source))
        else:
            text = ModelSource("build", text=torch_source(model))
            given = run(ReadOptimizer(function, "torch", text))
    if given.api == "keras":
        return replace(given, recipes=(keras_recipe(given.recipes[0]["config"], settings),))
    if given.recipes[1:] and "torch" not in model.code:
        raise BadInput("An optimizer's groups need a torch model from code. Give --torch-model.")
    return given
