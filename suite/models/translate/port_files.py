"""The Keras or torch file being generated: its layers, its statements and the text around them."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
from torch import nn

from suite.contract.layers import Shape
from suite.frameworks.codegen import Body, Code, Names, block, call, original_name_comment, unless
from suite.models.translate.graph import Axes, Graph, Input, Node, Weight
from suite.models.translate.sizes import formula, has_samples, varies

TORCH_TYPES = {
    "float32": Code("torch.float32"),
    "int32": Code("torch.int64"),
    "bool": Code("torch.bool"),
}
_OUR_CLASSES = (
    *("AlwaysDropout", "ByMode", "Constant", "GroupedConv"),
    *("Noise", "Scatter", "SharedDropout", "Sized", "State"),
)
_REGISTERED = '@keras.saving.register_keras_serializable("port")'
_BUILD_DOC = '"""`weights` is a safetensors file. Without one, the model starts at random."""'
_KERAS_START = """

def started(model: keras.Model, weights: str | None) -> keras.Model:
    if weights:
        from safetensors.numpy import load_file

        values = load_file(weights)
        for variable in model.weights:
            variable.assign(values[variable.path])
    else:
        variables = {variable.path: variable for variable in model.weights}
        for path, initializer in INITIALIZERS:
            variables[path].assign(initializer(variables[path].shape))
    return model
"""
_TORCH_BUILD = f"""

def build(weights: str | None = None) -> nn.Module:
    {_BUILD_DOC}
    model = Model()
    if weights:
        from safetensors.torch import load_file

        model.load_state_dict(load_file(weights))
        return model
