"""The Keras or torch file being generated: its layers, its statements and the text around them."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any

from torch import nn

from suite.contract.layers import Shape, describe
from suite.models.translate.codegen import Body, Code, Names, block, call, original_name_comment
from suite.models.translate.graph import Axes, Input, Node, consumers_of


@dataclass(frozen=True, repr=False)
class Value(Code):
    """A tensor in the port. It is written as the variable that holds it."""

    order: Axes
    original_shape: Shape

    @property
    def shape(self) -> Shape:
        return tuple(self.original_shape[axis] for axis in self.order)

    def port_axes(self, *axes: int) -> Axes:
        """Returns the port's numbers for these axes of the original, in ascending order."""
        return tuple(sorted(map(self.order.index, axes)))


class PortFile(ABC):
    channels_last: bool

    def __init__(self, nodes: list[Node], reserved_names: set[str]) -> None:
        self.nodes = nodes
        self.consumers = consumers_of(nodes)
        self.names = Names(reserved_names)
        self.body = Body()
        #: The variable that holds a layer, by the key of its weights.
        self.shared: dict[str, Code] = {}
        #: The code that defines or imports each layer class that the framework lacks.
        self.extra_classes: dict[str, str] = {}

    @abstractmethod
    def layer(self, node: Node, kind: str, *arguments: Any, **keywords: Any) -> Code:
        """Returns the layer of class `kind` that stands for the node, ready to be called."""

    @abstractmethod
    def text(self, title: str, sample: Shape, output: Code, ends_in_softmax: bool) -> str:
        """Returns the whole file, once the body is complete."""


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


class KerasFile(PortFile):
    """A function that builds a model with Keras' functional API."""

    channels_last = True

    def __init__(self, nodes: list[Node]) -> None:
        super().__init__(nodes, {"inputs", "model"})
        self.weight_uses = Counter(node.weights for node in nodes if node.weights)

    def layer(self, node: Node, kind: str, *arguments: Any, **keywords: Any) -> Code:
        if node.weights in self.shared:
            return self.shared[node.weights]
        name = None
        if node.name:
            name = self.names.new(node.name)
            self.body.add(*original_name_comment(node.name, name))
        trainable = False if node.frozen else None
        kind = kind if kind in self.extra_classes else f"layers.{kind}"
        layer = call(kind, *arguments, **keywords, trainable=trainable, name=name)
        if self.weight_uses[node.weights] < 2:
            return Code(layer)
        self.body.add(f"shared_{name} = {layer}")
        return self.shared.setdefault(node.weights, Code(f"shared_{name}"))

    def text(self, title: str, sample: Shape, output: Code, ends_in_softmax: bool) -> str:
        self.body.add(f"return keras.Model(inputs, {output})")
        dtype = "int32" if self.nodes[0].op == Input(tokens=True) else None
        inputs = call("keras.Input", sample, dtype=dtype)
        body = block([f"inputs = {inputs}", *self.body.lines("inputs")], 4)
        classes = "".join(code for _, code in sorted(self.extra_classes.items()))
        ops = ", ops" if "ops." in classes or " = ops." in body else ""
        numpy = "import numpy as np\n" if " = np." in body else ""
        layout = ", with the channels last" if len(sample) == 3 else ""
        return (
            f'"""A Keras port of {title}.\n\nIt takes samples of {describe(sample)}{layout}.\n'
            f'"""\n\nimport keras\n{numpy}from keras import layers{ops}\n{classes}\n\n'
            f"def build() -> keras.Model:\n{body}\n"
        )


class TorchFile(PortFile):
    """A module class, and a function that builds it."""

    channels_last = False

    def __init__(self, nodes: list[Node]) -> None:
        super().__init__(nodes, {*dir(nn.Module()), "forward"})
        self.init_lines = ["super().__init__()"]

    def _new_attribute(self, node: Node, fallback: str) -> str:
        name = self.names.new(node.name or fallback)
        self.init_lines += original_name_comment(node.name, name)
        return name

    def layer(self, node: Node, kind: str, *arguments: Any, **keywords: Any) -> Code:
        if node.weights in self.shared:
            return self.shared[node.weights]
        attribute = Code(f"self.{self._new_attribute(node, kind.lower())}")
        kind = kind if kind in self.extra_classes else f"nn.{kind}"
        self.init_lines.append(f"{attribute} = {call(kind, *arguments, **keywords)}")
        if node.frozen:
            self.init_lines.append(f"{attribute}.requires_grad_(False)")
        if node.weights:
            self.shared[node.weights] = attribute
        return attribute

    def buffer(self, node: Node, tensor: Code) -> str:
        name = self._new_attribute(node, "constant")
        self.init_lines.append(call("self.register_buffer", name, tensor))
        return f"self.{name}"

    def text(self, title: str, sample: Shape, output: Code, ends_in_softmax: bool) -> str:
        self.body.add(f"return {output}")
        imports = "".join(self.extra_classes.values())
        layout = ", with the channels first" if len(sample) == 3 else ""
        warning = "Like the original, it ends in a softmax. Leave that out for CrossEntropyLoss.\n"
        return (
            f'"""A torch port of {title}.\n\nIt takes samples of {describe(sample)}{layout}.\n'
            f'{warning if ends_in_softmax else ""}"""\n\n'
            f"import torch\nfrom torch import nn\n{imports}\n\nclass Model(nn.Module):\n"
            f"    def __init__(self) -> None:\n{block(self.init_lines, 8)}\n\n"
            "    def forward(self, x: torch.Tensor) -> torch.Tensor:\n"
            f"{block(self.body.lines('x'), 8)}\n\n\ndef build() -> nn.Module:\n    return Model()\n"
        )
