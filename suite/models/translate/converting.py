"""Turns an exported program into a graph, with one converter for each operation."""

import inspect
import operator
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from suite.contract.code_model import WeightPiece
from suite.frameworks.torch.internals import SCHEMA, TREE_LEAVES
from suite.models.inspect.to_float64 import in_float64
from suite.models.translate.builder import CONVERTERS, Builder, Call, Converter, LayerInfo
from suite.models.translate.exporting import Exporter, ModelTensor
from suite.models.translate.graph import Graph, Node, Obstacle, Unknown, Untranslatable
from suite.models.translate.operations.elementwise import Function, arithmetic
from suite.models.translate.operations.linear import TiedOutput
from suite.models.translate.operations.operands import Parameter, State
from suite.models.translate.operations.shapes import (
    constant,
    constant_with_samples,
    expand,
    reshape,
)
from suite.models.translate.sizes import BATCH_SIZE, FixedShape, Size, has_samples, paired, varies

#: These read only the shape of their first argument.
_LIKE = ("full_like", "empty_like", "zeros_like", "ones_like")
_FILLED = (
    *_LIKE,
    "full",
    "scalar_tensor",
    "empty",
    "zeros",
    "ones",
    "empty_permuted",
    "empty_strided",
)
_NO_CALL = Call("", LayerInfo("", "", False, ""), "the model")


@dataclass(frozen=True)
class _Fixed:
    """A result that depends on no input and no parameter, computed for a batch of two."""

    value: Any
    name: str = ""


def pair_sizes(program: torch.export.ExportedProgram, other: torch.export.ExportedProgram) -> None:
    """Marks the sizes that differ in the `other` export, whose samples have another shape."""

    def merged(a: Any, b: Any) -> Any:
        if isinstance(a, list | tuple) and len(a) == len(b):
            return (tuple if isinstance(a, tuple) else list)(map(merged, a, b))
        if type(a) is type(b) is int:
            return paired(a, b)
        if not isinstance(a, fx.Node) and a != b:
            raise FixedShape
        return a

    steps = [[*each.graph.nodes] for each in (program, other)]
    if [step.target for step in steps[0]] != [step.target for step in steps[1]]:
        raise FixedShape
    for step, twin in zip(*steps, strict=True):
        step.meta["shape"] = merged(_shape(step), _shape(twin))
        step.meta["args"] = merged(step.args, twin.args)


def convert(
    program: torch.export.ExportedProgram, exporter: Exporter, parameters: Collection[str]
) -> Graph:
    """If a tensor turns out to be used in several ways, a second try keeps it out of layers."""
    graph = _Conversion(program, exporter, parameters, ()).run()
    uses = defaultdict(set)
    for node in graph.nodes:
        for piece in (piece for weight in node.weights for piece in weight):
            if not isinstance(node.op, TiedOutput):
                uses[piece.origin].add((type(node.op), node.weights))
    if shared := [name for name, ways in uses.items() if len(ways) > 1]:
        return _Conversion(program, exporter, parameters, shared).run()
    return graph


