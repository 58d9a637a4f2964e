"""A user's torch model. `keras_model.py` has the same functions."""

from typing import Any

import torch
from torch import nn

from suite.contract import CodeModel
from suite.contract.code_model import NEARLY_CERTAIN, Code, Source
from suite.frameworks.torch.weights import tensors as tensors
from suite.models.code.loading import call
from suite.models.code.patching import Patches
from suite.models.code.torch_disable_dropout import disable_dropout


def build(source: Source) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model: nn.Module = call(source, nn.Module, "torch.nn.Module")
    return model.cpu()


def channels_first(x: torch.Tensor) -> torch.Tensor:
    if x.ndim != 4:
        return x.clone()
    # With one channel, `contiguous()` would keep strides that torch takes for channels_last.
    return x.movedim(-1, 1).clone(memory_format=torch.contiguous_format)


def materialize(model: nn.Module, input_shape: tuple[int, ...], sample_type: str) -> None:
    """Calls the model once if it has lazy layers, which have no weights until then."""
    if any(map(nn.parameter.is_lazy, model.parameters())):
        with torch.no_grad():
            zeros = torch.zeros(2, *input_shape, dtype=getattr(torch, sample_type))
            model.eval()(channels_first(zeros))


def layers(model: nn.Module) -> list[nn.Module]:
    return list(model.modules())


def adapt(model: nn.Module, code: Code, silent: bool) -> Patches:
    """Patches the model to give logits and, if `silent`, to draw no random numbers."""
    patches, modules, forward = Patches(), layers(model), model.forward

    def logits(*args: Any, **kwargs: Any) -> torch.Tensor:
        probabilities = forward(*args, **kwargs).float()
        if code.undone == "softmax":
            return probabilities.clamp_min(1e-30).log()
        return probabilities.logit(NEARLY_CERTAIN)

    if code.left_out is not None:
        patches.set(modules[code.left_out], "forward", lambda x: x)
    if code.undone:
        patches.set(model, "forward", logits)
    if silent:
        disable_dropout(modules, code, patches)
    return patches


def ready(described: CodeModel) -> nn.Module:
    """Builds the model as a trainer needs it."""
    code = described.code["torch"]
    model = build(code.source)
    materialize(model, described.input_shape, described.sample_type)
    adapt(model, code, described.silent)
    return model
