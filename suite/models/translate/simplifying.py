"""Merges the steps that the original keeps apart only because its framework must."""

from collections import Counter
from dataclasses import replace

from suite.models.translate.graph import Node, consumers_of, needed_for
from suite.models.translate.operations.activations import Activation
from suite.models.translate.operations.arithmetic import Dense, Reduce
from suite.models.translate.operations.convolution import Conv
from suite.models.translate.operations.dropout import Dropout
from suite.models.translate.operations.pooling import Pool, never_negative
from suite.models.translate.operations.sequences import Recurrent
from suite.models.translate.operations.shapes import Index, Pad, Reshape


def simplify(nodes: list[Node]) -> list[Node]:
    consumers = consumers_of(nodes)
    weight_uses = Counter(node.weights for node in nodes if node.weights)

    def feeds_only_dense(node: Node) -> bool:
        return bool(consumers[node]) and all(
            weight_uses[consumer.weights] == 1
            if isinstance(consumer.op, Dense)
            else isinstance(consumer.op, Activation | Dropout) and feeds_only_dense(consumer)
            for consumer in consumers[node]
        )

    for node in nodes:
        if len(node.inputs) != 1:
            continue
        (source,) = node.inputs
        match node.op, source.op:
            case (Conv() | Pool()) as op, Pad() as pad if weight_uses[node.weights] < 2:
                _fold_padding(node, op, pad)
            case Reshape(), Reduce(keepdims=True) as reduce if _only_squeezes(node, reduce):
                if len(consumers[source]) == 1:
                    node.op = replace(reduce, keepdims=False)
                    node.inputs, node.name = source.inputs, source.name
            case Index(entries), Recurrent(bidirectional=False, sequences=True) as layer:
                sizes = enumerate(source.shape)
                last_step = tuple(n - 1 if a == layer.time_axis else range(n) for a, n in sizes)
                unshared = len(consumers[source]) == weight_uses[source.weights] == 1
                if unshared and entries == last_step:
                    node.op = replace(layer, sequences=False)
                    node.inputs, node.name = source.inputs, source.name
                    node.weights, node.frozen = source.weights, source.frozen
            case Reshape(), _ if (len(source.shape), len(node.shape)) == (4, 2):
                node.op = Reshape(any_order=feeds_only_dense(node))
    return needed_for(nodes[-1], nodes)


def _only_squeezes(node: Node, reduce: Reduce) -> bool:
    sizes = enumerate(node.inputs[0].shape)
    return node.shape == tuple(size for axis, size in sizes if axis not in reduce.axes)


def _fold_padding(node: Node, op: Conv | Pool, pad: Pad) -> None:
    """Makes the zero padding in front of a layer that layer's own, if the result is the same."""
    (padded,) = node.inputs
    own = op.window.before + op.window.after(op.spatial(padded.shape), op.spatial(node.shape))
    if pad.value or pad.reflect or any(pad.amounts[op.channel]) or max(own) > 0:
        return
    if isinstance(op, Pool):
        # A window of nothing but padding has no maximum of its own.
        fills_a_window = max(map(max, pad.amounts)) >= min(op.window.size)
        if op.maximum and (fills_a_window or not never_negative(padded.inputs[0])):
            return
        op = replace(op, counts_padding=not op.maximum)
    before = op.spatial(tuple(first for first, _ in pad.amounts))
    node.op = replace(op, window=replace(op.window, before=before))
    node.inputs = padded.inputs
