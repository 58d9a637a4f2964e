"""A Keras port: functions that build a model with the functional API."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras

from suite.contract.layers import Shape
from suite.frameworks.codegen import Code, Names, call, unless
from suite.models.translate.graph import Graph, Node
from suite.models.translate.port_files import BUILD_DOC, PortFile, indented
from suite.models.translate.sizes import varies
from suite.models.translate.statements import NAME, Part, Statement, lines

_REGISTERED = '@keras.saving.register_keras_serializable("port")'
_START = """

def started(model: keras.Model, weights: str | None) -> keras.Model:
    variables = {variable.path: variable for variable in model.weights}
    if weights:
        from safetensors.numpy import load_file

        for path, values in load_file(weights).items():
            variables.pop(path).assign(values)
        assert not variables, f"{weights} lacks {', '.join(variables)}"
    for pattern, initializer in INITIALIZERS:
        for path in fnmatch.filter(variables, pattern):
            variables[path].assign(initializer(variables[path].shape))
    return model
"""


class KerasFile(PortFile):
    channels_last, only_input = True, "inputs"

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        #: What joins the name of a block to that of a layer in it.
        self.joint = "_"

    def layer(self, node: Node, kind: str, *arguments: Any, **keywords: Any) -> Code:
        if node.weights in self.shared:
            return self.shared[node.weights]
        frozen = self.frozen_weights(node)
        trainable = keywords.pop("trainable", not frozen or len(frozen) < len(node.weights))
        keywords["trainable"] = unless(trainable, True)
        function = kind if kind in self.helpers else f"layers.{kind}"
        if not node.weights:
            return Code(call(function, *arguments, **keywords))
        code = call(function, *arguments, **keywords, name=Code(f'"{NAME}"'))
        part = self.body.part(Part(node.name, kind, code, node.weights))
        return self.shared.setdefault(node.weights, part)

    def block_name(self, kind: str) -> str:
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", kind)
        return self.names.new(words.lower())

    def part_names(self) -> Names:
        return Names({"inputs", "model", *(op.name for op in self.inputs.values())})

    def spell_call(
        self, name: str, part: Code, tensors: Sequence[Code], numbers: dict[str, Code]
    ) -> tuple[str, str]:
        first = Code(", ".join(map(str, tensors)) + part.text)
        return call(name, first, **numbers), f', "{NAME}"'

    def spell_loop(
        self, call: tuple[str, str], part: Code, x: Code, counts: range, varying: tuple[str, str]
    ) -> tuple[str, str]:
        start = f"{counts.start}, " * bool(counts.start)
        head = f"n in range({start}{counts.stop})"
        if names := varying[0]:
            names = f"({names})" if "," in names else names
            head = f"n, {names} in enumerate({varying[1]}{f', {counts.start}' * bool(start)})"
        return f"for {head}:\n    {x} = {call[0]}", call[1]

    def finish(self, samples: Sequence[Shape], outputs: Sequence[Code], notes: str) -> None:
        self.describe(samples, "")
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
        self.body.add(f"model = {model}")
        self.parts = self.factor()
        self._avoid_clashes()
        for name, part in self._layers(self.parts.values()):
            self.weights[name] = part.weights
            for number, (piece, *_) in enumerate(part.weights):
                if piece.origin in self.graph.frozen and "trainable=False" not in part.code:
                    self.body.add(f'model.get_layer("{name}").weights[{number}].trainable = False')
        self.body.add("return started(model, weights)")

    def _avoid_clashes(self) -> None:
        """Keras names each unnamed layer and operation after its class, with a number."""
        classes = (*dir(keras.layers), *dir(keras.ops), *self.helpers)
        plain = {name.replace("_", "").lower() for name in classes}
        names = Names({part.name for part in self.parts.values()})
        for part in self.parts.values():
            if not part.inner and re.sub(r"[\W_](\d+$)?", "", part.name) in plain:
                part.name = names.new(re.sub(r"(_\d+)?$", r"_layer\1", part.name, count=1))
        if (
            max(Counter(name for name, _ in self._layers(self.parts.values())).values(), default=0)
            > 1
        ):
            self.joint = "-"

    def _layers(self, parts: Iterable[Part], prefix: str = "") -> Iterator[tuple[str, Part]]:
        """Gives each layer with its whole name."""
        for part in parts:
            if not part.inner:
                yield prefix + part.name, part
            for number, inner in enumerate(part.inner, part.first or 0):
                count = "" if part.first is None else f"{self.joint}{number}"
                yield from self._layers(inner, f"{prefix}{part.name}{count}{self.joint}")

    def _body(
        self,
        statements: Sequence[Statement],
        inputs: Mapping[int, str],
        parts: Mapping[int, Part],
        prefix: str,
        kept: Collection[str],
    ) -> list[str]:
        uses = Counter(number for statement in statements for number in statement.parts)
        spelled, shared = {}, []
        for number, part in parts.items():
            name = prefix + part.name + ("" if part.first is None else f"{self.joint}{{n}}")
            code = part.code.replace(f'"{NAME}"', "f" * ("{" in name) + f'"{name}"')
            code *= any(self._layers([part]))  # A block without weights needs no name.
            spelled[number] = code if uses[number] == 1 else f"shared_{part.name}"
            shared += [f"{spelled[number]} = {code}"] * (uses[number] > 1)
        return [*shared, *lines(statements, inputs, spelled, kept)]

    def text(self, title: str, initializers: Mapping[str, str]) -> str:
        main, inputs = "", self.body.inputs
        for block in self.blocks:
            tensors = [f"{name}: keras.KerasTensor" for name in block.inputs.values()]
            tensors += ["name: str"] * any(self._layers(block.parts.values()))
            arguments = ", ".join([*tensors, *(f"{n}: {t}" for n, t in block.numbers.items())])
            returns = "tuple" if block.statements[-1].reads[1:] else "keras.KerasTensor"
            prefix = "{name}" + self.joint
            body = self._body(block.statements, block.inputs, block.parts, prefix, inputs)
            main += f"\n\ndef {block.name}({arguments}) -> {returns}:\n{indented(body)}\n"
        body = self._body(self.body.statements, dict(enumerate(inputs)), self.parts, "", inputs)
        table = "".join(f'("{path}", {code}),' for path, code in initializers.items())
        main += (
            f"\n\ndef build(weights: str | None = None) -> keras.Model:\n"
            f"{indented([BUILD_DOC, *self.first_lines, *body])}\n{_START}\n\n"
            f"#: The distributions that the original's weights have.\nINITIALIZERS = [{table}]\n"
        )
        for name, code in self.helpers.items():
            self.helpers[name] = re.sub(r"\n\nclass ", f"\n\n{_REGISTERED}\nclass ", code)
        code = "".join(self.helpers.values()) + main
        parts = [n for n in ("initializers", "layers", "ops") if re.search(rf"[ (]{n}\.", code)]
        imports = [("", "import keras"), (r"np\.", "import numpy as np")]
        imports += [("", f"from keras import {', '.join(parts)}")] * bool(parts)
        return self.assembled(f"Keras port of {title}", imports, main)
