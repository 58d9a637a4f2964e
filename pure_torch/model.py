"""The workload's model as a torch module: the user's own, or one built from a model file."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from pure_torch.rewrites import REWRITES
from suite.contract import CodeModel, Options, Workload
from suite.frameworks.rewriting import rewrite
from suite.frameworks.torch import weights
from suite.frameworks.torch.replicas import share_batch_norm
from suite.frameworks.torch.rewrites import PLANS
from suite.frameworks.torch.weights import View
from suite.models.code import torch_model
from suite.models.code.loading import load_text
from suite.models.files.source import torch_source


def build_model(
    workload: Workload, device: str, options: Options
) -> tuple[nn.Module, Callable[[], Iterator[View]], list[str]]:
    """Also returns a function that finds the weights, and the options that changed nothing."""
    if isinstance(workload.model, CodeModel):
        model = torch_model.load(workload.model, workload.data)
        views = partial(weights.of_code, model, workload.model.code["torch"])
    else:
        model = load_text(torch_source(workload.model)).build()
        views = partial(weights.of_layers, weights.pair_layers(workload.model, model))
    model.to(device).train(not workload.inference)
    if options["layout"] == "channels_last":
        model.to(memory_format=torch.channels_last)
    if workload.replicas.sync_batch_norm:
        model = share_batch_norm(model, device)
    idle = rewrite(model, REWRITES, options)
    if options["layout"] == "channels_last" and all(p.ndim != 4 for p in model.parameters()):
        idle.append("layout")
    return model, views, idle


def found_no_small_maps(options: Options) -> list[str]:
    """Only a pass of the model shows whether `small_maps` has anything to do."""
    return ["small_maps"] if options["small_maps"] and not any(PLANS.values()) else []


def options_of(model: nn.Module) -> dict[str, Any]:
    """Reads back the options that show in the model's layers."""
    found: dict[str, Any] = {}
    for kernel in (each for each in model.parameters() if each.ndim == 4):
        # A kernel of 1x1, or with one channel, is contiguous in both layouts.
        if kernel.is_contiguous() != kernel.is_contiguous(memory_format=torch.channels_last):
            found["layout"] = "channels_first" if kernel.is_contiguous() else "channels_last"
    return found
