"""Attention, as a layer with its projections and as a function of queries, keys and values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from suite.frameworks.codegen import Code, call, unless
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Axes, Node, Operation, Weight
from suite.models.translate.operations.activations import Softmax
from suite.models.translate.operations.elementwise import (
    Function,
    arithmetic,
    elementwise,
    number_in,
    positions,
)
from suite.models.translate.operations.linear import einsum
from suite.models.translate.operations.randomness import dropout
from suite.models.translate.operations.shapes import (
    constant,
    expand,
    reshape,
    unexpanded,
    values_of,
    with_rank,
)
from suite.models.translate.port_files import Step
from suite.models.translate.sizes import varies

#: Added to a score, anything below this leaves that step no weight.
_BLOCKING = -1e9


def allowed(g: Builder, bias: Node) -> Node | None:
    """Returns where attention may look, if this addition to its scores is only a mask."""
    bias = unexpanded(bias)
    if (values := values_of(bias)) is not None:
        only_masks = ((values == 0) | (values <= _BLOCKING)).all()
        return constant(g, values == 0, "bool") if only_masks else None
    if bias.op != Function("where") or None in (numbers := [*map(number_in, bias.inputs[1:])]):
        return None
    if max(numbers) != 0 or min(numbers) > _BLOCKING:
        return None
    condition = bias.inputs[0]
    return (
        elementwise(g, Function("logical_not"), condition, dtype="bool")
        if numbers[0]
        else condition
    )


def _causal(g: Builder, rows: int, columns: int) -> Node:
    if not (varies(rows) or varies(columns)):
        return constant(g, np.tri(rows, columns, dtype=bool), "bool")
    queries = reshape(g, positions(g, rows), (rows, 1))
    return elementwise(g, Function("ge"), queries, positions(g, columns), dtype="bool")


def _is_causal(mask: Node | None) -> bool:
    values = None if mask is None else values_of(mask)
    if values is None or values.dtype != bool or not 1 < values.shape[-1] == values.shape[-2]:
        return False
    return bool((values == np.tri(values.shape[-1])).all())


@dataclass(frozen=True)
class MultiHeadAttention(Operation):
    """Its inputs are the queries, keys and values, and perhaps a mask with four axes."""

    heads: int
    bias: bool
    dropout: float
    causal: bool = False

    def orders(
        self, node: Node, main: Axes, present: list[Axes], channels_last: bool
    ) -> tuple[list[Axes], Axes]:
        return [tuple(sorted(order)) for order in present], (0, 1, 2)

    def to_keras(self, step: Step) -> str:
        query, key, value, *mask = step.inputs
        settings = {"dropout": self.dropout or None, "use_bias": unless(self.bias, True)}
        head_width = step.shape[-1] // self.heads
        layer = step.layer("MultiHeadAttention", self.heads, head_width, **settings)
        masks = {"attention_mask": next(iter(mask), None), "use_causal_mask": self.causal or None}
        return layer(query, value, key=unless(key, value), **masks)

    def to_torch(self, step: Step) -> str:
        query, key, value, *given = step.inputs
        assign, mask = step.file.body.assign, None
        if self.causal:
            square = "nn.Transformer.generate_square_subsequent_mask"
            mask = assign(call(square, Code(f"{key}.shape[1]"), Code(f"{key}.device")))
        elif given:
            # Where all steps are masked, Keras gives zeros with dropout, and their mean without.
            mask = assign(f"~{given[0]}" if self.dropout else f"~{given[0]} * -1e30")
            sizes = (
                Code(f"len({query})"),
                self.heads,
                *(Code(f"{x}.shape[1]") for x in (query, key)),
            )
            mask = assign(call(f"{mask}.expand", *sizes) + ".flatten(0, 1)")
        settings = {"dropout": self.dropout or None, "bias": unless(self.bias, True)}
        layer = step.layer(
            "MultiheadAttention", step.shape[-1], self.heads, **settings, batch_first=True
        )
        masks = {"attn_mask": mask, "is_causal": self.causal or None}
        return layer(query, key, value, need_weights=False, **masks) + "[0]"


def multi_head(
    g: Builder,
    op: MultiHeadAttention,
    sequences: Sequence[Node],
    mask: Node | None,
    weights: tuple[Weight, ...],
) -> Node:
    op = replace(op, causal=_is_causal(mask))
    masks = [unexpanded(mask)] if mask and not op.causal else []
    return g.add(op, *sequences, *masks, shape=sequences[0].shape, weights=weights)


@dataclass(frozen=True)
class DotProductAttention(Operation):
    """Takes tensors of (batch, heads, sequence, features), and perhaps a mask or a bias."""

    scale: float | None
    causal: bool

    def orders(
        self, node: Node, main: Axes, present: list[Axes], channels_last: bool
    ) -> tuple[list[Axes], Axes]:
        order: Axes = (0, 2, 1, 3) if channels_last else (0, 1, 2, 3)
        return [order, order, order, (0, 1, 2, 3)][: len(present)], order

    def to_keras(self, step: Step) -> str:
        name = "mask" if step.node.inputs[-1].dtype == "bool" else "bias"
        mask = dict(zip([name], step.inputs[3:], strict=False))
        settings = {"scale": self.scale, "is_causal": self.causal or None}
        return call("ops.dot_product_attention", *step.inputs[:3], **mask, **settings)

    def to_torch(self, step: Step) -> str:
        settings = {"scale": self.scale, "is_causal": self.causal or None}
        return call("nn.functional.scaled_dot_product_attention", *step.inputs, **settings)


@converts("scaled_dot_product_attention")
def _dot_product_attention(
    g: Builder,
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Node:
    if enable_gqa:
        key, value = (_repeated_heads(g, each, query.shape[-3]) for each in (key, value))
    mask = attn_mask and with_rank(g, attn_mask, query.rank)
    if _is_causal(mask and (mask if mask.dtype == "bool" else allowed(g, mask))):
        mask, is_causal = None, True
    usual = query.shape[-1] ** -0.5
    scale = None if scale is None or math.isclose(scale, usual) else scale
    fused = key.shape == value.shape and query.shape[:-2] == key.shape[:-2] and not dropout_p
    if fused and query.rank in (3, 4):
        inputs = [each for each in (query, key, value, mask) if each]
        inputs = [reshape(g, x, (x.shape[0], *[1] * (4 - x.rank), *x.shape[1:])) for x in inputs]
        node = g.add(DotProductAttention(scale, is_causal), *inputs, shape=inputs[0].shape)
        return reshape(g, node, g.shape)
    # Keras' function has no dropout. Its own attention layer then takes these steps too.
    scores = einsum(g, "...qd,...kd->...qk", [arithmetic(g, query, "*", scale or usual), key])
    if is_causal:
        mask = with_rank(g, _causal(g, *scores.shape[-2:]), query.rank)
    if mask and mask.dtype != "bool":
        scores, mask = arithmetic(g, scores, "+", mask), None
    op = Softmax(scores.rank - 1, log=False)
    shares = g.add(op, scores, *([mask] if mask else []), shape=scores.shape)
    return einsum(g, "...qk,...kd->...qd", [dropout(g, shares, dropout_p, shares.shape), value])


def _repeated_heads(g: Builder, x: Node, heads: int) -> Node:
    *lead, own, steps, width = x.shape
    x = expand(
        g, reshape(g, x, (*lead, own, 1, steps, width)), (*lead, own, heads // own, steps, width)
    )
    return reshape(g, x, (*lead, heads, steps, width))
