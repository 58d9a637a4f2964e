"""A torch port: module classes, and a function that builds the model."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch import nn

from suite.contract.layers import Shape
from suite.frameworks.codegen import Code, Names, call
from suite.models.translate.blocks import Block
from suite.models.translate.graph import Graph, Node
from suite.models.translate.port_files import BUILD_DOC, PortFile, indented
from suite.models.translate.sizes import formula, varies
from suite.models.translate.statements import Part, lines

#: It stands for the part with that number, as the whole model reaches it.
_FROM_THE_TOP = re.compile(r"\x03(\d+)\x03")
_BUILD = f"""

def build(weights: str | None = None) -> nn.Module:
    {BUILD_DOC}
    model = Model()
    if weights:
        from safetensors.torch import load_file

        model.load_state_dict(load_file(weights))
        return model
    tensors = model.state_dict()
    for pattern, initialize in INITIALIZERS:
        for name in fnmatch.filter(tensors, pattern):
            initialize(tensors[name])
    return model


#: The distributions that the original's weights have.
"""


class TorchFile(PortFile):
    channels_last, only_input, number_prefix = False, "x", "self."

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.names.taken.add("Model")
        #: The lines of the model's further methods.
        self.methods: list[str] = []

    def size(self, size: int) -> Any:
        """Returns the number, or the code that computes it from the batch."""
        if not varies(size):
            return size
        axes = {"steps": 1, "height": 2, "width": 3}
        text = formula(size, self.free_axes).replace("samples", f"len({self.batch})")
        return Code(re.sub("|".join(axes), lambda n: f"{self.batch}.shape[{axes[n[0]]}]", text))

    def layer(self, node: Node, kind: str, *arguments: Any, **keywords: Any) -> Code:
        if node.weights in self.shared:
            return self.shared[node.weights]
        code = call(kind if kind in self.helpers else f"nn.{kind}", *arguments, **keywords)
        code += ".requires_grad_(False)" * (0 in self.frozen_weights(node))
        part = self.body.part(Part(node.name, kind, code))
        return self.shared.setdefault(node.weights, part) if node.weights else part

    def from_the_top(self, node: Node) -> str:
        """Returns what stands for the node's layer outside any block that it may be in."""
        return self.shared[node.weights].text.replace("\x01", "\x03")

    def block_name(self, kind: str) -> str:
        return self.names.new("".join(word[:1].upper() + word[1:] for word in kind.split("_")), "")

    def part_names(self) -> Names:
        return Names({*dir(nn.Module()), "forward", "constrain", "added_loss"})

    def spell_call(
        self, name: str, part: Code, tensors: Sequence[Code], numbers: dict[str, Code]
    ) -> tuple[str, str]:
        return part(*tensors), call(name, **numbers)

    def spell_loop(
        self, call: tuple[str, str], part: Code, x: Code, counts: range, varying: tuple[str, str]
    ) -> tuple[str, str]:
        names, values = varying if varying[0] else ("_", f"range({len(counts)})")
        text = f"for block in {part}:\n    {x} = {call[0].replace(part.text, 'block')}"
        return text, f"nn.ModuleList({call[1]} for {names} in {values})"

    def finish(self, samples: Sequence[Shape], outputs: Sequence[Code], notes: str) -> None:
        self.describe(samples, notes)
        if self.graph.adds_loss:
            *outputs, added = outputs
            self.body.add(f"self.added_loss = {added}")
            self.about += "After each call, add `model.added_loss` to your loss.\n"
        if self.methods:
            self.about += "After each update, call `model.constrain()`.\n"
        self.body.add(f"return {', '.join(map(str, outputs))}")
        parts, inputs = self.factor(), dict(enumerate(self.body.inputs))
        self.model = Block("Model", inputs, {}, self.body.statements, parts)

    def _paths(self, parts: Iterable[Part], prefix: str) -> Iterator[tuple[int, str]]:
        for part in parts:
            yield id(part), (path := f"{prefix}.{part.name}")
            for number, inner in enumerate(part.inner):
                yield from self._paths(inner, path if part.first is None else f"{path}[{number}]")

    def _class(self, block: Block, methods: Collection[str] = ()) -> str:
        spelled = {number: f"self.{part.name}" for number, part in block.parts.items()}
        body = lines(block.statements, block.inputs, spelled, {*self.body.inputs} - {"x"})
        kept = [n for n in block.numbers if re.search(rf"self\.{n}\b", "\n".join(body))]
        made = [f"self.{name} = {name}" for name in kept]
        made += [f"{spelled[number]} = {part.code}" for number, part in block.parts.items()]
        numbers = "".join(f", {name}: {kind}" for name, kind in block.numbers.items())
        tensors = "".join(f", {name}: torch.Tensor" for name in block.inputs.values())
        returns = "tuple" if block.statements[-1].reads[1:] else "torch.Tensor"
        return (
            f"\n\nclass {block.name}(nn.Module):\n    def __init__(self{numbers}) -> None:\n"
            f"{indented(['super().__init__()', *made], 2)}\n\n"
            f"    def forward(self{tensors}) -> {returns}:\n{indented(body, 2)}\n\n"
            f"{indented([*methods])}\n"
        )

    def text(self, title: str, initializers: Mapping[str, str]) -> str:
        paths = dict(self._paths(self.model.parts.values(), "self"))
        main = "".join(map(self._class, self.blocks)) + self._class(self.model, self.methods)
        main = _FROM_THE_TOP.sub(lambda match: paths[id(self.body.parts[int(match[1])])], main)
        table = "".join(f'("{path}", lambda w: {code}),' for path, code in initializers.items())
        imports = [(r"np\.", "import numpy as np"), ("", "import torch")]
        imports += [("", "from torch import nn")]
        imports += [(r"StochasticDepth\(", "from torchvision.ops import StochasticDepth")]
        main += f"{_BUILD}INITIALIZERS = [{table}]\n"
        return self.assembled(f"torch port of {title}", imports, main)
