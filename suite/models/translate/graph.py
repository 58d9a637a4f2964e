"""A model's forward pass, in terms that belong to neither framework.

Shapes include the batch, and every axis is numbered as in the original model. The writers decide
in which order the port keeps those axes.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from suite.contract.network import Shape

Axes = tuple[int, ...]


class Untranslatable(Exception):
    """Its text names what has no translation. `where` is added by whoever knows it."""

    def __init__(self, what: str, where: str = "") -> None:
        super().__init__(what)
        self.what, self.where = what, where


@dataclass(frozen=True)
class Window:
    """For each spatial axis. The padding after it follows from the size of the output."""

    size: Axes
    stride: Axes
    before: Axes
    dilation: Axes

    def after(self, inputs: Shape, outputs: Shape) -> Axes:
        """Negative if the last values are never read."""
        each = zip(inputs, outputs, self.size, self.stride, self.before, self.dilation, strict=True)
        return tuple((o - 1) * s + d * (k - 1) + 1 - i - b for i, o, k, s, b, d in each)

    def same_padding(self, inputs: Shape) -> tuple[Axes, Shape]:
        """The padding before and the output that Keras' "same" gives."""
        outputs = tuple(-(-i // s) for i, s in zip(inputs, self.stride, strict=True))
        totals = zip(self.before, self.after(inputs, outputs), strict=True)
        return tuple(max(0, before + after) // 2 for before, after in totals), outputs


@dataclass(frozen=True)
class Operation:
    pass


@dataclass(frozen=True)
class ByChannel(Operation):
    """It works on channels, and on the axes besides those and the batch as on an image."""

    channel: int

    def spatial(self, shape: Shape) -> Shape:
        return tuple(size for axis, size in enumerate(shape) if axis not in (0, self.channel))


@dataclass(frozen=True)
class Conv(ByChannel):
    window: Window
    groups: int
    bias: bool


@dataclass(frozen=True)
class Transposed(ByChannel):
    """A transposed convolution. Its window's padding is what is cut from the output."""

    window: Window
    bias: bool


@dataclass(frozen=True)
class Pool(ByChannel):
    window: Window
    maximum: bool
    #: Whether an average counts the padding as zeros. Otherwise the padding is ignored.
    counts_padding: bool = False


@dataclass(frozen=True)
class AdaptivePool(ByChannel):
    maximum: bool


@dataclass(frozen=True)
class Upsample(ByChannel):
    """Upsampling by whole factors."""

    factors: Axes
    #: Between the centres of the pixels. Otherwise each is repeated.
    bilinear: bool = False


@dataclass(frozen=True)
class BatchNorm(ByChannel):
    epsilon: float
    #: The weight of the new batch, as torch counts it.
    momentum: float
    affine: bool


@dataclass(frozen=True)
class GroupNorm(ByChannel):
    groups: int
    epsilon: float
    affine: bool


@dataclass(frozen=True)
class LayerNorm(Operation):
    axes: Axes
    epsilon: float
    scale: bool
    bias: bool


@dataclass(frozen=True)
class Dense(Operation):
    bias: bool


@dataclass(frozen=True)
class Embedding(Operation):
    rows: int


@dataclass(frozen=True)
class Recurrent(Operation):
    """One layer of an LSTM or a GRU, from a state of zeros. The last axis holds the features."""

    kind: str
    #: The axis of the steps.
    time: int
    bias: bool
    #: The outputs of a second pass, from the last step to the first, follow those of the first.
    bidirectional: bool
    #: Otherwise it gives only each pass's last output.
    sequences: bool = True


@dataclass(frozen=True)
class Attention(Operation):
    """A multi-head layer, on queries, keys and values whose last axis holds the features."""

    heads: int
    bias: bool
    dropout: float


@dataclass(frozen=True)
class DotAttention(Operation):
    """Without weights, on (batch, heads, sequence, features)."""


@dataclass(frozen=True)
class Activation(Operation):
    """By torch's name for it."""

    function: str
    arguments: tuple[float, ...] = ()


@dataclass(frozen=True)
class Softmax(Operation):
    axis: int
    log: bool


@dataclass(frozen=True)
class Dropout(Operation):
    rate: float
    #: The axes along which one draw decides.
    shared: Axes = ()


@dataclass(frozen=True)
class Arithmetic(Operation):
    symbol: str


@dataclass(frozen=True)
class MatMul(Operation):
    pass


@dataclass(frozen=True)
class Concat(Operation):
    axis: int


@dataclass(frozen=True)
class Reshape(Operation):
    #: It flattens an image for dense layers, to which the order of the features is all one.
    any_order: bool = False


@dataclass(frozen=True)
class Permute(Operation):
    axes: Axes


@dataclass(frozen=True)
class Index(Operation):
    """One entry for each axis. A number drops its axis."""

    entries: tuple[int | range, ...]


@dataclass(frozen=True)
class Reduce(Operation):
    function: str
    axes: Axes
    keep: bool


@dataclass(frozen=True)
class Pad(Operation):
    amounts: tuple[tuple[int, int], ...]
    value: float = 0.0
    reflect: bool = False


@dataclass(frozen=True)
class Input(Operation):
    tokens: bool = False


@dataclass(frozen=True)
class Scalar(Operation):
    value: float


@dataclass(frozen=True)
class Constant(Operation):
    values: np.ndarray


@dataclass(frozen=True)
class Parameter(Operation):
    """A trained tensor outside any layer. Its first values have this mean and deviation."""

    mean: float
    deviation: float
    #: It is repeated for each sample. Otherwise its batch axis has the size 1.
    per_sample: bool = False


@dataclass(eq=False)
class Node:
    op: Operation
    inputs: tuple[Node, ...]
    shape: Shape
    #: The axis of the samples.
    batch: int = 0
    #: Of the original's layer, if one layer does just this.
    name: str = ""
    #: Equal for nodes that share their weights, and empty for those that have none.
    weights: str = ""
    frozen: bool = False
    #: The layer and the user's line, for a message.
    where: str = field(default="", repr=False)


def in_order(output: Node, recorded: list[Node]) -> list[Node]:
    """Those that the output depends on."""
    needed = {output}
    for node in reversed(recorded):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in recorded if node in needed]


def consumers(nodes: list[Node]) -> dict[Node, list[Node]]:
    found: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for source in node.inputs:
            found[source].append(node)
    return found


def never_negative(node: Node) -> bool:
    match node.op:
        case Activation("relu" | "relu6" | "sigmoid" | "hardsigmoid"):
            return True
        case Pool() | Concat() | Permute() | Dropout():
            return all(map(never_negative, node.inputs))
    return False


def axis_groups(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """The runs of axes that a reshape turns into each other. Axes of size 1 are left out."""
    old, new = ([axis for axis, size in enumerate(s) if size > 1] for s in (before, after))
    groups = []
    while old:
        group, sizes = ([old.pop(0)], [new.pop(0)]), [0, 0]
        sizes[:] = before[group[0][0]], after[group[1][0]]
        while sizes[0] != sizes[1]:
            side = int(sizes[1] < sizes[0])
            group[side].append((old, new)[side].pop(0))
            sizes[side] *= (before, after)[side][group[side][-1]]
        groups.append(group)
    return groups
