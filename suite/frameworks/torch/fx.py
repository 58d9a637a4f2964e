"""Edits the graph of a torch model's forward pass, in as much of the model as can be traced."""

import inspect
import operator
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import fx, nn

from suite.frameworks.host_random import host_random_state


class _Proxy(fx.Proxy):
    def __iadd__(self, other: Any) -> fx.Proxy:  # fx would record `a += b` as `a = a + b`.
        return self.tracer.create_proxy("call_function", operator.iadd, (self, other), {})


class _Tracer(fx.Tracer):
    """Looks inside the layers that rewrites know, so that they equal their functional forms."""

    proxy_buffer_attributes = True

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        if type(module) in (nn.Conv2d, nn.ReLU, nn.MaxPool2d, nn.Dropout):
            return "forward" in vars(module)
        return super().is_leaf_module(module, name)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)


class _Holder(nn.Module):
    """fx traces the `forward` of the root's class, and this makes it call the instance's."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Any) -> Any:
        return self.module.forward(x)


def _length(value: Any) -> Any:
    if isinstance(value, fx.Proxy):
        return value.tracer.create_proxy("call_function", _length, (value,), {})
    return len(value)


def _host_state() -> object:
    return torch.get_rng_state().tolist(), host_random_state()


def _trace(module: nn.Module) -> fx.GraphModule | None:
    """Returns None if the pass branches on a tensor, or does more in Python than a graph keeps."""
    before, state = {each: dict(vars(each)) for each in module.modules()}, _host_state()
    names = getattr(type(module).forward, "__globals__", {})
    try:
        with mock.patch.dict(names, len=_length):
            holders = _Holder(module), _Holder(module)
            traced, again = (fx.GraphModule(each, _Tracer().trace(each)) for each in holders)
        kept = all(v is old.get(k) for each, old in before.items() for k, v in vars(each).items())
        return traced if kept and traced.code == again.code and _host_state() == state else None
    except Exception:
        return None
    finally:
        for each, old in before.items():
            vars(each).clear()
            vars(each).update(old)


def edit_graphs(module: nn.Module, edit: Callable[[fx.GraphModule, fx.Node], bool]) -> bool:
    """Offers each node to `edit`, and returns whether it changed any. Only this mode is edited."""
    # An edited graph is edited further. Tracing it again would lose each node's module.
    edited: fx.GraphModule | None = getattr(module.forward, "traced", None)
    traced = edited or _trace(module)
    # A call with further arguments does not follow the graph, so the children are edited too.
    whole = traced is not None and len(inspect.signature(type(module).forward).parameters) == 2
    inner = not whole and any([edit_graphs(child, edit) for child in module.children()])  # noqa: C419
    if traced is None or (inner and (traced := edited or _trace(module)) is None):
        return inner
    nodes = list(traced.graph.nodes)
    changed = [edit(traced, node) for node in nodes]
    if any(changed):
        traced.recompile()
    if any(changed) and not edited:
        original, training = module.forward, module.training

        def forward(*args: Any, **kwargs: Any) -> Any:
            as_traced = module.training == training and len(args) == 1 and not kwargs
            return traced.forward(*args) if as_traced else original(*args, **kwargs)

        vars(forward).update(traced=traced)
        module.forward = forward
    leaves = {traced.get_submodule(str(n.target)) for n in nodes if n.op == "call_module"}
    changed += [edit_graphs(child, edit) for leaf in leaves for child in leaf.children()]
    return inner or any(changed)
