"""Keeps whole the torch layers that export would take apart, although Keras has them too."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function

from suite.frameworks.patching import Patches
from suite.frameworks.torch.internals import IS_CAUSAL
from suite.models.translate.builder import Builder, LayerInfo
from suite.models.translate.exporting import Exporter
from suite.models.translate.graph import Node, Untranslatable
from suite.models.translate.operations.attention import MultiHeadAttention, allowed, multi_head
from suite.models.translate.operations.elementwise import Function as Elementwise
from suite.models.translate.operations.elementwise import elementwise
from suite.models.translate.operations.shapes import permute, reshape

BASE_CLASS = nn.Module


def watch(
    exporter: Exporter, layers: Sequence[tuple[Any, LayerInfo]], lines: object, patches: Patches
) -> None:
    """Makes every layer tell the exporter that it runs."""
    for layer, info in layers:
        forward = layer.forward
        if type(layer).forward is nn.MultiheadAttention.forward:
            forward = partial(_attention, exporter, layer, forward)
        patches.set(layer, "forward", exporter.inside(info)(forward))
    # It reads a mask's values, only to give attention a hint.
    patches.set(nn.modules.transformer, IS_CAUSAL.name, lambda _, given=None, *__: given is True)
    usual = vars(Function)["apply"]

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        if function.__module__.startswith("torch."):
            return usual.__get__(None, function)(*args, **kwargs)
        return _with_own_gradient(function, *args, **kwargs)

    patches.set(Function, "apply", classmethod(apply))


class _Context:
    """What an autograd function's `forward` leaves for its `backward`."""

    def save_for_backward(self, *tensors: Tensor) -> None:
        self.saved_tensors = tensors


def _with_own_gradient(function: Any, *args: Any) -> Any:
    """Adds to the function's value a zero whose gradient is the one that `backward` gives.

    That is right if it treats each value by itself. The check of the port finds any other.
    """
    context: Any = _Context()
    context.needs_input_grad = [torch.is_tensor(x) and x.is_floating_point() for x in args]
    fixed = [x.detach() if torch.is_tensor(x) else x for x in args]
    if function.setup_context is Function.setup_context:
        y = function.forward(context, *fixed)
    else:
        function.setup_context(context, fixed, y := function.forward(*fixed))
    for place, x in enumerate(args):
        if context.needs_input_grad[place]:
            if not torch.is_tensor(y) or x.shape != y.shape:
                raise Untranslatable(f"the gradient that {function.__name__} defines")
            found = function.backward(context, x)
            if (linear := found[place] if isinstance(found, tuple) else found) is not None:
                y = y + (linear - linear.detach())
    return y


def _attention(e: Exporter, m: nn.MultiheadAttention, forward: Any, *args: Any, **kw: Any) -> Any:
    given = inspect.signature(forward).bind(*args, **kw).arguments
    query: Tensor = given["query"]
    if m.in_proj_weight is None or m.bias_k is not None or m.add_zero_attn or query.ndim != 3:
        return forward(*args, **kw)
    tensors = {name: given.get(name) for name in ("query", "key", "value")}
    tensors |= {name: given.get(name) for name in ("attn_mask", "key_padding_mask")}
    tensors |= {"kernels": m.in_proj_weight, "biases": m.in_proj_bias}
    tensors |= {"kernel": m.out_proj.weight, "bias": m.out_proj.bias}
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}

    def convert(g: Builder, *nodes: Node) -> Node:
        return _attention_nodes(g, m, dict(zip(present, nodes, strict=True)))

    def scores(g: Builder) -> Node:
        raise Untranslatable("the weights that attention gives to each step")

    lengths = (given[name].shape[int(m.batch_first)] for name in ("query", "key"))
    shape = query.shape[int(not m.batch_first)], *lengths
    return e.opaque(convert, [*present.values()], query.shape), e.opaque(scores, [], shape)


def _attention_nodes(g: Builder, m: nn.MultiheadAttention, nodes: dict[str, Node]) -> Node:
    axes = (0, 1, 2) if m.batch_first else (1, 0, 2)
    sequences = [permute(g, nodes[name], axes) for name in ("query", "key", "value")]
    samples, steps = sequences[1].shape[:2]
    masks = []
    if mask := nodes.get("attn_mask"):
        heads = (samples, m.num_heads) if mask.rank == 3 else (1, 1)
        masks.append(reshape(g, _allowed(g, mask), (*heads, *mask.shape[-2:])))
    if mask := nodes.get("key_padding_mask"):
        masks.append(reshape(g, _allowed(g, mask), (samples, 1, 1, steps)))
    if len(masks) == 2:
        masks = [elementwise(g, Elementwise("logical_and"), *masks, dtype="bool")]
    held = g.weights(*(nodes.get(name) for name in ("kernels", "biases", "kernel", "bias")))
    if not held:
        raise Untranslatable("attention whose weights are computed, or are used elsewhere too")
    pieces = [piece for (piece,) in held]
    half = len(pieces) // 2
    thirds = [piece.then(("blocks", (3, n))) for n in range(3) for piece in pieces[:half]]
    weights = tuple(
        (piece if number % half else piece.then(("transpose", (1, 0))),)
        for number, piece in enumerate([*thirds, *pieces[half:]])
    )
    op = MultiHeadAttention(m.num_heads, "bias" in nodes, m.dropout if m.training else 0)
    return permute(g, multi_head(g, op, sequences, masks[0] if masks else None, weights), axes)


def _allowed(g: Builder, mask: Node) -> Node:
    """This layer's masks are true, or minus infinity, where it may not attend."""
    if mask.dtype == "bool":
        return elementwise(g, Elementwise("logical_not"), mask, dtype="bool")
    if not (found := allowed(g, mask)):
        raise Untranslatable("a MultiheadAttention whose mask is added to the scores")
    return found


def constraints(e: Exporter, model: nn.Module) -> dict[str, dict[str, Any]]:
    """torch has none. What stands for them there is a part of the forward pass."""
    return {}
