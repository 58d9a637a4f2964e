"""Finds a torch model's weights, and shows them in the layout of the contract's `Weights`."""

from collections.abc import Iterator, Sequence

import torch
from torch import nn

from suite.contract import Layer, Network
from suite.contract.code_model import Code
from suite.contract.layers import Shape
from suite.contract.network import walk

#: A tensor's name and shape in `Weights`, and a view of it whose values are in that order.
View = tuple[str, Shape, torch.Tensor]
_ATTRIBUTES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "variance": "running_var",
}


def pair_layers(network: Network, model: nn.Module) -> list[tuple[Layer, nn.Module]]:
    """Pairs each of a model file's layers that has weights with its module."""
    layers = [layer for layer in walk(network.layers) if layer.weight_shapes()]
    modules = [module for module in model.modules() if hasattr(module, "weight")]
    return list(zip(layers, modules, strict=True))


def of_layers(modules: Sequence[tuple[Layer, nn.Module]]) -> Iterator[View]:
    for layer, module in modules:
        for role, shape in layer.weight_shapes().items():
            view = getattr(module, _ATTRIBUTES[role]).detach()
            if role == "kernel":
                view = view.permute(2, 3, 1, 0) if layer.kind == "conv" else view.T
            if layer.flattened_from and (role == "kernel" or layer.kind == "batch_norm"):
                # torch flattens an image as CHW, the contract as HWC.
                height, width, channels = layer.flattened_from
                view = view.unflatten(0, (channels, height, width)).movedim(0, 2)
            yield f"{layer.name}/{role}", shape, view


def tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    """Every floating-point parameter and buffer, by its name."""
    named = [*model.named_parameters(), *model.named_buffers()]
    return {name: tensor for name, tensor in named if tensor.is_floating_point()}


def of_code(model: nn.Module, code: Code) -> Iterator[View]:
    found = tensors(model)
    return ((tensor.name, tensor.shape, found[tensor.name].detach()) for tensor in code.tensors)
