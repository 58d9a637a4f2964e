"""The optimizer, and autocast with loss scaling."""

from contextlib import AbstractContextManager, nullcontext

import torch

from suite.contract import COMPUTE_TYPES, LOSS_SCALE, Options, Workload


def build_optimizer(
    model: torch.nn.Module, workload: Workload, options: Options
) -> torch.optim.Optimizer:
    wanted, graph = workload.optimizer, options["graph"]
    # None leaves the choice of kernels to torch; False would also turn off its foreach ones.
    fused = options["fused"] or graph or None
    optimizer: torch.optim.Optimizer
    if wanted.name == "sgd":
        optimizer = torch.optim.SGD(
            model.parameters(), wanted.learning_rate, wanted.momentum, fused=fused
        )
    else:
        adam = torch.optim.AdamW if wanted.name == "adamw" else torch.optim.Adam
        settings = (wanted.beta1, wanted.beta2), wanted.epsilon, wanted.weight_decay
        optimizer = adam(
            model.parameters(), wanted.learning_rate, *settings, fused=fused, capturable=graph
        )
    # Keras compiles its update too. A fused one is a single kernel already.
    if options["compile"] != "off" and not fused:
        optimizer.step = torch.compile(optimizer.step)  # type: ignore[method-assign]
    return optimizer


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
