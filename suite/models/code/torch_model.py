"""A user's torch model. `keras_model.py` has the same functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from suite.contract import Batch, CodeModel, Dataset
from suite.contract.code_model import SIGMOID_MARGIN, Code, ModelSource
from suite.frameworks.torch.tensors import call_model, to_tensors
from suite.models.code.loading import call
from suite.models.code.patching import Patches
from suite.models.code.torch_disable_dropout import disable_dropout


def build(source: ModelSource) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model: nn.Module = call(source, nn.Module, "torch.nn.Module")
    return model.cpu()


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


def adapt(model: nn.Module, code: Code, deterministic: bool) -> Patches:
    """Patches the model to give logits and, if `deterministic`, to draw no random numbers."""
    patches, modules = Patches(), list(model.modules())
    if code.removed_activation is not None:
        patches.set(modules[code.removed_activation], "forward", lambda x: x)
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
