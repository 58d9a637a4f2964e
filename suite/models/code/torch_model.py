"""A user's torch model. `keras_model.py` has the same functions."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from suite.contract import Batch, CodeModel, Dataset
from suite.contract.code_model import SIGMOID_MARGIN, Code, ModelSource
from suite.frameworks.patching import Patches
from suite.frameworks.torch.compiled import build_uncompiled
from suite.frameworks.torch.tensors import call_model, to_tensors
from suite.models.code.freezing import frozen_names
from suite.models.code.loading import call, load_text
from suite.models.code.signature import arguments_of, first_output, match_inputs, only_loss
from suite.models.code.torch_disable_dropout import disable_dropout


def build(source: ModelSource) -> nn.Module:
    # transformers would download kernels, and swap them in whenever the model's mode changes.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(source.seed)
        model: nn.Module = build_uncompiled(lambda: call(source, nn.Module, "torch.nn.Module"))
    if source.freeze:
        freeze(model, source.freeze)
    if source.step:
        model = load_text(source.step).Step(model)
    elif source.loss == "model":
        model.forward = only_loss(model.forward)
    if source.inputs[1:] and not source.step:
        connect(model, source.inputs)
    return model.cpu()


def connect(model: nn.Module, names: Sequence[str]) -> None:
    """Lets the model be called with a batch's inputs as keywords, whatever its arguments are."""
    arguments = arguments_of(model.forward)
    matched = match_inputs(arguments, names, arguments_of(model.forward, required=True))

    def rename(_: nn.Module, args: Any, batch: dict[str, Any]) -> Any:
        named = {argument: batch[key] for key, argument in matched.items()}
        return ((named.pop(matched["x"]),) if arguments[:1] in ([], [matched["x"]]) else ()), named

    model.register_forward_pre_hook(rename, with_kwargs=True)


def freeze(model: nn.Module, patterns: str) -> None:
    """As in Keras, a frozen BatchNorm keeps its running statistics, and normalises by them."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    frozen = frozen_names([*parameters], patterns)
    trained = {id(parameter) for name, parameter in parameters.items() if name not in frozen}
    for parameter in parameters.values():
        parameter.requires_grad &= id(parameter) in trained
    for name, module in model.named_modules():
        if f"{name}.weight" in frozen and getattr(module, "track_running_stats", False):
            module.train = partial(_train_never, module)
            module.eval()


def _train_never(module: nn.Module, mode: bool = True) -> nn.Module:
    return nn.Module.train(module, False)


def materialize(model: nn.Module, example: Batch[np.ndarray]) -> None:
    """Calls the model once if it has lazy layers, which have no weights until then."""
    if any(map(nn.parameter.is_lazy, model.parameters())):
        zeros = to_tensors(example.take([0, 0]).map(np.zeros_like), channels_first=True)
        with torch.no_grad():
            call_model(model.eval(), zeros.x)


def giving_logits(forward: Callable[..., Any], activation: str) -> Callable[..., Any]:
    """Undoes the softmax or sigmoid at the end of `forward`."""

    def logits(*args: Any, **kwargs: Any) -> torch.Tensor:
        probabilities = forward(*args, **kwargs).float()
        if activation == "softmax":
            return probabilities.clamp_min(1e-30).log()
        return probabilities.logit(SIGMOID_MARGIN)

    return logits


def remove_activation(model: nn.Module, place: int, assign: Any = setattr) -> None:
    assign([*model.modules()][place], "forward", lambda x: x)


def adapt(model: nn.Module, code: Code, deterministic: bool) -> Patches:
    """Patches the model to give logits and, if `deterministic`, to draw no random numbers."""
    patches, modules = Patches(), list(model.modules())
    if code.removed_activation is not None:
        remove_activation(model, code.removed_activation, patches.set)
    if code.returns_structure:
        patches.set(model, "forward", first_output(model.forward))
    if code.inverted_activation:
        patches.set(model, "forward", giving_logits(model.forward, code.inverted_activation))
    if deterministic:
        disable_dropout(modules, code, patches)
    return patches


def load(described: CodeModel, data: Dataset) -> nn.Module:
    """Builds the model as a trainer needs it."""
    code = described.code["torch"]
    model = build(code.source)
    materialize(model, data.split("train"))
    adapt(model, code, described.deterministic)
    return model