class _Conversion:
    def __init__(
        self,
        program: torch.export.ExportedProgram,
        exporter: Exporter,
        parameters: Collection[str],
        shared: Collection[str],
    ) -> None:
        self.program, self.exporter, self.parameters = program, exporter, parameters
        self.g = Builder({*parameters} - {*shared})
        self.results: dict[fx.Node, Any] = {}
        self.constants: dict[fx.Node, Node] = {}
        self.obstacles: dict[Node, Obstacle] = {}
        # Each conversion names its nodes afresh.
        layers = {id(call.layer): replace(call.layer) for call in exporter.calls}
        self.calls = [replace(call, layer=layers[id(call.layer)]) for call in exporter.calls]

    def run(self) -> Graph:
        *steps, end = self.program.graph.nodes
        ends = end.args[0][-len(self.program.graph_signature.user_outputs) :]
        needed, self.g.call = {*ends}, _NO_CALL
        for step in reversed(steps):
            if step in needed and _name(step) not in _LIKE:
                needed.update(step.all_input_nodes)
        for step in filter(needed.__contains__, steps):
            self.g.call = replace(_NO_CALL, scope=self.g.call.scope)
            if (number := step.meta.get("custom", {}).get("call")) is not None:
                self.g.call = self.calls[number]
            try:
                self.results[step] = self._result(step)
            except Untranslatable as error:
                self.results[step] = self._unknown(step, str(error))
        graph = Graph(self.g.nodes, [*map(self._node, ends)])
        graph.prune()
        found = [self.obstacles[node] for node in graph.nodes if node in self.obstacles]
        kept = {node.name for node in graph.nodes if isinstance(node.op, State) and node.inputs}
        found += [
            Obstacle("a change that no output reads", n) for n in self.exporter.written - kept
        ]
        graph.obstacles = [*self.exporter.obstacles, *found]
        return graph

    def _result(self, step: fx.Node) -> Any:
        if step.op == "placeholder":
            name = self.program.graph_signature.inputs_to_lifted_tensor_constants.get(step.name)
            return _Fixed(self.program.constants.get(name or ""))
        if step.target is operator.getitem:
            return self._item(step, *step.args)
        self.g.operation = name = _name(step)
        args: Any = step.meta.get("args", step.args)
        if name == "opaque":
            converter, args = self.exporter.meanings[args[0]], tuple(args[1][1:])
            if isinstance(converter, ModelTensor):
                return self._model_tensor(converter, *map(self._node, args))
        elif self._is_fixed(step):
            return _Fixed(self._evaluate(step))
        elif name in _FILLED:
            shape, dtype = _describe(step)
            if varies(value := _filling(name, args)):
                return expand(self.g, arithmetic(self.g, value, "+", 0, dtype), shape)
            return expand(self.g, constant(self.g, np.array(value), dtype), shape)
        elif name in CONVERTERS:
            converter = CONVERTERS[name]
        else:
            raise Untranslatable(self._title(name))
        self.g.shape, self.g.dtype = _describe(step)
        args, kwargs = fx.node.map_arg((args, step.kwargs), self._node)
        if _takes_axis(step) and not args[0].rank:  # A single number counts as having one axis.
            return self._with_an_axis(step, converter, args, kwargs)
        try:
            inspect.signature(converter).bind(self.g, *args, **kwargs)
        except TypeError:
            raise Untranslatable(f"{self._title(name)} with these arguments") from None
        result = converter(self.g, *args, **kwargs)
        return self._finished(step, result) if isinstance(result, Node) else result

    def _with_an_axis(self, step: fx.Node, converter: Converter, args: Any, kwargs: Any) -> Any:
        shape, self.g.shape = self.g.shape, self.g.shape or (1,)
        args = [reshape(self.g, a, (1,)) if isinstance(a, Node) and not a.rank else a for a in args]
        result = converter(self.g, *args, **kwargs)
        if isinstance(result, Node):
            return self._finished(step, reshape(self.g, result, shape))
        return [reshape(self.g, each, shape) for each in result]

    def _title(self, operation: str) -> str:
        """Names the function that the user called, unless it is only ours."""
        function = self.g.call.function
        return operation.strip("_") if not function or "opaque" in function else function

    def _item(self, step: fx.Node, source: Any, index: Any) -> Any:
        results = self.results[source]
        if isinstance(results, _Fixed):
            return _Fixed(results.value[index])
        if isinstance(results, Node):  # It is unknown.
            return self.g.add(Unknown(), results, shape=_shape(step), dtype="float32")
        if index >= len(results):
            raise Untranslatable(f"result {index + 1} of {self._title(_name(source))}")
        return self._finished(step, results[index])

    def _finished(self, step: fx.Node, node: Node) -> Node:
        if not self.g.call.tracks_gradients and node.dtype == "float32":
            node = self.g.add(Function("detach"), node, shape=node.shape)
        return expand(self.g, node, _describe(step)[0])

    def _unknown(self, step: fx.Node, what: str) -> Node:
        inputs = [self.results.get(source) for source in step.all_input_nodes]
        nodes = [each for each in inputs if isinstance(each, Node)]
        node = self.g.add(Unknown(), *nodes, shape=_shape(step), dtype="float32")
        # What only follows from an obstacle is not listed.
        if not any(
            isinstance(each.op, Unknown) and (0 in each.shape or each.where == node.where)
            for each in nodes
        ):
            self.obstacles[node] = Obstacle(what, self.g.call.where)
        return node

    def _model_tensor(self, tensor: ModelTensor, *new_values: Node) -> Node | _Fixed:
        if tensor.name in self.exporter.written:
            node = self.g.add(State(), *new_values, shape=tensor.values.shape, dtype="float32")
            node.weights, node.name = ((WeightPiece(tensor.name),),), tensor.name
            return node
        if tensor.name not in self.parameters:
            return _Fixed(tensor.values.detach(), tensor.name)
        piece = WeightPiece(tensor.name)
        node = self.g.add(Parameter(), shape=tensor.values.shape, dtype="float32")
        node.piece, node.weights, node.name = piece, ((piece,),), tensor.name
        return node

    def _is_fixed(self, step: fx.Node) -> bool:
        if torch.Tag.nondeterministic_seeded in getattr(step.target, "tags", ()):
            return False
        shape, sizes = _shape(step), TREE_LEAVES.get()(step.meta.get("args", ()))
        counts_samples = _name(step) == "arange" and any(map(varies, (*shape, *step.args)))
        counts_samples |= _name(step) in _FILLED and varies(_filling(_name(step), step.args))
        if counts_samples or sum(map(has_samples, shape)) > 1:
            return False
        if any(isinstance(size, Size) for size in (*shape, *sizes)):
            return False
        sources = () if _name(step) in _LIKE else step.all_input_nodes
        return all(isinstance(self.results[source], _Fixed) for source in sources)

    def _evaluate(self, step: fx.Node) -> Any:
        def for_two(value: Any) -> Any:
            if isinstance(value, fx.Node) and _name(step) in _LIKE:
                like = value.meta["val"]
                return torch.empty([*map(for_two, like.shape)], dtype=like.dtype)
            if isinstance(value, fx.Node):
                return self.results[value].value
            return 2 * value // BATCH_SIZE if type(value) is int and has_samples(value) else value

        args, kwargs = fx.node.map_aggregate((step.args, step.kwargs), for_two)
        try:
            with in_float64([], (torch.float32,)):
                result = step.target(*args, **kwargs)  # type: ignore[operator]
        except (RuntimeError, IndexError):
            raise Untranslatable("a constant that depends on the number of samples") from None
        return result.zero_() if "empty" in _name(step) else result

    def _node(self, step: fx.Node) -> Any:
        if not isinstance(fixed := self.results[step], _Fixed):
            return fixed
        if step not in self.constants:
            node = constant_with_samples(self.g, fixed.value.numpy(), *_describe(step))
            node.piece = WeightPiece(fixed.name) if fixed.name else None
            self.constants[step] = node
        return self.constants[step]


