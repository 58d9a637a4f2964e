"""What writing a port has in common for both frameworks: keeping track of the order of axes.

The port keeps each tensor in the order that its own layers want. So the original's permutations
cost nothing, and one is written only where the next operation needs another order.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.contract.network import Shape
from suite.models.translate import graph as g
from suite.models.translate.graph import Axes, Node, Untranslatable
from suite.models.translate.source import INPUT, Body, Code, literal


@dataclass(frozen=True)
class Value:
    code: Code
    #: The original's axes, in the port's order. The samples come first.
    order: Axes
    #: In the original's order.
    original_shape: Shape

    @property
    def shape(self) -> Shape:
        return tuple(self.original_shape[axis] for axis in self.order)


class Writer(ABC):
    channels_last: bool

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes, self.users, self.body = nodes, g.consumers(nodes), Body()
        self.uses = Counter(node.weights for node in nodes if node.weights)
        self.values: dict[Node, Value] = {}
        self.rearranged: dict[tuple[Node, Axes], Value] = {}
        #: An image's order, given that the original has its channels at the other end.
        self.image_order: Axes = (0, 2, 3, 1) if self.channels_last else (0, 3, 1, 2)

    def forward(self) -> Code:
        """Fills the body, and gives the output."""
        for node in self.nodes:
            if node.inputs or isinstance(node.op, g.Input):
                try:
                    self.values[node] = self._value(node)
                except Untranslatable as error:
                    raise Untranslatable(error.what, node.where) from None
        return self._arranged(self.nodes[-1], self._home(self.nodes[-1])).code

    @abstractmethod
    def expression(self, node: Node, op: g.Operation, inputs: Sequence[Value], shape: Shape) -> str:
        """For an operation whose axes and `shape` are the port's."""

    def _value(self, node: Node) -> Value:
        if isinstance(node.op, g.Input):
            return Value(INPUT, self._home(node), node.shape)
        # Of several inputs, the largest keeps its order, and of equal ones that in the usual order.
        known = [self.values[source] for source in node.inputs if source in self.values]
        main = max(known, key=lambda v: (sum(n > 1 for n in v.shape), v.order == self._home(node)))
        if isinstance(node.op, g.Permute):
            return Value(main.code, tuple(map(node.op.axes.index, main.order)), node.shape)
        if isinstance(node.op, g.Reshape):
            return self._reshaped(node, main)
        order = self._wanted(node, main.order)
        inputs = [self._arranged(source, order) for source in node.inputs]
        dropped = _dropped(node.op)
        left = tuple(a - sum(d < a for d in dropped) for a in order if a not in dropped)
        left += (len(order),) * isinstance(node.op, g.Embedding)
        return self._emit(node, _renumbered(node.op, order), inputs, left)

    def _home(self, node: Node) -> Axes:
        return self.image_order if len(node.shape) == 4 and not node.batch else _usual(node)

    def _wanted(self, node: Node, order: Axes) -> Axes:
        rank = len(node.inputs[0].shape)
        match node.op:
            case g.ByChannel(channel):
                spatial = tuple(axis for axis in range(1, rank) if axis != channel)
                return (0, *spatial, channel) if self.channels_last else (0, channel, *spatial)
            case g.LayerNorm(axes):
                return _ending(order, axes)
            case g.Dense() | g.Attention():
                return _ending(order, (rank - 1,))
            case g.Recurrent(time=time):
                return (1 - time, time, 2)
            case g.MatMul():
                return _ending(order, (rank - 2, rank - 1))
            case g.DotAttention():
                return (0, 2, 1, 3) if self.channels_last else (0, 1, 2, 3)
        return order

    def _emit(self, node: Node, op: g.Operation, inputs: Sequence[Value], order: Axes) -> Value:
        made = Value(INPUT, order, node.shape)
        return replace(made, code=self.body.assign(self.expression(node, op, inputs, made.shape)))

    def _arranged(self, node: Node, order: Axes) -> Value:
        match node.op:
            case g.Scalar(number):
                text = f"({literal(number)})" if number < 0 else literal(number)
                return Value(Code(text), order, node.shape)
            case g.Constant(values):
                return self._emit(node, g.Constant(values.transpose(order)), [], order)
            case g.Parameter():
                return self._emit(node, node.op, [self.values[self.nodes[0]]], order)
        value = self.values[node]
        if value.order == order:
            return value
        if (node, order) not in self.rearranged:
            op: g.Operation = g.Permute(tuple(map(value.order.index, order)))
            if _moving(order, node.shape) == _moving(value.order, node.shape):
                op = g.Reshape()
            self.rearranged[node, order] = self._emit(Node(op, (), node.shape), op, [value], order)
        return self.rearranged[node, order]

    def _reshaped(self, node: Node, value: Value) -> Value:
        if node.op == g.Reshape(any_order=True) and value.order == self.image_order:
            return self._emit(node, node.op, [value], _usual(node))
        groups = g.axis_groups(value.original_shape, node.shape)
        groups.sort(key=lambda group: value.order.index(group[0][0]))
        wanted = [axis for old, _ in groups for axis in old]
        if wanted != _moving(value.order, value.original_shape):
            ones = [axis for axis in value.order if axis not in wanted]
            value = self._arranged(node.inputs[0], (*wanted, *ones))
        moving = [axis for _, new in groups for axis in new]
        ones = [axis for axis in range(len(node.shape)) if axis not in moving]
        orders = [self._home(node), _usual(node), (*moving, *ones)]
        order = next(order for order in orders if _moving(order, node.shape) == moving)
        made = Value(value.code, order, node.shape)
        return made if made.shape == value.shape else self._emit(node, node.op, [value], order)


