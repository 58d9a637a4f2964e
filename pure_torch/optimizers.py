"""The optimizer with its schedule, and autocast with loss scaling."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from pure_torch import keras_optimizers
from suite.contract import COMPUTE_TYPES, LOSS_SCALE, Options, Workload
from suite.frameworks.recipes import CLASS_NAMES, base_name, torch_arguments
from suite.frameworks.schedules import torch_schedule
from suite.frameworks.torch.weights import View


def build_optimizer(
    model: torch.nn.Module, views: Iterable[View], workload: Workload, options: Options
) -> tuple[torch.optim.Optimizer, LRScheduler | None]:
    wanted, parameters = workload.optimizer, list(model.parameters())
    groups: list[dict[str, Any]] = [{"params": parameters}]
    if names := workload.exempt_from_decay("torch"):
        exempt = {view.data_ptr() for name, _, view in views if name in names}
        groups = [
            {"params": [p for p in parameters if p.data_ptr() not in exempt]},
            {"params": [p for p in parameters if p.data_ptr() in exempt], "weight_decay": 0.0},
        ]
    rate: Any = wanted.learning_rate
    if wanted.is_scheduled and (options["graph"] or options["compile"] != "off"):
        rate = torch.tensor(rate, device=parameters[0].device)  # A number would be frozen in.
    arguments = torch_arguments(wanted, options["fused"], options["graph"])
    if wanted.convention == "keras":
        kind = getattr(keras_optimizers, f"Keras{base_name(wanted)}")
    else:
        kind = getattr(torch.optim, CLASS_NAMES[wanted.name])
    optimizer = kind(groups, rate, **arguments)
    schedule = None
    if wanted.is_scheduled:
        steps = wanted.warmup_steps, wanted.decay_steps
        schedule = torch_schedule(optimizer, wanted.lr_schedule, *steps)
    # Keras compiles its update too. A fused one is a single kernel already.
    if options["compile"] != "off" and "fused" not in arguments:
        optimizer.step = torch.compile(optimizer.step)
    return optimizer, schedule


def mixed_precision(
    workload: Workload, device: str, options: Options
) -> tuple[AbstractContextManager[object], torch.amp.GradScaler]:
    kind, compute_type = torch.device(device).type, COMPUTE_TYPES[workload.precision]
    scaler = torch.amp.GradScaler(kind, LOSS_SCALE, enabled=compute_type == "float16")
    if compute_type == "float32":
        return nullcontext(), scaler
    # A graph's replay would keep using a cast weight from autocast's cache.
    cache = not options["graph"]
    return torch.autocast(kind, getattr(torch, compute_type), cache_enabled=cache), scaler
