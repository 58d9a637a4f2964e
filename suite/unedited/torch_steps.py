"""Tells an observer of the batches, backward passes and updates of any torch code."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader

from suite.frameworks.torch.internals import LOADER_ITERATOR
from suite.unedited.observer import LOADING, REST, Observer


def watch(observer: Observer) -> None:
    def loading(function: Callable[..., Any], own: Any) -> Any:
        before = observer.enter(LOADING)
        try:
            return function(own)
        finally:
            observer.enter(before)

    iterator, backward = LOADER_ITERATOR.get(), torch.autograd.backward
    start, advance = DataLoader.__iter__, iterator.__next__

    def start_loading(loader: Any) -> Any:
        batches = loading(start, loader)
        batches.watched_loader = loader
        return batches

    def next_batch(batches: Any) -> Any:
        batch = loading(advance, batches)
        observer.on_batch(getattr(batches, "watched_loader", None))
        return batch

    @functools.wraps(backward)
    def differentiate(tensors: Any, *args: Any, **kwargs: Any) -> None:
        observer.on_backward(tensors)
        backward(tensors, *args, **kwargs)

    def updated(optimizer: Any, *_: Any) -> None:
        observer.enter(REST)
        if not observer.implementation:
            observer.implementation = "pure_torch"
            observer.weight = optimizer.param_groups[0]["params"][0]
        observer.on_update(optimizer)

    DataLoader.__iter__, iterator.__next__ = start_loading, next_batch  # type: ignore[method-assign]
    torch.autograd.backward = differentiate
    register_optimizer_step_post_hook(updated)
