"""Rewrites of a torch model that give the same result with less work. Each is an option.

A rewrite takes a model, in the mode in which it will run, and a batch of inputs. It returns
whether it found anything to change. It never runs the model, whose code may count or write.
"""

import operator
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional

from suite.frameworks.small_maps import FEWEST_CHANNELS, Taps, is_small, plan_taps
from suite.frameworks.torch.fx import edit_graphs

_RELU = (functional.relu, torch.relu, torch.relu_, "relu", "relu_")
_MAX_POOL = (functional.max_pool2d, torch.max_pool2d)


def _calls(node: Any, targets: tuple[Any, ...]) -> bool:
    is_call = isinstance(node, fx.Node) and node.op in ("call_function", "call_method")
    return is_call and node.target in targets and bool(node.args)


def _argument(node: fx.Node, position: int, name: str) -> Any:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name)


def _is_temporary(traced: fx.GraphModule, node: Any) -> bool:
    """Whether it is a new tensor that only one node reads. Its own backward pass does not."""
    functions = torch.conv2d, _conv2d, functional.linear, operator.add, _add_bias, *_MAX_POOL
    modules = nn.Linear, nn.Conv1d, nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm, nn.GroupNorm
    layer = node.op == "call_module" and traced.get_submodule(node.target)
    return len(node.users) == 1 and (_calls(node, functions) or type(layer) in modules)


def _pooled(pool: Any, targets: tuple[Any, ...]) -> Any:
    """Returns the input of a max-pool, if one of `targets` has just made it for that alone."""
    if not _calls(pool, _MAX_POOL) or _argument(pool, 6, "return_indices"):
        return None
    source = pool.args[0]
    adjacent = source is pool.prev and len(source.users) == 1
    return source if adjacent and _calls(source, targets) else None


def pool_first(model: nn.Module) -> bool:
    """A maximum commutes with ReLU, which then has a map several times smaller to work on."""

    def swap(traced: fx.GraphModule, pool: fx.Node) -> bool:
        relu = _pooled(pool, _RELU)
        if not relu or not _is_temporary(traced, source := relu.args[0]):
            return False
        pool.update_arg(0, source)
        pool.replace_all_uses_with(relu)
        # Later code may overwrite the result, which ReLU would need for its backward pass.
        relu.op, relu.target = "call_function", torch.threshold
        relu.args, relu.kwargs = (pool, 0, 0), {}
        pool.append(relu)
        return True

    return edit_graphs(model, swap)


def _add_bias(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return x.add_(bias.to(x.dtype)[:, None, None])


def bias_last(model: nn.Module) -> bool:
    """A maximum also commutes with adding a convolution's bias."""

    def move(traced: fx.GraphModule, pool: fx.Node) -> bool:
        conv = _pooled(pool, (torch.conv2d, _conv2d))
        if not conv or len(conv.args) < 3 or conv.args[2] is None:
            return False
        with traced.graph.inserting_after(pool):
            added = traced.graph.call_function(_add_bias)
        pool.replace_all_uses_with(added)
        added.args = pool, conv.args[2]
        conv.update_arg(2, None)
        return True

    return pool_first(model) | edit_graphs(model, move)


def inplace(model: nn.Module) -> bool:
    """ReLU may overwrite a new tensor that nothing else reads."""

    def overwrite(traced: fx.GraphModule, relu: Any) -> bool:
        if not _calls(relu, (functional.relu, torch.relu, "relu")) or _argument(relu, 1, "inplace"):
            return False
        if not _is_temporary(traced, source := relu.args[0]):
            return False
        relu.op, relu.target, relu.args, relu.kwargs = "call_function", torch.relu_, (source,), {}
        return True

    return edit_graphs(model, overwrite)


#: The taps and the output's size of each convolution that has run, or None if its map is large.
PLANS: dict[tuple[Any, ...], tuple[Taps, list[int]] | None] = {}


def _plan(shape: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    size = shape[1:]
    reach = [dilation[i] * (kernel[i] - 1) for i in (0, 1)]
    if padding in ("same", "valid"):
        total = reach if padding == "same" else [0, 0]
    else:
        total = [2 * each for each in padding]
    output = [(size[i] + total[i] - reach[i] - 1) // stride[i] + 1 for i in (0, 1)]
    if not is_small(size, output, kernel, shape[0], groups):
        return None
    taps = plan_taps(size, output, kernel, stride, dilation, [each // 2 for each in total])
    return (taps, output) if taps else None


def _convolve_taps(
    x: torch.Tensor, weight: torch.Tensor, bias: Any, groups: int, taps: Taps, output: list[int]
) -> torch.Tensor:
    inputs = x.flatten(2).unbind(2)
    kernels = weight.flatten(2).permute(2, 0, 1).contiguous().unbind()
    sums: dict[int, torch.Tensor] = {}
    for tap, pairs in taps.items():
        rows, kernel = torch.stack([inputs[source] for _, source in pairs]), kernels[tap]
        products = functional.linear(rows, kernel) if groups == 1 else rows * kernel.T
        for (place, _), term in zip(pairs, products.unbind(), strict=True):
            sums[place] = sums[place] + term if place in sums else term
    y = torch.stack([sums[place] for place in sorted(sums)], 1)
    y = y if bias is None else y + bias.to(y.dtype)
    y = y.unflatten(1, output).permute(0, 3, 1, 2)
    return y.contiguous() if x.is_contiguous() else y


def _conv2d(x: torch.Tensor, weight: torch.Tensor, bias: Any, *settings: Any) -> torch.Tensor:
    key: Any = x.shape[1:], weight.shape[2:], *settings
    plans = {} if torch.compiler.is_compiling() else PLANS  # A new entry would make it start again.
    if key not in plans:
        plans[key] = _plan(*key) if x.ndim == 4 else None
    if plan := plans[key]:
        return _convolve_taps(x, weight, bias, settings[-1], *plan)
    return torch.conv2d(x, weight, bias, *settings)


def small_maps(model: nn.Module) -> bool:
    """Computes plain and depthwise convolutions from their taps, whenever their map is small."""

    def replace(traced: fx.GraphModule, node: Any) -> bool:
        if not _calls(node, (torch.conv2d,)) or len(node.args) < 7:
            return False
        _, weight, _, stride, padding, dilation, groups = node.args
        pairs = [stride, dilation] if type(padding) is str else [stride, dilation, padding]
        as_in_a_layer = all(type(each) is tuple and len(each) == 2 for each in pairs)
        if not as_in_a_layer or weight.op != "get_attr" or type(groups) is not int:
            return False
        outputs, inputs, *kernel = getattr(traced, weight.target).shape
        plain = groups == 1 or (inputs == 1 and outputs == groups)
        if not plain or inputs * groups < FEWEST_CHANNELS or [*kernel, *stride] == [1, 1, 1, 1]:
            return False
        node.target = _conv2d
        return True

    return edit_graphs(model, replace)