def _name(step: fx.Node) -> str:
    return str(getattr(getattr(step.target, "overloadpacket", step.target), "__name__", ""))


def _filling(operation: str, args: Any) -> Any:
    """Returns the value with which the operation fills a tensor."""
    if operation != "scalar_tensor" and not operation.startswith("full"):
        return int(operation.startswith("ones"))
    value = args[operation != "scalar_tensor"]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _takes_axis(step: fx.Node) -> bool:
    names = [argument.name for argument in SCHEMA.of(step.target).arguments]
    return (
        names[:1] == ["self"]
        and bool({"dim", "dims", "dimension"} & {*names})
        and _name(step) != "unsqueeze"
    )


def _first_result(step: fx.Node) -> Any:
    value = step.meta.get("val")
    return value[0] if isinstance(value, list | tuple) else value


def _shape(step: fx.Node) -> tuple[int, ...]:
    """A size that depends on the data is given as 0."""
    own = (n if type(n) is int else 0 for n in getattr(_first_result(step), "shape", (0,)))
    return tuple(step.meta.get("shape", own))


def _describe(step: fx.Node) -> tuple[tuple[int, ...], str]:
    """Returns the shape and the type of the operation's first result."""
    value = _first_result(step)
    if not isinstance(value, Tensor) or any(type(size) is not int for size in value.shape):
        raise Untranslatable("a tensor whose shape depends on the data")
    if value.dtype in (torch.float32, torch.bool):
        return _shape(step), str(value.dtype).removeprefix("torch.")
    if value.is_floating_point() or value.is_complex():
        raise Untranslatable(f"computing in {str(value.dtype).removeprefix('torch.')}")
    return _shape(step), "int32"
