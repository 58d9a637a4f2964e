"""Rewrites of a torch model that give the same result with less work. Each is an option.

A rewrite takes a model, in the mode in which it will run, and a batch of inputs. It returns
whether it found anything to change.
"""

import operator
from functools import partial
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

from suite.frameworks.small_maps import Taps, is_small, plan_taps
from suite.frameworks.torch.fx import edit_graphs
from suite.frameworks.torch.tensors import call_model

_RELU = (functional.relu, torch.relu, torch.relu_, "relu", "relu_")
_MAX_POOL = (functional.max_pool2d, torch.max_pool2d)


def _calls(node: Any, targets: tuple[Any, ...]) -> bool:
    is_call = isinstance(node, fx.Node) and node.op in ("call_function", "call_method")
    return is_call and node.target in targets and bool(node.args)


def _sole_input(node: fx.Node, targets: tuple[Any, ...]) -> Any:
    """Returns the node's first argument, if one of `targets` made it for this node alone."""
    source: Any = node.args[0]
    return source if _calls(source, targets) and len(source.users) == 1 else None


def pool_first(model: nn.Module, x: Any) -> bool:
    """A maximum commutes with ReLU, which then has a map several times smaller to work on."""

    def swap(traced: fx.GraphModule, pool: fx.Node) -> bool:
        relu = _calls(pool, _MAX_POOL) and _sole_input(pool, _RELU)
        if not relu or len(relu.args[0].users) > 1:
            return False
        pool.update_arg(0, relu.args[0])
        pool.replace_all_uses_with(relu)
        relu.update_arg(0, pool)
        pool.append(relu)
        return True

    return edit_graphs(model, swap)


def _add_bias(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return x + bias.to(x.dtype)[:, None, None]


def bias_last(model: nn.Module, x: Any) -> bool:
    """A maximum also commutes with adding a convolution's bias."""

    def move(traced: fx.GraphModule, pool: fx.Node) -> bool:
        conv = _calls(pool, _MAX_POOL) and _sole_input(pool, (torch.conv2d,))
        if not conv or len(conv.args) < 3 or conv.args[2] is None:
            return False
        with traced.graph.inserting_after(pool):
            added = traced.graph.call_function(_add_bias)
        pool.replace_all_uses_with(added)
        added.args = pool, conv.args[2]
        conv.update_arg(2, None)
        return True

    return pool_first(model, x) | edit_graphs(model, move)


def inplace(model: nn.Module, x: Any) -> bool:
    """ReLU may overwrite a new tensor that nothing else reads, not even a backward pass."""
    functions = torch.conv2d, functional.linear, operator.add, _add_bias, *_MAX_POOL
    modules = nn.Linear, nn.Conv1d, nn.Conv2d, nn.BatchNorm1d, nn.BatchNorm2d

    def overwrite(traced: fx.GraphModule, relu: Any) -> bool:
        if not _calls(relu, (functional.relu, torch.relu, "relu")) or relu.kwargs.get("inplace"):
            return False
        source = relu.args[0]
        layer = source.op == "call_module" and traced.get_submodule(source.target)
        if len(source.users) > 1 or not (_calls(source, functions) or type(layer) in modules):
            return False
        relu.op, relu.target, relu.args, relu.kwargs = "call_function", torch.relu_, (source,), {}
        return True

    return edit_graphs(model, overwrite)


def _uniform_dropout(x: torch.Tensor, rate: float) -> torch.Tensor:
    keep = torch.rand_like(x, dtype=torch.float32).ge_(rate)
    return x * keep.div_(1 - rate).to(x.dtype)


def rand_dropout(model: nn.Module, x: Any) -> bool:
    """On a CPU, uniform numbers are cheaper to draw than dropout's own Bernoulli ones."""

    def replace(traced: fx.GraphModule, node: Any) -> bool:
        if not _calls(node, (functional.dropout,)):
            return False
        rate, training = node.kwargs["p"], node.kwargs["training"]
        if not (isinstance(rate, float) and 0 < rate < 1 and training is True):
            return False
        if node.kwargs["inplace"] and len(node.args[0].users) > 1:
            return False
        node.target, node.args, node.kwargs = _uniform_dropout, (node.args[0], rate), {}
        return True

    return edit_graphs(model, replace)


def _convolve_taps(
    conv: nn.Conv2d, size: torch.Size, output: torch.Size, taps: Taps, x: torch.Tensor
) -> torch.Tensor:
    if x.shape[2:] != size:
        return nn.Conv2d.forward(conv, x)
    inputs = x.flatten(2).unbind(2)
    kernels = conv.weight.flatten(2).permute(2, 0, 1).contiguous().unbind()
    sums: dict[int, torch.Tensor] = {}
    for tap, pairs in taps.items():
        rows, kernel = torch.stack([inputs[source] for _, source in pairs]), kernels[tap]
        products = functional.linear(rows, kernel) if conv.groups == 1 else rows * kernel.T
        for (place, _), term in zip(pairs, products.unbind(), strict=True):
            sums[place] = sums[place] + term if place in sums else term
    y = torch.stack([sums[place] for place in sorted(sums)], 1)
    y = y if conv.bias is None else y + conv.bias.to(y.dtype)
    y = y.unflatten(1, output).permute(0, 3, 1, 2)
    return y.contiguous() if x.is_contiguous() else y


def small_maps(model: nn.Module, x: Any) -> bool:
    """Computes plain and depthwise convolutions on small maps from their taps."""
    shapes: dict[Any, Any] = {}
    hooks = [
        conv.register_forward_hook(lambda c, args, y: shapes.update({c: (args[0].shape, y.shape)}))
        for conv in model.modules()
        if type(conv) is nn.Conv2d and conv.padding_mode == "zeros" and "forward" not in vars(conv)
    ]
    if hooks:
        training = model.training
        with torch.no_grad():
            call_model(model.eval(), x)
        model.train(training)
    for hook in hooks:
        hook.remove()
    changed = False
    for conv, (before, after) in shapes.items():
        size, output, kernel, groups = before[2:], after[2:], conv.kernel_size, conv.groups
        plain = len(size) == 2 and (groups == 1 or groups == before[1] == after[1])
        if plain and is_small(size, output, kernel, conv.in_channels, groups):
            same = [d * (k - 1) // 2 for d, k in zip(conv.dilation, kernel, strict=True)]
            padding = {"same": same, "valid": (0, 0)}.get(conv.padding, conv.padding)
            if taps := plan_taps(size, output, kernel, conv.stride, conv.dilation, padding):
                conv.forward = partial(_convolve_taps, conv, size, output, taps)
                changed = True
    return changed