def _usual(node: Node) -> Axes:
    return (node.batch, *(axis for axis in range(len(node.shape)) if axis != node.batch))


def _moving(order: Axes, shape: Shape) -> list[int]:
    """Those of the axes whose order matters."""
    return [axis for axis in order if shape[axis] > 1]


def _ending(order: Axes, last: Axes) -> Axes:
    if order[0] in last:
        raise Untranslatable("a layer that works across the samples of a batch")
    return (*(axis for axis in order if axis not in last), *last)


def _dropped(op: g.Operation) -> Axes:
    if isinstance(op, g.Index):
        return tuple(axis for axis, entry in enumerate(op.entries) if isinstance(entry, int))
    if isinstance(op, g.Recurrent):
        return () if op.sequences else (op.time,)
    return op.axes if isinstance(op, g.Reduce) and not op.keep else ()


def _renumbered(op: g.Operation, order: Axes) -> g.Operation:
    """With the port's numbers for its axes."""
    match op:
        case g.ByChannel():
            return replace(op, channel=order.index(op.channel))
        case g.Softmax() | g.Concat():
            return replace(op, axis=order.index(op.axis))
        case g.LayerNorm() | g.Reduce():
            return replace(op, axes=tuple(sorted(map(order.index, op.axes))))
        case g.Dropout():
            return replace(op, shared=tuple(sorted(map(order.index, op.shared))))
        case g.Index():
            return g.Index(tuple(op.entries[axis] for axis in order))
        case g.Pad():
            return replace(op, amounts=tuple(op.amounts[axis] for axis in order))
    return op


def subscript(op: g.Index, x: Value) -> str:
    """Both frameworks spell it alike."""

    def entry(taken: int | range, size: int) -> str:
        if isinstance(taken, int):
            return str(taken)
        bounds = f"{taken.start or ''}:{taken.stop if taken.stop < size else ''}"
        return bounds + f":{taken.step}" * (taken.step > 1)

    entries = ", ".join(entry(*each) for each in zip(op.entries, x.shape, strict=True))
    while entries.endswith(", :"):
        entries = entries.removesuffix(", :")
    return f"{x.code}[{entries}]"
