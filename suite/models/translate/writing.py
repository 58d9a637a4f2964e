"""Writes a graph into a port's file node by node, and chooses the order of each tensor's axes.

The port keeps each tensor in the order that its own layers want. So the original's permutations
cost nothing, and one is written only where the next operation needs another order.
"""

from suite.contract.layers import Shape
from suite.models.translate.codegen import INPUT, literal
from suite.models.translate.graph import Axes, Input, Node, Untranslatable
from suite.models.translate.operations.activations import Softmax
from suite.models.translate.operations.operands import Scalar
from suite.models.translate.operations.shapes import Permute, Reshape, reshaped_axes
from suite.models.translate.port_files import KerasFile, PortFile, Step, Value


class Writer:
    def __init__(self, file: PortFile) -> None:
        self.file = file
        self.values: dict[Node, Value] = {}
        self.rearranged: dict[tuple[Node, Axes], Value] = {}
        #: An image's order, given that the original has its channels at the other end.
        self.image_order: Axes = (0, 2, 3, 1) if file.channels_last else (0, 3, 1, 2)

    def write(self, title: str) -> str:
        nodes = self.file.nodes
        for node in nodes:
            if isinstance(node.op, Input):
                self.values[node] = Value(INPUT.text, self._default_order(node), node.shape)
            elif node.inputs:  # Constants and parameters are written where they are used.
                try:
                    self.values[node] = self._write_node(node)
                except Untranslatable as error:
                    raise Untranslatable(error.what, node.where) from None
        last = nodes[-1]
        output = self._in_order(last, self._default_order(last))
        ends_in_softmax = isinstance(last.op, Softmax) and not last.op.log
        return self.file.text(title, self.values[nodes[0]].shape[1:], output, ends_in_softmax)

    def _default_order(self, node: Node) -> Axes:
        is_image = len(node.shape) == 4 and node.batch_axis == 0
        return self.image_order if is_image else _batch_first(node)

    def _write_node(self, node: Node) -> Value:
        # Of several inputs, the one with the most axes over size 1 keeps its order. In a tie, one
        # that is in the default order does.
        default = self._default_order(node)
        written = [self.values[source] for source in node.inputs if source in self.values]
        main = max(written, key=lambda v: (sum(n > 1 for n in v.shape), v.order == default))
        if isinstance(node.op, Permute):
            return Value(main.text, tuple(map(node.op.axes.index, main.order)), node.shape)
        if isinstance(node.op, Reshape):
            return self._write_reshape(node, main)
        order = node.op.input_order(main.order, self.file.channels_last)
        inputs = [self._in_order(source, order) for source in node.inputs]
        return self._emit(node, inputs, node.op.output_order(order))

    def _emit(self, node: Node, inputs: list[Value], order: Axes) -> Value:
        """Adds the statement that computes the node. `order` is that of its output."""
        spell = node.op.to_keras if isinstance(self.file, KerasFile) else node.op.to_torch
        expression = spell(Step(self.file, node, inputs, order))
        return Value(self.file.body.assign(expression).text, order, node.shape)

    def _in_order(self, node: Node, order: Axes) -> Value:
        """Returns the node's tensor with its axes in this order, and permutes it if need be."""
        if isinstance(node.op, Scalar):
            text = literal(node.op.value)
            return Value(f"({text})" if node.op.value < 0 else text, order, node.shape)
        if node not in self.values:  # It is a constant or a parameter.
            return self._emit(node, [], order)
        value = self.values[node]
        if value.order == order:
            return value
        if (node, order) not in self.rearranged:
            moves_data = _long_axes(order, node.shape) != _long_axes(value.order, node.shape)
            op = Permute(tuple(map(value.order.index, order))) if moves_data else Reshape()
            self.rearranged[node, order] = self._emit(Node(op, (), node.shape), [value], order)
        return self.rearranged[node, order]

    def _write_reshape(self, node: Node, value: Value) -> Value:
        """Permutes the input first only if the axes that get merged are not side by side."""
        if node.op == Reshape(any_order=True) and value.order == self.image_order:
            return self._emit(node, [value], _batch_first(node))
        groups = reshaped_axes(value.original_shape, node.shape)
        groups.sort(key=lambda group: value.order.index(group[0][0]))
        old_axes = [axis for old, _ in groups for axis in old]
        new_axes = [axis for _, new in groups for axis in new]
        if old_axes != _long_axes(value.order, value.original_shape):
            ones = [axis for axis in value.order if axis not in old_axes]
            value = self._in_order(node.inputs[0], (*old_axes, *ones))
        ones = [axis for axis in range(len(node.shape)) if axis not in new_axes]
        orders = [self._default_order(node), _batch_first(node), (*new_axes, *ones)]
        order = next(order for order in orders if _long_axes(order, node.shape) == new_axes)
        unchanged = Value(value.text, order, node.shape)
        return unchanged if unchanged.shape == value.shape else self._emit(node, [value], order)


def _batch_first(node: Node) -> Axes:
    return (node.batch_axis, *(a for a in range(len(node.shape)) if a != node.batch_axis))


def _long_axes(order: Axes, shape: Shape) -> list[int]:
    """Leaves out the axes of size 1, whose place makes no difference to the data."""
    return [axis for axis in order if shape[axis] > 1]
