"""An ordinary PyTorch training loop. Take-home scripts hold this code."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from suite.frameworks.torch.tensors import channels_last


def descend(loss: torch.Tensor, optimizer: Any) -> torch.Tensor:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def mean_loss(step: Any, batches: Any) -> Any:
    """Returns it on the device: reading it in every step would stall a GPU."""
    total = samples = 0
    for x, y in batches:
        rows = len(x["x"] if isinstance(x, dict) else x)
        total, samples = total + rows * step(x, y), samples + rows
    return total / samples


def train(model: Any, step: Any, batches: Any, epochs: int, clock: Any) -> None:
    for epoch in range(epochs):
        clock.start()
        model.train()
        clock.stop(mean_loss(step, batches.batches(epoch)).item())


@dataclass
class Descent:
    """`descend` for a recipe that accumulates, clips or scales, or for one of several updates."""

    #: It acts only in float16.
    scaler: torch.amp.GradScaler
    accumulate: int = 1
    clip_norm: float = 0.0
    #: Whether other updates need their own weights' gradients, and parts of this graph.
    shares_the_step: bool = False
    batches: int = 0

    def __call__(self, loss: torch.Tensor, optimizer: Any) -> torch.Tensor:
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        only = {"inputs": weights, "retain_graph": True} if self.shares_the_step else {}
        self.scaler.scale(loss / self.accumulate).backward(**only)
        self.batches += 1
        if self.batches % self.accumulate == 0:
            if self.clip_norm:
                self.scaler.unscale_(optimizer)
                torch.nn.utils.clip_grad_norm_(weights, self.clip_norm)
            self.scaler.step(optimizer)
            self.scaler.update()
            optimizer.zero_grad()
        return loss.detach()


def within(model: Any, names: list[str]) -> list[torch.Tensor]:
    """Returns the trained weights that have these names, or lie in modules that do."""
    starts, named = tuple(f"{name}." for name in names), model.named_parameters()
    return [each for name, each in named if each.requires_grad and f"{name}.".startswith(starts)]


def scheduled(step: Callable[..., Any], schedule: Any, every: int = 1) -> Callable[..., Any]:
    """The schedule stays outside the step, whose Python a CUDA graph would not run."""
    batches = itertools.count(1)

    @functools.wraps(step, updated=())
    def step_and_schedule(x: Any, y: Any) -> Any:
        loss = step(x, y)
        if next(batches) % every == 0:
            schedule.step()
        return loss

    return step_and_schedule


def predict(model: Any, x: Any, device: str) -> Any:
    """Takes tensors on the host, and returns a NumPy array with any channels last."""
    if isinstance(x, dict):
        outputs = model(**{name: tensor.to(device) for name, tensor in x.items()})
    else:
        outputs = model(x.to(device))
    return channels_last(outputs).float().cpu().numpy()
