"""A user's torch model. `keras_model.py` has the same functions."""

import torch
from torch import nn

from suite.contract import CodeModel
from suite.contract.code_model import NEARLY_CERTAIN, Code, Source
from suite.frameworks.torch.weights import tensors as tensors
from suite.models.code.loading import call
from suite.models.code.patching import Patches
from suite.models.code.torch_disable_dropout import silence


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
    """Lazy layers have no weights until their first input."""
    if any(map(nn.parameter.is_lazy, model.parameters())):
        with torch.no_grad():
            zeros = torch.zeros(2, *input_shape, dtype=getattr(torch, sample_type))
            model.eval()(channels_first(zeros))


def layers(model: nn.Module) -> list[nn.Module]:
    return list(model.modules())


def adapt(model: nn.Module, code: Code, silent: bool) -> Patches:
    """Make it give logits and, if `silent`, draw nothing."""
    patches, modules, forward = Patches(), layers(model), model.forward
    if code.left_out is not None:
        patches.set(modules[code.left_out], "forward", lambda x: x)
    if code.undone == "sigmoid":
        patches.set(model, "forward", lambda x: forward(x).float().logit(NEARLY_CERTAIN))
    elif code.undone:
        patches.set(model, "forward", lambda x: forward(x).float().clamp_min(1e-30).log())
    if silent:
        silence(modules, code, patches)
    return patches


def ready(described: CodeModel) -> nn.Module:
    code = described.code["torch"]
    model = build(code.source)
    materialize(model, described.input_shape, described.sample_type)
    adapt(model, code, described.silent)
    return model
