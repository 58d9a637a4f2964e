"""Embeddings, recurrent layers and attention. The last axis holds the features in all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from suite.models.translate.codegen import Code, call, unless
from suite.models.translate.graph import Axes, Node, Operation, Untranslatable, drop_axes
from suite.models.translate.operations.dropout import record_dropout
from suite.models.translate.operations.shapes import Index
from suite.models.translate.port_files import Step
from suite.models.translate.recording import Recorder, handles


@dataclass(frozen=True)
class Embedding(Operation):
    rows: int

    def output_order(self, order: Axes) -> Axes:
        return (*order, len(order))

    def to_keras(self, step: Step) -> str:
        return step.apply("Embedding", self.rows, step.shape[-1])

    to_torch = to_keras


@handles("embedding")
def _embedding(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> None:
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise Untranslatable("an embedding with max_norm, scale_grad_by_freq or sparse")
    r.add(y, Embedding(len(weight)), x, weight=weight)


@dataclass(frozen=True)
class Recurrent(Operation):
    """One recurrent layer that starts from a state of zeros."""

    #: "LSTM" or "GRU".
    kind: str
    time_axis: int
    bias: bool
    #: Whether the features of a second pass, from the last step to the first, are appended.
    bidirectional: bool
    #: Whether it gives the output of every step. Otherwise it gives each pass's last one.
    sequences: bool = True

    def input_order(self, order: Axes, channels_last: bool) -> Axes:
        return (1 - self.time_axis, self.time_axis, 2)

    def output_order(self, order: Axes) -> Axes:
        return order if self.sequences else drop_axes(order, (self.time_axis,))

    def to_keras(self, step: Step) -> str:
        settings = {"use_bias": unless(self.bias, True), "return_sequences": self.sequences or None}
        if not self.bidirectional:
            return step.apply(self.kind, step.shape[-1], **settings)
        one_direction = call(f"layers.{self.kind}", step.shape[-1] // 2, **settings)
        return step.apply("Bidirectional", Code(one_direction))

    def to_torch(self, step: Step) -> str:
        sizes = step.x.shape[-1], step.shape[-1] // (2 if self.bidirectional else 1)
        settings = {"bias": unless(self.bias, True), "batch_first": True}
        result = step.apply(self.kind, *sizes, **settings, bidirectional=self.bidirectional or None)
        if self.sequences:
            return f"{result}[0]"
        if not self.bidirectional:
            return f"{result}[0][:, -1]"
        states = step.file.body.assign(f"{result}[1][0]" if self.kind == "LSTM" else f"{result}[1]")
        return f"torch.cat([{states}[0], {states}[1]], 1)"


@handles("lstm", "gru")
def _recurrent(r: Recorder, results: Sequence[Tensor], x: Tensor, *args: Any) -> None:
    initial, weights, bias, layers, rate, training, bidirectional, batch_first = args
    outputs, hidden, *cells = results
    states = initial if r.function == "lstm" else [initial]
    if any(state in r.tracked or state.requires_grad or state.any() for state in states):
        raise Untranslatable("a recurrent layer with a first state of its own")
    if len(weights) != layers * (2 if bidirectional else 1) * (4 if bias else 2):
        raise Untranslatable("an LSTM with a projection")
    op = Recurrent(r.function.upper(), 1 if batch_first else 0, bias, bidirectional)
    if x.ndim != 3 or r.node(x).batch_axis != 1 - op.time_axis:
        raise Untranslatable("a recurrent layer that runs across the samples of a batch")
    # Stacked layers become one node each, with placeholders for the tensors between them.
    r.state_rows[hidden] = []
    for layer in range(layers):
        if layer > 0:
            record_dropout(r, dropped := x.new_empty(x.shape), x, rate if training else 0, x.shape)
            x = dropped
        y = outputs if layer == layers - 1 else outputs.new_empty(outputs.shape)
        node = r.add(y, op, x, weight=weights[layer * len(weights) // layers])
        r.state_rows[hidden] += _final_states(r, node, op, hidden[0])
        x = y
    r.state_rows.update((cell, []) for cell in cells)  # No port can take an LSTM's cell state.


def _final_states(r: Recorder, node: Node, op: Recurrent, like: Tensor) -> list[Node]:
    """Adds a node for each direction's final state, which is a slice of the layer's outputs."""
    states, width = [], like.shape[-1]
    last = node.shape[op.time_axis] - 1
    for direction, time in enumerate([last, 0] if op.bidirectional else [last]):
        features = range(direction * width, (direction + 1) * width)
        entries: list[int | range] = [*map(range, node.shape[:2]), features]
        entries[op.time_axis] = time
        states.append(r.add(like.new_empty(like.shape), Index(tuple(entries)), node, batch_axis=0))
    return states


@dataclass(frozen=True)
class Attention(Operation):
    """A multi-head attention layer. Its inputs are the queries, the keys and the values."""

    heads: int
    bias: bool
    dropout: float
    fixed_last_axes = 1

    def to_keras(self, step: Step) -> str:
        query, key, value = step.inputs
        settings = {"dropout": self.dropout or None, "use_bias": unless(self.bias, True)}
        head_width = step.shape[-1] // self.heads
        layer = step.layer("MultiHeadAttention", self.heads, head_width, **settings)
        return layer(query, value, key=unless(key, value))

    def to_torch(self, step: Step) -> str:
        settings = {"dropout": self.dropout or None, "bias": unless(self.bias, True)}
        sizes = step.shape[-1], self.heads
        layer = step.layer("MultiheadAttention", *sizes, **settings, batch_first=True)
        return layer(*step.inputs, need_weights=False) + "[0]"


@handles("multi_head_attention_forward")
def _attention(r: Recorder, results: Any, *args: Any, **kwargs: Any) -> None:
    """`nn.MultiheadAttention` calls this function with the sequence's axis before the batch's."""
    query, key, value, _, heads, weight, bias, bias_k, _, zero_attention, rate = args[:11]
    masked = any(kwargs.get(mask) is not None for mask in ("attn_mask", "key_padding_mask"))
    nodes = [r.node(each) for each in (query, key, value)]
    if masked or weight is None or bias_k is not None or zero_attention:
        raise Untranslatable("attention with a mask, extra keys or keys of another width")
    if any(node.batch_axis != 1 or len(node.shape) != 3 for node in nodes):
        raise Untranslatable("attention across the samples of a batch")
    op = Attention(heads, bias is not None, rate if kwargs.get("training", True) else 0)
    r.add(results[0], op, *nodes, weight=weight)


class DotProductAttention(Operation):
    """Attention without weights, on tensors of (batch, heads, sequence, features)."""

    def input_order(self, order: Axes, channels_last: bool) -> Axes:
        return (0, 2, 1, 3) if channels_last else (0, 1, 2, 3)

    def to_keras(self, step: Step) -> str:
        return call("ops.dot_product_attention", *step.inputs)

    def to_torch(self, step: Step) -> str:
        return call("nn.functional.scaled_dot_product_attention", *step.inputs)


@handles("scaled_dot_product_attention")
def _dot_product_attention(
    r: Recorder,
    y: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> None:
    nodes = [r.node(each) for each in (query, key, value)]
    masked = attn_mask is not None or is_causal
    default_scale = scale is None or abs(scale * query.shape[-1] ** 0.5 - 1) < 1e-9
    if masked or dropout_p or not default_scale or y.ndim != 4 or nodes[0].batch_axis != 0:
        raise Untranslatable("scaled_dot_product_attention with a mask, dropout or a scale")
    r.add(y, DotProductAttention(), *nodes)