"""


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

    def __init__(self, graph: Graph, reserved_names: set[str]) -> None:
        self.graph, self.consumers = graph, graph.consumers()
        self.inputs = {node: node.op for node in graph.nodes if isinstance(node.op, Input)}
        variables = Names({"self", "model", "weights", "keras", "layers", "ops", "torch", "nn"})
        given = [op.name for op in self.inputs.values()]
        own = [self.only_input] if len(given) == 1 else given
        self.body = Body([*map(variables.new, own)])
        #: The first input, from which the number of samples can be read.
        self.batch = self.body.input(0)
        self.names = Names({*reserved_names, *given})
        #: The variable that holds a layer, by its weights.
        self.shared: dict[tuple[Weight, ...], Code] = {}
        #: The weights of each layer that has any, by the layer's name in the port.
        self.weights: dict[str, tuple[Weight, ...]] = {}
        #: The code of each class or function that the framework lacks.
        self.helpers: dict[str, str] = {}
        #: The name of each long string, by its literal.
        self.data: dict[str, str] = {}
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

    def _describe(self, samples: Sequence[Shape], notes: str) -> None:
        end = "last" if self.channels_last else "first"
        lines = []
        for name, node, shape in zip(self.body.inputs, self.inputs, samples, strict=True):
            layout = f", with the channels {end}" if self.inputs[node].is_image else ""
            as_name = f" as `{name}`" if len(samples) > 1 else ""
            sizes = "x".join("N" if varies(n) else str(n) for n in shape) or "one value"
            lines.append(f"It takes samples of {sizes}{as_name}{layout}.\n")
        self.about = "".join(lines) + "N stands for any size.\n" * bool(self.free_axes) + notes

    def _assembled(self, title: str, imports: Sequence[tuple[str, str]], main: str) -> str:
        """`imports` has each line after the word that calls for it."""
        code = "".join(text for _, text in sorted(self.helpers.items())) + main
        data = "".join(f"\n{name} = {text}\n" for text, name in self.data.items())
        used = (name for name in ("base64", "math", "zlib") if re.search(rf"\b{name}\.\w+\(", code))
        standard = "".join(f"import {name}\n" for name in used)
        standard += "\n" * bool(standard)
        lines = [line for word, line in imports if re.search(rf"(?<![\w.\"]){word}", code)]
        head = f'"""A {title}.\n\n{self.about}"""\n\n{standard}'
        return head + "".join(f"{line}\n" for line in lines) + code + (data and f"\n{data}")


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

    channels_last, only_input = True, "inputs"

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, {"inputs", "model"})
        self.weight_uses = Counter(node.weights for node in graph.nodes if node.weights)
        self.freezing: list[str] = []
        classes = (*dir(keras.layers), *dir(keras.ops), *_OUR_CLASSES)
        self.class_names = {name.replace("_", "").lower() for name in classes}

    def layer(self, node: Node, kind: str, *arguments: Any, **keywords: Any) -> Code:
        if node.weights in self.shared:
            return self.shared[node.weights]
        name = None
        # Keras names each unnamed layer and operation after its class, with a number.
        may_clash = re.sub(r"[\W_](\d+$)?", "", node.name) in self.class_names
        if node.name and (node.weights or not may_clash):
            name = self.names.new(f"{node.name}_layer" if may_clash else node.name)
            self.body.add(*original_name_comment(node.name, name))
        frozen = self.frozen_weights(node)
        trainable = keywords.pop("trainable", not frozen or len(frozen) < len(node.weights))
        if name and node.weights:
            self.weights[name] = node.weights
            for number in frozen if trainable else ():
                self.freezing.append(
                    f'model.get_layer("{name}").weights[{number}].trainable = False'
                )
        kind = kind if kind in self.helpers else f"layers.{kind}"
        layer = call(kind, *arguments, **keywords, trainable=unless(trainable, True), name=name)
        if self.weight_uses[node.weights] < 2:
            return Code(layer)
        self.body.add(f"shared_{name} = {layer}")
        return self.shared.setdefault(node.weights, Code(f"shared_{name}"))

    def finish(self, samples: Sequence[Shape], outputs: Sequence[Code], notes: str) -> None:
        self._describe(samples, "")
        inputs = list(zip(self.body.inputs, self.inputs, samples, strict=True))
        self.first_lines = []
        for variable, node, shape in inputs:
            name = self.inputs[node].name if inputs[1:] else None
            sizes = tuple(None if varies(size) else size for size in shape)
            made = call("keras.Input", sizes, dtype=unless(node.dtype, "float32"), name=name)
            self.first_lines.append(f"{variable} = {made}")
        by_name = {self.inputs[node].name: Code(variable) for variable, node, _ in inputs}
        given = by_name if len(inputs) > 1 else Code(self.only_input)
        model = call("keras.Model", given, list(outputs) if len(outputs) > 1 else outputs[0])
        self.body.add(f"model = {model}", *self.freezing, "return started(model, weights)")

    def text(self, title: str, initializers: Mapping[str, str]) -> str:
        body = block([*self.first_lines, *self.body.lines()], 4)
        table = block([f'("{path}", {code}),' for path, code in initializers.items()], 4)
        main = (
            f"\n\ndef build(weights: str | None = None) -> keras.Model:\n    {_BUILD_DOC}\n{body}\n"
            f"{_KERAS_START}\n\n#: The distributions that the original's weights have.\n"
            f"INITIALIZERS = [\n{table}\n]\n"
        )
        code = "".join(self.helpers.values()) + main
        parts = [n for n in ("initializers", "layers", "ops") if re.search(rf"[ (]{n}\.", code)]
        imports = [("", "import keras"), (r"np\.", "import numpy as np")]
        imports += [("", f"from keras import {', '.join(parts)}")]
        text = self._assembled(f"Keras port of {title}", imports, main)
        return re.sub(r"(?m)^class ", f"{_REGISTERED}\nclass ", text)


class TorchFile(PortFile):
    """A module class, and a function that builds it."""

    channels_last, only_input = False, "x"

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, {*dir(nn.Module()), "forward"})
        self.init_lines = ["super().__init__()"]
        #: The lines of further methods.
        self.methods: list[str] = []

    def size(self, size: int) -> Any:
        """Returns the number, or the code that computes it from the batch."""
        if not varies(size):
            return size
        axes = {"steps": 1, "height": 2, "width": 3}
        text = formula(size, self.free_axes).replace("samples", f"len({self.batch})")
        return Code(re.sub("|".join(axes), lambda n: f"{self.batch}.shape[{axes[n[0]]}]", text))

    def _new_attribute(self, node: Node, fallback: str) -> str:
        name = self.names.new(node.name or fallback)
        self.init_lines += original_name_comment(node.name, name)
        return name

    def layer(self, node: Node, kind: str, *arguments: Any, **keywords: Any) -> Code:
        if node.weights in self.shared:
            return self.shared[node.weights]
        attribute = Code(f"self.{self._new_attribute(node, kind.lower())}")
        kind = kind if kind in self.helpers else f"nn.{kind}"
        self.init_lines.append(f"{attribute} = {call(kind, *arguments, **keywords)}")
        if 0 in self.frozen_weights(node):
            self.init_lines.append(f"{attribute}.requires_grad_(False)")
        if node.weights:
            self.shared[node.weights] = attribute
        return attribute

    def buffer(self, node: Node, tensor: Code) -> str:
        name = self._new_attribute(node, "constant")
        self.init_lines.append(call("self.register_buffer", name, tensor, persistent=False))
        return f"self.{name}"

    def finish(self, samples: Sequence[Shape], outputs: Sequence[Code], notes: str) -> None:
        self._describe(samples, notes)
        if self.graph.adds_loss:
            *outputs, added = outputs
            self.body.add(f"self.added_loss = {added}")
            self.about += "After each call, add `model.added_loss` to your loss.\n"
        if self.methods:
            self.about += "After each update, call `model.constrain()`.\n"
        self.body.add(f"return {', '.join(map(str, outputs))}")
        self.returns = "torch.Tensor" if len(outputs) == 1 else "tuple"

    def text(self, title: str, initializers: Mapping[str, str]) -> str:
        arguments = ", ".join(f"{name}: torch.Tensor" for name in self.body.inputs)
        starts = [code.replace("{}", f"model.{name}") for name, code in initializers.items()]
        if starts:
            starts.insert(0, "# These are the distributions that the original's weights have.")
        methods = f"\n{block(self.methods, 4)}\n" if self.methods else ""
        main = (
            f"\n\nclass Model(nn.Module):\n    def __init__(self) -> None:\n"
            f"{block(self.init_lines, 8)}\n\n"
            f"{block([f'def forward(self, {arguments}) -> {self.returns}:'], 4)}\n"
            f"{block(self.body.lines(), 8)}\n{methods}"
            f"{_TORCH_BUILD}{block([*starts, 'return model'], 4)}\n"
        )
        imports = [
            (r"np\.", "import numpy as np"),
            ("", "import torch"),
            ("", "from torch import nn"),
        ]
        imports += [(r"StochasticDepth\(", "from torchvision.ops import StochasticDepth")]
        return self._assembled(f"torch port of {title}", imports, main)
