"""A model's forward pass as a graph of nodes, in terms that belong to neither framework.

Shapes include the batch, and axes are numbered as in the original model. A port may keep them in
another order. An "order" lists the original's axes as the port has them, with the samples first.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from suite.contract.layers import Shape

if TYPE_CHECKING:
    from suite.models.translate.port_files import Step

Axes = tuple[int, ...]


class Untranslatable(Exception):
    """`what` has no translation. A caller that knows the layer and the line adds `where`."""

    def __init__(self, what: str, where: str = "") -> None:
        super().__init__(what)
        self.what, self.where = what, where


class Operation:
    """What a node computes, and how each framework spells it. `operations/` has the subclasses."""

    #: Whether its node may be named after the layer that runs it.
    takes_layer_name: ClassVar[bool] = True
    #: How many of the original's last axes must also be the port's last, as a dense layer needs.
    fixed_last_axes: ClassVar[int] = 0

    def input_order(self, order: Axes, channels_last: bool) -> Axes:
        """Returns the order in which the port needs the inputs, given the order they are in."""
        return move_last(order, tuple(range(len(order) - self.fixed_last_axes, len(order))))

    def output_order(self, order: Axes) -> Axes:
        """Returns the order of the port's output, given that of the inputs."""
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
    #: Whether the samples are integers.
    tokens: bool


@dataclass(eq=False)
class Node:
    op: Operation
    inputs: tuple[Node, ...]
    shape: Shape
    batch_axis: int = 0
    #: The name of the original's layer, if one layer does just this.
    name: str = ""
    #: A key that is equal for nodes that share their weights, and empty for those that have none.
    weights: str = ""
    frozen: bool = False
    #: The layer and the user's line, for a message.
    where: str = field(default="", repr=False)


def needed_for(output: Node, nodes: list[Node]) -> list[Node]:
    """Returns `nodes` without those that `output` does not depend on."""
    needed = {output}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node in needed]


def consumers_of(nodes: list[Node]) -> dict[Node, list[Node]]:
    consumers: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for source in node.inputs:
            consumers[source].append(node)
    return consumers


def move_last(order: Axes, last: Axes) -> Axes:
    if order[0] in last:
        raise Untranslatable("a layer that works across the samples of a batch")
    return (*(axis for axis in order if axis not in last), *last)


def drop_axes(order: Axes, dropped: Axes) -> Axes:
    """Returns the order of the axes that remain, numbered without gaps."""
    kept = [axis for axis in order if axis not in dropped]
    return tuple(map(sorted(kept).index, kept))
