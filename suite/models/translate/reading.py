"""Reads a model into a graph, by exporting one forward pass in training mode."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from suite.contract import Batch, Dataset
from suite.contract.code_model import ModelSource
from suite.frameworks.patching import Patches
from suite.frameworks.torch.op_counter import OpCounter
from suite.models.code.signature import all_outputs
from suite.models.inspect.inspection import load_port
from suite.models.inspect.other_shapes import other_shapes
from suite.models.inspect.port import Port
from suite.models.translate import torch_layers, training_only
from suite.models.translate.builder import Builder, LayerInfo
from suite.models.translate.converting import convert, pair_sizes
from suite.models.translate.exporting import Exporter
from suite.models.translate.graph import Graph, Input, Node, Obstacle, Obstacles
from suite.models.translate.operations.randomness import Dropout, Noise
from suite.models.translate.sizes import BATCH_SIZE, FixedShape
from suite.models.translate.user_lines import creation_lines, is_user_module


def read(
    api: str, source: ModelSource, data: Dataset, by_mode: bool = False, any_size: bool = False
) -> Graph:
    """With `by_mode`, the port skips in inference the layers that the model then skips.

    With `any_size`, it follows the samples' shape, or `FixedShape` is raised.
    """
    batch = data.read_batch([0, 0])
    whole_layers: Any = torch_layers
    if api == "keras":  # Keras is slow to import, and a torch model does not need it.
        from suite.models.translate import keras_layers as whole_layers
    with creation_lines(whole_layers.BASE_CLASS, sys._getframe()) as lines:
        port = load_port(api, source, data.possible_inputs)
        port.materialize(batch)
    layers, tensors = _layers(port, lines), port.to_tensors(batch)
    # This also fills whatever the model caches in its first pass.
    with torch.no_grad(), OpCounter() as in_inference:
        port.forward(tensors.x, training=False)
    _refuse_written_weights(port, tensors.x)
    idle = training_only.idle_in_inference(port, tensors.x) if by_mode else []
    parameters = port.parameters().items()

    others = other_shapes(port, batch)[:1] if any_size else []
    if any_size and not others:
        raise FixedShape
    adds_loss = torch.is_tensor(port.added_loss())

    def forward(exporter: Exporter, given: Batch[Any], training: bool) -> list[torch.Tensor]:
        inputs = {}
        for name, (key, like) in zip(source.inputs, given.inputs.items(), strict=True):
            meaning = partial(_input, Input(name, is_image=key == "x" and like.ndim == 4))
            inputs[key] = exporter.opaque(meaning, [], (BATCH_SIZE, *like.shape[1:]), like.dtype)
        outputs = all_outputs(port.call(Batch(inputs, {}).x, training))
        return [*outputs, torch.as_tensor(port.added_loss())] if adds_loss else outputs

    def run(given: Batch[Any], training: bool) -> tuple[Any, Exporter]:
        exporter = Exporter(port.tensors())
        for addition in (each for each in port.extra_work() if each.assigns):
            _, info = layers[addition.label.place]
            exporter.obstacles.append(Obstacle(addition.what, f"{info.name} ({info.type})"))
        with Patches() as patches:
            whole_layers.watch(exporter, layers, lines, patches)
            training_only.mark(exporter, api, idle, patches)
            return exporter.export(partial(forward, exporter, given, training)), exporter

    def export(training: bool) -> Graph:
        program, exporter = run(tensors, training)
        for other in others if training else ():
            pair_sizes(program, run(port.to_tensors(other), training)[0])
        constraints = whole_layers.constraints(exporter, port.model)
        # A Keras weight that is not trained stands for a constant, unless a layer holds it.
        held = {name for name, tensor in parameters if api == "torch" or tensor.requires_grad}
        graph = convert(program, exporter, held)
        if graph.obstacles and not others and (further := exporter.decomposed_further(program)):
            graph = min(graph, convert(further, exporter, held), key=lambda g: bool(g.obstacles))
        return replace(graph, adds_loss=adds_loss, constraints=constraints)

    graph = export(training=True)
    graph.frozen = frozenset(name for name, tensor in parameters if not tensor.requires_grad)
    inference = export(training=False).nodes if in_inference.drawn else []
    always = {(type(node.op), node.where) for node in inference}
    for node in graph.nodes:
        if isinstance(node.op, Dropout | Noise):
            node.op = replace(node.op, always=(type(node.op), node.where) in always)
    return graph


def _refuse_written_weights(port: Port, x: Any) -> None:
    """An export cannot follow an assignment to a weight's `data`, and would not say why."""
    trained = {name: t for name, t in port.parameters().items() if t.requires_grad}
    before = {name: tensor.detach() for name, tensor in trained.items()}
    with torch.no_grad():
        port.forward(x, training=True)
    if written := [name for name, t in trained.items() if t.data_ptr() != before[name].data_ptr()]:
        raise Obstacles([Obstacle("an assignment to a weight", name) for name in written])


def _input(op: Input, g: Builder) -> Node:
    return g.add(op)


def _layers(port: Port, lines: dict[int, str]) -> list[tuple[Any, LayerInfo]]:
    layers = []
    for label, layer in port.layers():
        line = "" if is_user_module(type(layer).__module__) else lines[id(layer)]
        layers.append((layer, LayerInfo(label.name, label.type, label.leaf, line)))
    return layers
