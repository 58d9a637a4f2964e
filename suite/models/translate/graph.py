"""A model's forward pass as a graph of nodes, in terms that belong to neither framework.

Shapes include the batch, and axes are numbered as in the original model. A port may keep them in
another order. An "order" lists the original's axes as the port has them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from suite.contract.code_model import WeightPiece
from suite.contract.layers import Shape
from suite.models.translate.sizes import has_samples

if TYPE_CHECKING:
    from suite.models.translate.port_files import Step

Axes = tuple[int, ...]
#: One weight of a layer, as Keras lays it out, cut from the original's tensors.
Weight = tuple[WeightPiece, ...]


class Untranslatable(Exception):
    """Its text says what has no translation."""


@dataclass(frozen=True)
class Obstacle:
    what: str
    #: The layer and the user's line.
    where: str


class Obstacles(Exception):
    """Everything in a model that has no translation. Its text lists each line once."""

    def __init__(self, obstacles: Sequence[Obstacle]) -> None:
        first = {(o.what, o.where.partition(", at ")[2]): o for o in reversed(obstacles)}
        listed = (f"for {o.what}, in {o.where}" for o in obstacles if o in first.values())
        super().__init__("; ".join(dict.fromkeys(listed)))
        self.first = obstacles[0].what


class Operation:
    """What a node computes, and how each framework spells it. `operations/` has the subclasses."""

    #: Whether its node may be named after the layer that runs it.
    takes_layer_name: ClassVar[bool] = True
    #: How many of the original's last axes must also be the port's last, as a dense layer needs.
    fixed_last_axes: ClassVar[int] = 0

    def orders(
        self, node: Node, main: Axes, present: list[Axes], channels_last: bool
    ) -> tuple[list[Axes], Axes]:
        """Returns the order in which the port needs each input, and that of its output.

        `present` has the order that each input is in, and `main` that of the largest.
        """
        order = self.input_order(main, channels_last)
        return [order] * len(present), self.output_order(order)

    def input_order(self, order: Axes, channels_last: bool) -> Axes:
        """For an operation that needs all its inputs in one order."""
        return move_last(order, tuple(range(len(order) - self.fixed_last_axes, len(order))))

    def output_order(self, order: Axes) -> Axes:
        return order

    def to_keras(self, step: Step) -> str:
        """Returns the expression for the output in a Keras port."""
        raise NotImplementedError

    def to_torch(self, step: Step) -> str:
        """Returns the expression for the output in a torch port."""
        raise NotImplementedError


@dataclass(frozen=True)
class ChannelOp(Operation):
    """An operation on a batch with one axis of channels, whose other axes are spatial."""

    channel: int

    def spatial(self, shape: Shape) -> Shape:
        return tuple(size for axis, size in enumerate(shape) if axis not in (0, self.channel))

    def input_order(self, order: Axes, channels_last: bool) -> Axes:
        spatial = self.spatial(tuple(range(len(order))))
        return (0, *spatial, self.channel) if channels_last else (0, self.channel, *spatial)


@dataclass(frozen=True)
class Input(Operation):
    name: str
    #: Whether each framework has its channels at its own end.
    is_image: bool


class Unknown(Operation):
    """Stands for an obstacle, so that the search for further ones can go on."""


@dataclass(frozen=True, eq=False)
class Scope:
    """One call of one of the original's layers."""

    name: str
    type: str


@dataclass(eq=False)
class Node:
    op: Operation
    inputs: tuple[Node, ...]
    shape: Shape
    #: "float32", "int32" for any integers, or "bool".
    dtype: str = "float32"
    #: The name of the original's layer, if one layer does just this.
    name: str = ""
    #: A layer's weights, in Keras' order. Nodes with equal ones share the layer.
    weights: tuple[Weight, ...] = ()
    #: Where its values come from, if they are only one of the model's tensors, rearranged.
    piece: WeightPiece | None = None
    #: The layer and the user's line, for a message.
    where: str = field(default="", repr=False)
    #: The calls that it is in, with the innermost last.
    scope: tuple[Scope, ...] = field(default=(), repr=False)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def batch_axis(self) -> int | None:
        """The axis that grows with the batch, if one does."""
        return next((axis for axis, size in enumerate(self.shape) if has_samples(size)), None)

    @property
    def batch_first(self) -> Axes:
        return tuple(sorted(range(self.rank), key=lambda axis: axis != self.batch_axis))


@dataclass
class Graph:
    nodes: list[Node]
    #: The logits come first.
    outputs: list[Node]
    #: The names of the parameters that are not trained.
    frozen: frozenset[str] = frozenset()
    obstacles: list[Obstacle] = field(default_factory=list)
    #: Whether the last output is no output of the model, but what its layers add to the loss.
    adds_loss: bool = False
    #: For each weight that is constrained after an update: Keras' config of that constraint.
    constraints: dict[str, dict[str, Any]] = field(default_factory=dict)

    def prune(self) -> None:
        """Drops the nodes that no output depends on."""
        needed = {*self.outputs}
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.inputs)
        self.nodes = [node for node in self.nodes if node in needed]

    def consumers(self) -> dict[Node, list[Node]]:
        """An output counts as a consumer of itself."""
        consumers = {node: [node] if node in self.outputs else [] for node in self.nodes}
        for node in self.nodes:
            for source in node.inputs:
                consumers[source].append(node)
        return consumers


def move_last(order: Axes, last: Axes) -> Axes:
    return (*(axis for axis in order if axis not in last), *last)


def drop_axes(order: Axes, dropped: Axes) -> Axes:
    """Returns the order of the axes that remain, numbered without gaps."""
    kept = [axis for axis in order if axis not in dropped]
    return tuple(map(sorted(kept).index, kept))
