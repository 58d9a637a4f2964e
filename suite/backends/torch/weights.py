"""Carries weights between torch's layout and the contract's."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import nn

from suite.contract import Layer, Weights

Modules = Sequence[tuple[Layer, nn.Module]]
_ATTRIBUTES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "variance": "running_var",
}


def _views(
    modules: Modules, gradients: bool = False
) -> Iterator[tuple[str, tuple[int, ...], torch.Tensor]]:
    """Each tensor's name and shape, and a view of it whose values are in the contract's order."""
    for layer, module in modules:
        for role, shape in layer.weight_shapes().items():
            view = getattr(module, role if layer.kind == "other" else _ATTRIBUTES[role])
            view = view.grad if gradients else view.detach()
            if view is None:
                continue
            if layer.kind == "other":
                yield f"{layer.name}/{role}", shape, view
                continue
            if role == "kernel":
                view = view.permute(2, 3, 1, 0) if layer.kind == "conv" else view.T
            if layer.flattened_from and (role == "kernel" or layer.kind == "batch_norm"):
                # torch flattens an image as CHW, the contract as HWC.
                height, width, channels = layer.flattened_from
                view = view.unflatten(0, (channels, height, width)).movedim(0, 2)
            yield f"{layer.name}/{role}", shape, view


def set_weights(modules: Modules, weights: Weights) -> None:
    for name, _, view in _views(modules):
        view.copy_(torch.from_numpy(weights[name]).reshape(view.shape))


def get_weights(modules: Modules, gradients: bool = False) -> Weights:
    return {
        name: np.array(view.cpu().numpy()).reshape(shape)
        for name, shape, view in _views(modules, gradients)
    }
