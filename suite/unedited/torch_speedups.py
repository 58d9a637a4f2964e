"""Applies speed-ups to the torch models that a script trains. This is copied into `speedups.py`."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, IterableDataset

from suite.frameworks.torch.tracer import Replacement


class _ChannelsLast(Replacement):
    """The weights keep their layout, so checkpoints are as they would be without this."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self.__wrapped__ = forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def moved(x: Any) -> Any:
            is_image = type(x) is torch.Tensor and x.ndim == 4 and x.is_floating_point()
            return x.to(memory_format=torch.channels_last) if is_image else x

        return self.__wrapped__(*map(moved, args), **{k: moved(x) for k, x in kwargs.items()})


def _view_or_copy(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Code that was written for the usual layout may ask for a view that the other lacks."""
    view = super(torch.Tensor, x).view if isinstance(x, torch.Tensor) else x.view
    try:
        return view(*args, **kwargs)
    except RuntimeError:
        if x.is_contiguous():
            raise
        return x.contiguous().view(*args, **kwargs)


def layout(model: nn.Module) -> bool:
    if not any(isinstance(each, nn.Conv2d | nn.ConvTranspose2d) for each in model.modules()):
        return False
    model.forward = _ChannelsLast(model.forward)
    torch.Tensor.view = _view_or_copy  # type: ignore[method-assign,assignment]
    return True


def fuse(optimizer: Any) -> bool:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    usual = all(w.dtype == torch.float32 and w.is_contiguous() for w in weights)
    kinds = torch.optim.Adam, torch.optim.AdamW
    if type(optimizer) not in kinds or not usual or optimizer.defaults["fused"]:
        return False
    for group in optimizer.param_groups:
        group.update(fused=True, foreach=False)
    for weight, state in optimizer.state.items():
        state["step"] = state["step"].to(weight.device)
    return True


def speed_up_training(
    apply: Callable[[Any], Any], apply_to_optimizer: Callable[[Any], Any]
) -> None:
    """After an optimizer's first update, the next step shows which models are in use."""
    known: Any = weakref.WeakSet()
    called: dict[nn.Module, None] = {}
    hooks: list[Any] = []

    def updated(optimizer: Any, *_: Any) -> None:
        if optimizer not in known:
            known.add(optimizer)
            apply_to_optimizer(optimizer)
            hook = nn.modules.module.register_module_forward_pre_hook
            hooks[:] = hooks or [hook(lambda module, _: called.setdefault(module))]
        elif hooks:
            hooks.pop().remove()
            inner = {each for module in called for each in module.modules() if each is not module}
            for model in (each for each in called if each not in inner and each not in known):
                known.add(model)
                if not any("_dynamo" in type(each).__module__ for each in model.modules()):
                    apply(model)
            called.clear()

    register_optimizer_step_post_hook(updated)


def add_workers(count: int) -> None:
    """They start anew for each epoch, and so see any change that the script makes to its data."""
    create = DataLoader.__init__

    @functools.wraps(create)
    def create_with_workers(loader: Any, *args: Any, **kwargs: Any) -> None:
        create(loader, *args, **kwargs)
        if not (loader.num_workers or isinstance(loader.dataset, IterableDataset)):
            loader.num_workers, loader.prefetch_factor = count, 2

    DataLoader.__init__ = create_with_workers  # type: ignore[method-assign,assignment]
