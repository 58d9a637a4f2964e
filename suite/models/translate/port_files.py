"""What the Keras and the torch file have in common, and what an operation is given to write."""

import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from suite.contract.layers import Shape
from suite.frameworks.codegen import Code, Names, formatted
from suite.models.translate.blocks import Block, Factoring
from suite.models.translate.graph import Axes, Graph, Input, Node, Weight
from suite.models.translate.sizes import has_samples, varies
from suite.models.translate.statements import Body, Part, tensor

TORCH_TYPES = {
    "float32": Code("torch.float32"),
    "int32": Code("torch.int64"),
    "bool": Code("torch.bool"),
}
BUILD_DOC = '"""`weights` is a safetensors file. Without one, the model starts at random."""'
#: The names that a port's own code uses.
_RESERVED = (
    *("self", "model", "weights", "keras", "layers", "ops", "torch", "nn", "np", "math", "name"),
    *("n", "block", "build", "started", "unpack", "initializers", "range", "len", "float"),
)


@dataclass(frozen=True, repr=False)
class Value(Code):
    """A tensor in the port. It is written as the variable that holds it."""

    order: Axes
    original_shape: Shape

    @property
    def shape(self) -> Shape:
        return tuple(self.original_shape[axis] for axis in self.order)

    @property
    def batch_first(self) -> bool:
        """Whether it is a batch as Keras' layers expect one."""
        return [axis for axis, size in enumerate(self.shape) if has_samples(size)] == [0]

    def port_axes(self, *axes: int) -> Axes:
        """Returns the port's numbers for these axes of the original, in ascending order."""
        return tuple(sorted(map(self.order.index, axes)))


class PortFile(ABC):
    channels_last: bool
    #: The variable for a model's only input.
    only_input: str
    #: What a block's statements put before the name of one of its numbers.
    number_prefix = ""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.consumers = graph, graph.consumers()
        self.inputs = {node: node.op for node in graph.nodes if isinstance(node.op, Input)}
        self.names = Names({*_RESERVED})
        given = [op.name for op in self.inputs.values()]
        self.body = Body([*map(self.names.new, [self.only_input] if len(given) == 1 else given)])
        self.names.taken |= {*"xyz"}
        #: The first input, from which the number of samples can be read.
        self.batch = tensor(0)
        #: What stands for a layer, by its weights.
        self.shared: dict[tuple[Weight, ...], Code] = {}
        #: The weights of each Keras layer that has any, by the layer's name in the port.
        self.weights: dict[str, tuple[Weight, ...]] = {}
        #: The code of each class or function that the framework lacks.
        self.helpers: dict[str, str] = {}
        #: The name of each long string, by its literal.
        self.data: dict[str, str] = {}
        self.blocks: list[Block] = []
        first, op = next(iter(self.inputs.items()))
        sides = first.shape[2:] if op.is_image and self.channels_last else first.shape[1:]
        named = zip(("height", "width") if op.is_image else ("steps",), sides, strict=False)
        #: The axes of a sample that may have any size.
        self.free_axes = {name: size for name, size in named if varies(size)}

    @abstractmethod
    def layer(self, node: Node, kind: str, *arguments: Any, **keywords: Any) -> Code:
        """Returns the layer of class `kind` that stands for the node, ready to be called."""

    @abstractmethod
    def finish(self, samples: Sequence[Shape], outputs: Sequence[Code], notes: str) -> None:
        """Completes the body. `samples` has each input's shape, and `notes` end the docstring."""

    @abstractmethod
    def text(self, title: str, initializers: Mapping[str, str]) -> str:
        """Returns the whole file. `initializers` has code for each weight that needs its own."""

    def frozen_weights(self, node: Node) -> list[int]:
        return [n for n, weight in enumerate(node.weights) if weight[0].origin in self.graph.frozen]

    def factor(self: Any) -> dict[int, Part]:
        """Moves what is repeated into blocks, and returns the parts that are in none."""
        self.names.taken |= self.helpers.keys()
        self.blocks = Factoring(self, {*self.names.taken}).run()
        return {n: self.body.parts[n] for each in self.body.statements for n in each.parts}

    def describe(self, samples: Sequence[Shape], notes: str) -> None:
        end = "last" if self.channels_last else "first"
        lines = []
        for name, node, shape in zip(self.body.inputs, self.inputs, samples, strict=True):
            layout = f", with the channels {end}" if self.inputs[node].is_image else ""
            as_name = f" as `{name}`" if len(samples) > 1 else ""
            sizes = "x".join("N" if varies(n) else str(n) for n in shape) or "one value"
            lines.append(f"It takes samples of {sizes}{as_name}{layout}.\n")
        self.about = "".join(lines) + "N stands for any size.\n" * bool(self.free_axes) + notes

    def assembled(self, title: str, imports: Sequence[tuple[str, str]], main: str) -> str:
        """`imports` has each line after the word that calls for it."""
        code = "".join(text for _, text in sorted(self.helpers.items())) + main
        data = "".join(f"\n{name} = {text}\n" for text, name in self.data.items())
        used = (
            name
            for name in ("base64", "fnmatch", "math", "zlib")
            if re.search(rf"\b{name}\.\w+\(", code)
        )
        standard = "".join(f"import {name}\n" for name in used)
        standard += "\n" * bool(standard)
        lines = [line for word, line in imports if re.search(rf"(?<![\w.\"]){word}", code)]
        head = f'"""A {title}.\n\n{self.about}"""\n\n{standard}'
        return formatted(head + "".join(f"{line}\n" for line in lines) + code + data)


@dataclass(frozen=True)
class Step:
    """What an operation is given to write one node. Its shapes are in the port's order."""

    file: PortFile
    node: Node
    inputs: list[Value]
    #: The order of the output's axes.
    order: Axes

    @property
    def shape(self) -> Shape:
        """The shape of the output."""
        return tuple(self.node.shape[axis] for axis in self.order)

    @property
    def x(self) -> Value:
        return self.inputs[0]

    @property
    def dims(self) -> int:
        """The number of spatial axes, as in `Conv2D`."""
        return len(self.x.shape) - 2

    @property
    def spatial(self) -> tuple[Shape, Shape]:
        """The sizes of the spatial axes, in the input and in the output."""
        axes = slice(1, -1) if self.file.channels_last else slice(2, None)
        return self.x.shape[axes], self.shape[axes]

    def layer(self, kind: str, *arguments: Any, **keywords: Any) -> Code:
        return self.file.layer(self.node, kind, *arguments, **keywords)

    def apply(self, kind: str, *arguments: Any, **keywords: Any) -> str:
        """Returns the expression that calls such a layer on the input."""
        return self.layer(kind, *arguments, **keywords)(self.x)


def indented(lines: Sequence[str], depth: int = 1) -> str:
    return textwrap.indent("\n".join(lines), "    " * depth)
