"""The table of converters, and the builder to which they add a graph's nodes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from suite.contract.code_model import LayoutStep
from suite.contract.layers import Shape
from suite.models.translate.graph import Node, Operation, Scope, Weight

#: A converter adds the nodes for one of torch's ATen operations. It takes the builder and then the
#: operation's own arguments, with nodes for tensors, and returns the node of each result. A result
#: that lacks a broadcast gets it afterwards. A call that does not fit its signature is an obstacle.
Converter = Callable[..., Node | Sequence[Node]]
CONVERTERS: dict[str, Converter] = {}


def converts(*operations: str) -> Callable[[Any], Any]:
    """Registers the converter of these operations. A `{}` in a name stands for 1, 2 and 3.

    torch decomposes every other operation into these, as far as it can.
    """

    def register(converter: Converter) -> Converter:
        CONVERTERS.update({name.format(n): converter for name in operations for n in (1, 2, 3)})
        return converter

    return register


@dataclass
class LayerInfo:
    name: str
    type: str
    #: Whether the next node gets its name. That starts true if it has no layers inside.
    names_node: bool
    #: The line that made it, or "" if its code is the user's and so has a line of its own.
    line: str


@dataclass(frozen=True)
class Call:
    """The call of a torch function that an operation comes from."""

    function: str
    layer: LayerInfo
    where: str
    tracks_gradients: bool = True
    scope: tuple[Scope, ...] = ()


class Builder:
    # These describe the operation that is being converted, and its first result.
    call: Call
    operation: str
    shape: Shape
    dtype: str

    def __init__(self, holdable: Collection[str]) -> None:
        self.nodes: list[Node] = []
        #: The parameters that a layer may hold, because they are used in no other way.
        self.holdable = holdable

    def add(
        self,
        op: Operation,
        *inputs: Node,
        shape: Sequence[int] | None = None,
        dtype: str | None = None,
        weights: tuple[Weight, ...] = (),
    ) -> Node:
        """Without a `shape`, it is the result. With one, its type is that of its first input."""
        dtype = dtype or (inputs[0].dtype if inputs and shape is not None else self.dtype)
        node = Node(op, inputs, self.shape if shape is None else tuple(shape), dtype)
        node.weights, node.where, node.scope = weights, self.call.where, self.call.scope
        layer, is_whole_layer = self.call.layer, weights and self.operation == "opaque"
        if is_whole_layer or (layer.names_node and op.takes_layer_name):
            node.name, layer.names_node = layer.name, False
        elif weights:
            tensor = weights[0][0].origin
            node.name = tensor.rpartition(".")[0] or tensor
        self.nodes.append(node)
        return node

    def weights(
        self, main: Node | None, *others: Node | None, moves: Sequence[LayoutStep] = ()
    ) -> tuple[Weight, ...] | None:
        """Returns the weights of a layer that holds these tensors, or None if none can.

        `moves` put the main one into Keras' layout.
        """
        pieces = []
        for node in filter(None, (main, *others)):
            if not node.piece or node.piece.origin not in self.holdable:
                return None
            pieces.append(node.piece.then(*moves) if node is main else node.piece)
        return tuple((piece,) for piece in pieces)
