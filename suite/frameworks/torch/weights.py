"""Carries weights in and out of torch's tensors."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import nn

from suite.contract import Layer, Weights
from suite.contract.code_model import Code
from suite.contract.network import Shape
from suite.models.code.torch_model import tensors

#: A tensor's name and shape in `Weights`, and a view of it whose values are in that order.
View = tuple[str, Shape, torch.Tensor]
_ATTRIBUTES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "variance": "running_var",
}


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


def of_code(model: nn.Module, code: Code) -> Iterator[View]:
    found = tensors(model)
    return ((tensor.name, tensor.shape, found[tensor.name].detach()) for tensor in code.tensors)


def set_weights(views: Iterable[View], weights: Weights) -> None:
    for name, _, view in views:
        view.copy_(torch.from_numpy(weights[name]).reshape(view.shape))


def get_weights(views: Iterable[View]) -> Weights:
    return {
        name: np.array(view.cpu().float().numpy()).reshape(shape) for name, shape, view in views
    }
