"""The workload's model as a torch module: the user's own, or one built from a model file."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from suite.contract import CodeModel, Layer, Network, Options, Workload
from suite.frameworks.rewrites import MAY_OVERWRITE, rewrite
from suite.frameworks.torch import weights
from suite.frameworks.torch.replicas import share_batch_norm
from suite.frameworks.torch.weights import View
from suite.models.code import torch_model


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.shortcut(x)


class Bias(nn.Module):
    """A convolution's bias on its own, for `bias_last`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.bias.to(x.dtype)[:, None, None]


class RandDropout(nn.Dropout):
    """On a CPU, uniform numbers are cheaper to draw than nn.Dropout's Bernoulli ones."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return x
        keep = torch.rand_like(x, dtype=torch.float32).ge_(self.p)
        return x * keep.div_(1 - self.p).to(x.dtype)


def build_model(
    workload: Workload, device: str, options: Options
) -> tuple[nn.Module, Callable[[], Iterator[View]]]:
    """Returns the model on its device, and a function that finds its weights."""
    if isinstance(workload.model, CodeModel):
        model = torch_model.load(workload.model, workload.data)
        views = partial(weights.of_code, model, workload.model.code["torch"])
    else:
        model, modules = _from_layers(workload.model, options)
        views = partial(weights.of_layers, modules)
    model.to(device)
    if options["layout"] == "channels_last":
        model.to(memory_format=torch.channels_last)
    if workload.replicas.sync_batch_norm:
        model = share_batch_norm(model, device)
    return model, views


def data_parallel(model: nn.Module, workload: Workload) -> nn.Module:
    return nn.parallel.DistributedDataParallel(model) if workload.replicas else model


def compiled(function: Callable[..., Any], options: Options) -> Callable[..., Any]:
    """Applies `torch.compile` as the option `compile` says."""
    if options["compile"] == "off":
        return function
    mode = "reduce-overhead" if options["compile"] == "cudagraphs" else None
    return torch.compile(function, mode=mode)


def _from_layers(
    network: Network, options: Options
) -> tuple[nn.Module, list[tuple[Layer, nn.Module]]]:
    """Builds a model file's network, and pairs each of its layers with its module."""
    modules: list[tuple[Layer, nn.Module]] = []

    def chain(layers: Sequence[Layer]) -> nn.Sequential:
        sequence, previous = nn.Sequential(), ""
        for layer in layers:
            if layer.kind == "residual":
                module: nn.Module = Residual(chain(layer.body), chain(layer.shortcut))
            else:
                module = _module(layer, previous, options)
            modules.append((layer, module))
            sequence.append(module)
            previous = layer.kind
        return sequence

    return chain(rewrite(network.layers, options)), modules


def _module(layer: Layer, previous: str, options: Options) -> nn.Module:
    inputs = layer.input_shape[-1]
    match layer.kind:
        case "conv":
            return nn.Conv2d(
                inputs,
                layer.width,
                layer.size,
                layer.stride,
                layer.padding,
                groups=layer.groups,
                bias=layer.bias,
            )
        case "dense":
            return nn.Linear(inputs, layer.width, bias=layer.bias)
        case "batch_norm":
            norm = nn.BatchNorm2d if len(layer.input_shape) == 3 else nn.BatchNorm1d
            return norm(inputs, layer.epsilon, layer.momentum)
        case "bias":
            return Bias(inputs)
        case "max_pool":
            return nn.MaxPool2d(layer.size, layer.stride)
        case "avg_pool":
            return nn.AvgPool2d(layer.size, layer.stride)
        case "global_avg_pool":
            return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        case "global_max_pool":
            return nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten())
        case "dropout":
            return (RandDropout if options["rand_dropout"] else nn.Dropout)(layer.rate)
        case "relu":
            return nn.ReLU(inplace=options["inplace"] and previous in MAY_OVERWRITE)
    plain = {"flatten": nn.Flatten, "gelu": nn.GELU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}
    return plain[layer.kind]()


def options_of(model: nn.Module) -> dict[str, Any]:
    """Reads back the options that show in the model's layers."""
    found: dict[str, Any] = {}
    for kernel in (each for each in model.parameters() if each.ndim == 4):
        # A kernel of 1x1, or with one channel, is contiguous in both layouts.
        if kernel.is_contiguous() != kernel.is_contiguous(memory_format=torch.channels_last):
            found["layout"] = "channels_first" if kernel.is_contiguous() else "channels_last"
    for layer in (each for each in model.modules() if isinstance(each, nn.Dropout)):
        found["rand_dropout"] = isinstance(layer, RandDropout)
    return found
