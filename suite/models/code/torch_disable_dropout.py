"""Switches off dropout and all other randomness in a torch model, so that parity can compare."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from suite.contract.code_model import Code
from suite.frameworks.host_random import seeded_host_generators
from suite.frameworks.patching import FIXED_DRAW, Patches


def disable_dropout(modules: Sequence[nn.Module], code: Code, patches: Patches) -> None:
    for index in code.random_layers:
        _hold_in_inference_mode(modules[index], patches)
    for index in code.always_random_layers:
        _fix_random_functions(modules[index], patches)


def _hold_in_inference_mode(module: nn.Module, patches: Patches) -> None:
    """Keeps the module in eval mode, while its children, such as a BatchNorm, go on training."""
    train = module.train

    def train_children(mode: bool = True) -> nn.Module:
        train(mode)
        module.training = False
        return module

    patches.set(module, "train", train_children)
    patches.set(module, "training", False)


def _fix_random_functions(module: nn.Module, patches: Patches) -> None:
    forward = module.forward

    def deterministic(*args: Any, **kwargs: Any) -> Any:
        with seeded_host_generators(), _NoRandomness():
            return forward(*args, **kwargs)

    patches.set(module, "forward", deterministic)


class _NoRandomness(TorchFunctionMode):
    """Makes dropout keep everything, and a distribution give one fixed value, just as for Keras."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})

        def given(position: int, key: str, default: Any = None) -> Any:
            return args[position] if position < len(args) else kwargs.get(key, default)

        if "dropout" in name:
            return given(0, "input")
        if name == "scaled_dot_product_attention":
            kwargs.pop("dropout_p", None)
            args = (*args[:4], 0.0, *args[5:]) if args[4:] else args
        making = {key: kwargs[key] for key in ("dtype", "device") if key in kwargs}
        match name:
            case "rand" | "randn":
                size = args or (kwargs["size"],)
                return torch.zeros(*size, **making) + FIXED_DRAW
            case "rand_like" | "randn_like":
                return torch.full_like(args[0], FIXED_DRAW, **making)
            case "normal":
                mean, std = given(0, "mean"), given(1, "std", 1.0)
                return torch.zeros(given(2, "size", ()), **making) + mean + FIXED_DRAW * std
            case "normal_":
                return args[0].fill_(given(1, "mean", 0) + FIXED_DRAW * given(2, "std", 1))
            case "uniform_":
                return args[0].fill_((given(1, "from", 0) + given(2, "to", 1)) / 2)
            case "bernoulli":
                return torch.ones_like(args[0])
            case "bernoulli_":
                return args[0].fill_(1)
            case "randint":
                values = [*args, *(kwargs[k] for k in ("low", "high", "size") if k in kwargs)]
                return torch.full(values[-1], values[0] if values[2:] else 0, **making)
            case "randperm":
                return torch.arange(args[0], **making)
        return func(*args, **kwargs)
