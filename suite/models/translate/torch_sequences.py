"""The nodes for torch's embeddings and recurrent layers. Each takes torch's arguments."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from suite.models.translate import graph as g
from suite.models.translate.graph import Node, Untranslatable
from suite.models.translate.recording import Handler, Recorder
from suite.models.translate.tensor_functions import dropout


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
    r.add(y, g.Embedding(len(weight)), [r.node(x)], weight=weight)


def _recurrent(kind: str, r: Recorder, ys: Sequence[Tensor], x: Tensor, *given: Any) -> None:
    first, weights, bias, layers, rate, training, bidirectional, batch_first = given
    states = first if kind == "lstm" else [first]
    if any(state in r.known or state.requires_grad or state.any() for state in states):
        raise Untranslatable("a recurrent layer with a first state of its own")
    if len(weights) != layers * (1 + bidirectional) * (2 + 2 * bias):
        raise Untranslatable("an LSTM with a projection")
    if x.ndim != 3 or r.node(x).batch != (not batch_first):
        raise Untranslatable("a recurrent layer that runs across the samples of a batch")
    op, finals = g.Recurrent(kind, int(batch_first), bias, bidirectional), list[Node]()
    for layer in range(layers):
        if layer:
            dropout(r, dropped := x.new_empty(x.shape), x, rate * training, x.shape)
            x = dropped
        y = ys[0] if layer == layers - 1 else ys[0].new_empty(ys[0].shape)
        node = r.add(y, op, [r.node(x)], weight=weights[layer * len(weights) // layers])
        x, finals = y, finals + _final_states(r, node, op, ys[1][0])
    r.stacks[ys[1]] = finals
    r.stacks.update((cells, []) for cells in ys[2:])


def _final_states(r: Recorder, node: Node, op: g.Recurrent, like: Tensor) -> list[Node]:
    """They are parts of its outputs."""
    found, width = [], like.shape[-1]
    for way, step in enumerate((node.shape[op.time] - 1, 0)[: 1 + op.bidirectional]):
        entries: list[int | range] = [
            *map(range, node.shape[:2]),
            range(way * width, (way + 1) * width),
        ]
        entries[op.time] = step
        found.append(r.add(like.new_empty(like.shape), g.Index(tuple(entries)), [node], batch=0))
    return found


HANDLERS: dict[str, Handler] = {
    "embedding": _embedding,
    "lstm": partial(_recurrent, "lstm"),
    "gru": partial(_recurrent, "gru"),
}
