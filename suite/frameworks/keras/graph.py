"""Changes how neighbouring layers work together in a functional or sequential Keras model.

Only there is it known who reads a layer's output. The layers themselves stay as they are, so other
models that share them, code that calls them and saved files are not affected.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras

from suite.frameworks.keras.internals import FLATTEN_LAYERS, FUNCTIONAL, NODES, RUN_GRAPH
from suite.frameworks.torch.internals import HOOKS


class EqualCall(partial[Any]):
    """A layer's `call` that a rewrite has set, and that equals its class's."""


def _constant(value: Any) -> property:
    """Unlike a plain attribute of a class, a property hides that of the instance."""
    return property(lambda _: value)


def variant(layer: Any, **attributes: Any) -> Any:
    """Returns a layer that has these attributes, and shares all others with the given one."""
    kind = type(layer)
    own = {name: _constant(value) for name, value in attributes.items()}
    own.setdefault("call", property(lambda twin: partial(kind.call, twin)))
    twin: Any = object.__new__(type(kind.__name__, (kind,), own))
    object.__setattr__(twin, "__dict__", vars(layer))
    return twin


def is_ordinary(layer: Any) -> bool:
    """Whether it computes what its class does, and nothing watches its inputs or its output."""
    call = vars(layer).get("call")
    hooked = any(getattr(layer, name, None) for name in HOOKS)
    changed = layer.quantization_mode or not (call is None or isinstance(call, EqualCall))
    return not (hooked or changed or layer.activity_regularizer)


def _settings(layer: Any) -> tuple[Any, ...]:
    return is_ordinary(layer), getattr(layer, "activation", None), layer.compute_dtype


class _Runner:
    """Runs a graph with variants in place of some layers."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self.run = run
        #: Groups that only work together, of a layer, its settings and its variant.
        self.groups: list[list[tuple[Any, Any, Any]]] = []

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:  # Keras infers shapes, or clones the model.
            return self.run(inputs, *args, **kwargs)
        variants = self.variants()
        return self.run(inputs, lambda op: variants.get(id(op), op))

    def variants(self) -> dict[int, Any]:
        valid = (g for g in self.groups if all(_settings(layer) == was for layer, was, _ in g))
        return {id(layer): twin for group in valid for layer, _, twin in group}


def variants_in(graph: Any) -> dict[int, Any]:
    """Returns what runs in place of some of the graph's layers, by their ids."""
    return runner.variants() if isinstance(runner := RUN_GRAPH.of(graph), _Runner) else {}


@dataclass
class Call:
    """A graph's only call of an ordinary layer."""

    graph: Any
    layer: Any
    inputs: list[Any]
    #: The call that made its only input, in the same number type, if nothing else reads that.
    source: "Call | None" = None


def _graphs(model: keras.Model) -> Iterator[Any]:
    for layer in FLATTEN_LAYERS.of(model)():
        graph = FUNCTIONAL.of(layer) if isinstance(layer, keras.Sequential) else layer
        if isinstance(graph, keras.Function):
            yield graph


def varied(model: keras.Model) -> set[int]:
    """Returns the ids of the layers that have a variant in some graph."""
    runners = (run for g in _graphs(model) if isinstance(run := RUN_GRAPH.of(g), _Runner))
    return {id(layer) for runner in runners for group in runner.groups for layer, _, _ in group}


def calls_of(model: keras.Model) -> Iterator[Call]:
    """Lists the calls that have no variant yet, also in nested models. It runs no user's code."""
    taken = varied(model)
    for graph in _graphs(model):
        nodes = [node for level in NODES.of(graph).values() for node in level]
        uses = Counter(id(each) for n in nodes for each in (n.operation, *n.input_tensors))
        uses.update(map(id, graph.outputs))
        makers = {
            id(node.outputs[0]): Call(graph, layer, node.input_tensors)
            for node in nodes
            if isinstance(layer := node.operation, keras.Layer) and len(node.outputs) == 1
            if uses[id(layer)] == 1 and id(layer) not in taken and is_ordinary(layer)
        }
        for call in makers.values():
            if len(call.inputs) == 1 and uses[id(call.inputs[0])] == 1:
                source = makers.get(id(call.inputs[0]))
                if source and source.layer.compute_dtype == call.layer.compute_dtype:
                    call.source = source
        yield from makers.values()


def vary(*changes: tuple[Call, dict[str, Any]]) -> None:
    """Gives the layers these attributes in these calls, for as long as none of them is changed."""
    graph = changes[0][0].graph
    if not isinstance(runner := RUN_GRAPH.of(graph), _Runner):
        RUN_GRAPH.set(graph, runner := _Runner(runner))
    runner.groups.append(
        [(call.layer, _settings(call.layer), variant(call.layer, **new)) for call, new in changes]
    )
