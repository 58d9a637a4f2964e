"""Reads a model into a graph, by recording one forward pass in training mode."""

import sys
from functools import partial
from typing import Any

import numpy as np
import torch

from suite.contract import Batch
from suite.contract.code_model import ModelSource
from suite.contract.layers import Shape
from suite.models.code.patching import Patches
from suite.models.inspect.inspection import load_port
from suite.models.inspect.port import Port
from suite.models.translate.graph import Input, Node, Untranslatable, needed_for
from suite.models.translate.recording import BATCH_SIZE, LayerInfo, Recorder
from suite.models.translate.user_lines import creation_lines, is_user_module


def read(api: str, source: ModelSource, shape: Shape, sample_type: str) -> list[Node]:
    """Returns the nodes from the input to the output. `shape` is a sample's, channels last."""
    base_class = torch.nn.Module
    if api == "keras":  # Keras is slow to import, and a torch model does not need it.
        from suite.models.translate import keras_layers

        base_class = keras_layers.BASE_CLASS
    with creation_lines(base_class, sys._getframe()) as lines:
        port = load_port(api, source)
        port.materialize(Batch.of(np.zeros((1, *shape), sample_type), {}))
    layers = _layers(port, lines)
    for addition in port.extra_work():
        _, info = layers[addition.label.place]
        title = f"{info.name} ({info.type})"
        raise Untranslatable(addition.what, f"{title}, at {info.line}" if info.line else title)
    tokens = sample_type == "int64"
    x = torch.randn(BATCH_SIZE, *shape)
    x = port.layout(torch.zeros_like(x, dtype=torch.int64) if tokens else x)
    recorder = Recorder(port.tensors())
    recorder.add(x, Input(tokens), batch_axis=0)
    with Patches() as patches:
        if api == "torch":
            for layer, info in layers:
                patches.set(layer, "forward", recorder.inside(info)(layer.forward))
        else:
            for op in keras_layers.graph_operations([layer for layer, _ in layers]):
                layers.append((op, LayerInfo(op.name, type(op).__name__, False, lines[id(op)])))
            for layer, info in layers:
                call = partial(keras_layers.record_call, recorder, layer, layer.call)
                patches.set(layer, "call", recorder.inside(info)(call))
        try:
            with recorder:
                output = port.forward(x, training=True)
        except Exception:
            if not recorder.refusal:
                raise
    if recorder.refusal:
        raise recorder.refusal
    return needed_for(recorder.node(output), recorder.nodes)


def _layers(port: Port, lines: dict[int, str]) -> list[tuple[Any, LayerInfo]]:
    layers = []
    for label, layer in port.layers():
        line = "" if is_user_module(type(layer).__module__) else lines[id(layer)]
        layers.append((layer, LayerInfo(label.name, label.type, label.leaf, line)))
    return layers
