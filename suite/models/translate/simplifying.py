"""Merges the steps that the original keeps apart only because its framework must."""

from collections import Counter
from dataclasses import replace

from suite.models.translate.graph import Graph, Node
from suite.models.translate.operations.activations import Activation
from suite.models.translate.operations.convolution import Conv
from suite.models.translate.operations.elementwise import Arithmetic, number_in
from suite.models.translate.operations.indexing import Index
from suite.models.translate.operations.linear import Dense
from suite.models.translate.operations.operands import Parameter
from suite.models.translate.operations.padding import Pad
from suite.models.translate.operations.pooling import Pool, never_negative
from suite.models.translate.operations.randomness import Dropout
from suite.models.translate.operations.recurrent import Part, Recurrent
from suite.models.translate.operations.reductions import Reduce
from suite.models.translate.operations.shapes import Permute, Reshape


def simplify(graph: Graph) -> None:
    _drop_unused_states(graph)
    consumers = graph.consumers()
    weight_uses = Counter(node.weights for node in graph.nodes if node.weights)

    def feeds_only_dense(node: Node) -> bool:
        return bool(consumers[node]) and all(
            weight_uses[consumer.weights] == 1
            if isinstance(consumer.op, Dense)
            else isinstance(consumer.op, Activation | Dropout)
            and consumer is not node
            and feeds_only_dense(consumer)
            for consumer in consumers[node]
        )

    for node in graph.nodes:
        if node.op == Arithmetic("*"):
            _fold_dropout(node, consumers)
        if len(node.inputs) != 1:
            continue
        (source,) = node.inputs
        match node.op, source.op:
            case Reshape() | Permute(), Parameter() if node.piece and len(consumers[source]) == 1:
                node.op, node.inputs, node.name = source.op, (), source.name
                node.weights = ((node.piece,),)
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
                    node.weights = source.weights
            case Reshape(), _ if (source.rank, node.rank) == (4, 2) and _same_batch(node, source):
                node.op = Reshape(any_order=feeds_only_dense(node))
    graph.prune()


def _drop_unused_states(graph: Graph) -> None:
    for node, (part, *others) in graph.consumers().items():
        if isinstance(node.op, Recurrent) and part.op == Part(0) and not others:
            part.op, part.inputs = replace(node.op, states=False), node.inputs
            part.name, part.weights = node.name, node.weights
    graph.prune()


def _same_batch(a: Node, b: Node) -> bool:
    return a.batch_axis == 0 and a.shape[0] == b.shape[0]


def _fold_dropout(node: Node, consumers: dict[Node, list[Node]]) -> None:
    """A product with dropped-out ones is dropout, whose mask may be shared along some axes."""
    for x, mask in (node.inputs, node.inputs[::-1]):
        if not isinstance(mask.op, Dropout) or number_in(mask.inputs[0]) != 1:
            continue
        if len(consumers[mask]) == 1 and x.shape == node.shape and not mask.op.always:
            shared = tuple(axis for axis, size in enumerate(mask.shape) if size < x.shape[axis])
            node.op, node.inputs = replace(mask.op, shared_axes=shared), (x,)
            node.name = node.name or mask.name
            return


def _only_squeezes(node: Node, reduce: Reduce) -> bool:
    sizes = enumerate(node.inputs[0].shape)
    return node.shape == tuple(size for axis, size in sizes if axis not in reduce.axes)


def _fold_padding(node: Node, op: Conv | Pool, pad: Pad) -> None:
    """Makes the zero padding in front of a layer that layer's own, if the result is the same."""
    (padded,) = node.inputs
    own = op.window.before + op.window.after(op.spatial(padded.shape), op.spatial(node.shape))
    if pad.value or pad.reflect or any(pad.amounts[0] + pad.amounts[op.channel]) or max(own) > 0:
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
