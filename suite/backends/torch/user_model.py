"""A user's torch model, with its layers bound to the network's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from suite.backends.user_functions import call
from suite.contract import Layer, Network
from suite.contract.network import Code

_DROPOUTS = {
    getattr(functional, name)
    for name in ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
}


class DropoutWatch(TorchFunctionMode):
    """Notes every dropout, and skips it. Module hooks would miss a call of `F.dropout`."""

    def __init__(self, seen: Callable[[torch.Tensor, float], None] | None = None) -> None:
        super().__init__()
        self.rates: list[float] = []
        self.seen = seen

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _DROPOUTS:
            return func(*args, **(kwargs or {}))
        self.rates.append(kwargs["p"])
        if self.seen:
            self.seen(args[0], kwargs["p"])
        return args[0]


def build(code: Code) -> nn.Module:
    model: nn.Module = call(code, nn.Module, "torch.nn.Module")
    return model


def channels_first(x: torch.Tensor) -> torch.Tensor:
    # With one channel, `contiguous()` would keep strides that torch takes for channels_last.
    return x.movedim(-1, 1).clone(memory_format=torch.contiguous_format)


def materialize(model: nn.Module, input_shape: tuple[int, ...]) -> None:
    """Lazy layers have no weights until their first input."""
    if any(map(nn.parameter.is_lazy, model.parameters())):
        with torch.no_grad():
            model.eval()(channels_first(torch.zeros(2, *input_shape)))


def weighted_modules(model: nn.Module) -> list[tuple[str, nn.Module]]:
    return [(name, m) for name, m in model.named_modules() if list(m.parameters(recurse=False))]


def bound_model(network: Network) -> tuple[nn.Module, list[tuple[Layer, nn.Module]]]:
    code = network.code["torch"]
    model = build(code)
    materialize(model, network.input_shape)
    if any(layer.kind == "dropout" and not layer.rate for layer in network.layers):
        _turn_off_dropout(model)
    modules = weighted_modules(model)
    return model, [(layer, modules[place][1]) for layer, place in code.bindings]


def _turn_off_dropout(model: nn.Module) -> None:
    forward = model.forward

    def without_dropout(x: torch.Tensor) -> Any:
        with DropoutWatch():
            return forward(x)

    model.forward = without_dropout
