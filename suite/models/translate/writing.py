"""Writes a graph into a port's file node by node, and chooses the order of each tensor's axes.

The port keeps each tensor in the order that its own layers want. So the original's permutations
cost nothing, and one is written only where the next operation needs another order.
"""

from suite.contract.layers import Shape
from suite.frameworks.codegen import literal
from suite.models.translate.graph import Axes, ChannelOp, Node, Obstacle, Unknown, Untranslatable
from suite.models.translate.keras_file import KerasFile
from suite.models.translate.operations.activations import Softmax
from suite.models.translate.operations.linear import Dense
from suite.models.translate.operations.operands import Scalar
from suite.models.translate.operations.regularisers import write_constraints
from suite.models.translate.operations.shapes import Permute, Reshape, reshaped_axes
from suite.models.translate.port_files import PortFile, Step, Value
from suite.models.translate.statements import tensor
from suite.models.translate.torch_file import TorchFile

_SOFTMAX_NOTE = "Like the original, it ends in a softmax. Leave that out for CrossEntropyLoss.\n"


class Writer:
    def __init__(self, file: PortFile) -> None:
        self.file = file
        self.values: dict[Node, Value] = {}
        self.rearranged: dict[tuple[Node, Axes], Value] = {}
        #: An image's order, given that the original has its channels at the other end.
        self.image_order: Axes = (0, 2, 3, 1) if file.channels_last else (0, 3, 1, 2)
        self.has_images = any(isinstance(n.op, ChannelOp) and n.rank == 4 for n in file.graph.nodes)

    def write(self) -> None:
        """Completes the file, and adds to the graph's obstacles whatever cannot be written."""
        file, graph = self.file, self.file.graph
        for number, (node, op) in enumerate(file.inputs.items()):
            order = self.image_order if op.is_image else node.batch_first
            self.values[node] = Value(tensor(number).text, order, node.shape)
        for node in graph.nodes:
            # Constants and parameters are written where they are first used.
            if node.inputs or isinstance(node.op, Unknown):
                file.body.scope = node.scope
                self.values[node] = self._write_or_skip(node)
        file.body.scope = ()
        if isinstance(file, TorchFile) and not graph.obstacles:
            try:
                write_constraints(file)
            except Untranslatable as error:
                graph.obstacles.append(Obstacle(str(error), "the model"))
        if not graph.obstacles:
            outputs = [self._in_order(node, self._default_order(node)) for node in graph.outputs]
            last = graph.outputs[0].op
            note = _SOFTMAX_NOTE if isinstance(last, Softmax) and not last.log else ""
            file.finish([self.values[node].shape[1:] for node in file.inputs], outputs, note)

    def _write_or_skip(self, node: Node) -> Value:
        if not isinstance(node.op, Unknown):
            try:
                return self._write_node(node)
            except Untranslatable as error:
                self.file.graph.obstacles.append(Obstacle(str(error), node.where))
        return Value("None", node.batch_first, node.shape)

    def _default_order(self, node: Node) -> Axes:
        is_image = node.rank == 4 and node.batch_axis == 0
        wanted = self.has_images or node in self.file.graph.outputs
        return self.image_order if is_image and wanted else node.batch_first

    def _present_order(self, node: Node) -> Axes:
        return self.values[node].order if node in self.values else node.batch_first

    def _write_node(self, node: Node) -> Value:
        first = node.inputs[0]
        if isinstance(node.op, Permute | Reshape):
            value = self._in_order(first, self._present_order(first))
            if isinstance(node.op, Reshape):
                return self._write_reshape(node, value)
            return Value(value.text, tuple(map(node.op.axes.index, value.order)), node.shape)

        def priority(source: Node) -> tuple[object, ...]:
            """Of several inputs, the largest keeps its order, or else one in the default order."""
            usual = self._present_order(source) == self._default_order(node)
            long_axes = sum(size > 1 for size in source.shape)
            return source.batch_axis is not None, source in self.values, long_axes, usual

        main = self._present_order(max(node.inputs, key=priority))
        present = [*map(self._present_order, node.inputs)]
        orders, order = node.op.orders(node, main, present, self.file.channels_last)
        return self._emit(node, [*map(self._in_order, node.inputs, orders)], order)

    def _emit(self, node: Node, inputs: list[Value], order: Axes, floats: bool = False) -> Value:
        """Adds the statement that computes the node. `order` is that of its output."""
        spell = node.op.to_keras if isinstance(self.file, KerasFile) else node.op.to_torch
        self.file.body.floats = floats
        expression = spell(Step(self.file, node, inputs, order))
        return Value(self.file.body.assign(expression).text, order, node.shape)

    def _in_order(self, node: Node, order: Axes) -> Value:
        """Returns the node's tensor with its axes in this order, and permutes it if need be."""
        if isinstance(node.op, Scalar):
            return Value(literal(node.op.value), order, node.shape)
        if node not in self.values:  # It is a constant or a parameter.
            self.values[node] = self._emit(node, [], order, floats=True)
        value = self.values[node]
        moves_data = _long_axes(order, node.shape) != _long_axes(value.order, node.shape)
        if not moves_data and (same := Value(value.text, order, node.shape)).shape == value.shape:
            return same
        if (node, order) not in self.rearranged:
            op = Permute(tuple(map(value.order.index, order))) if moves_data else Reshape()
            self.rearranged[node, order] = self._emit(
                Node(op, (), node.shape), [value], order, True
            )
        return self.rearranged[node, order]

    def _write_reshape(self, node: Node, value: Value) -> Value:
        """Permutes the input first only if the axes that get merged are not side by side."""
        if node.op == Reshape(any_order=True) and value.order == self.image_order:
            self._reorder_features(node, value)
            return self._emit(node, [value], node.batch_first)
        groups = reshaped_axes(value.original_shape, node.shape)
        groups.sort(key=lambda group: value.order.index(group[0][0]))
        old_axes = [axis for old, _ in groups for axis in old]
        new_axes = [axis for _, new in groups for axis in new]
        if old_axes != _long_axes(value.order, value.original_shape):
            ones = [axis for axis in value.order if axis not in old_axes]
            value = self._in_order(node.inputs[0], (*old_axes, *ones))
        ones = [axis for axis in range(len(node.shape)) if axis not in new_axes]
        orders = [self._default_order(node), node.batch_first, (*new_axes, *ones)]
        order = next(order for order in orders if _long_axes(order, node.shape) == new_axes)
        unchanged = Value(value.text, order, node.shape)
        return unchanged if unchanged.shape == value.shape else self._emit(node, [value], order)

    def _reorder_features(self, node: Node, image: Value) -> None:
        """The dense layers after a flattened image get its features in the port's order."""
        for consumer in self.file.consumers[node]:
            if isinstance(consumer.op, Dense):
                (kernel,), *bias = consumer.weights
                order = (*(axis - 1 for axis in image.order[1:]), 3)
                kernel = kernel.then(
                    ("reshape", (*image.original_shape[1:], -1)), ("transpose", order)
                )
                consumer.weights = ((kernel,), *bias)
            else:
                self._reorder_features(consumer, image)


def _long_axes(order: Axes, shape: Shape) -> list[int]:
    """Leaves out the axes of size 1, whose place makes no difference to the data."""
    return [axis for axis in order if shape[axis] > 1]
