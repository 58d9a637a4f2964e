"""Reads a model into nodes, by running one forward pass in training mode."""

import sys
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from suite.contract.code_model import Source
from suite.contract.network import Shape
from suite.frameworks.keras import internals
from suite.models.code.patching import Patches
from suite.models.inspect.inspection import open_port
from suite.models.inspect.port import Port
from suite.models.translate import graph as g
from suite.models.translate import tensor_functions, torch_layers, torch_sequences
from suite.models.translate.graph import Node, Untranslatable
from suite.models.translate.lines import is_users, noting_lines
from suite.models.translate.recording import BATCH, Frame, Recorder

_HANDLERS = tensor_functions.HANDLERS | torch_layers.HANDLERS | torch_sequences.HANDLERS


@dataclass(frozen=True)
class _Part:
    """A layer, or an operation in a Keras model's graph."""

    owner: Any
    frame: Frame


def read(api: str, source: Source, shape: Shape, sample_type: str) -> list[Node]:
    """From the input to the output. `shape` is a sample's, with its channels last."""
    with noting_lines(_base_class(api), sys._getframe()) as lines:
        port = open_port(api, source)
        port.materialize(shape, sample_type)
    parts = _parts(port, lines)
    for addition in port.additions():
        frame = parts[addition.label.place].frame
        where = f"{frame.name} ({frame.type})" + f", at {frame.line}" * bool(frame.line)
        raise Untranslatable(addition.what, where)
    x, tokens = torch.randn(BATCH, *shape), sample_type == "int64"
    x = port.layout(torch.zeros_like(x, dtype=torch.int64) if tokens else x)
    recorder = Recorder(_HANDLERS, port.tensors())
    recorder.add(x, g.Input(tokens), [], batch=0)
    with Patches() as patches:
        for part in parts:
            method = "forward" if api == "torch" else "call"
            run = getattr(part.owner, method)
            if api == "keras":
                from suite.models.translate.keras_layers import record_call

                run = partial(record_call, recorder, part.owner, run)
            patches.set(part.owner, method, partial(_within, recorder, part.frame, run))
        try:
            with recorder:
                output = port.forward(x, training=True)
        except Exception:
            if not recorder.refusal:
                raise
    if recorder.refusal:
        raise recorder.refusal
    return _simplified(g.in_order(recorder.node(output), recorder.nodes))


def _base_class(api: str) -> Any:
    if api == "torch":
        return torch.nn.Module
    import keras

    return keras.Operation


def _parts(port: Port, lines: dict[int, str]) -> list[_Part]:
    """The layers first, in the order of the port's labels."""
    parts = []
    for label, layer in port.layers():
        line = "" if is_users(type(layer).__module__) else lines.get(id(layer), "")
        parts.append(_Part(layer, Frame(label.name, label.type, label.leaf, line)))
    layers = {id(part.owner) for part in parts}
    for owner in [part.owner for part in parts] if port.api == "keras" else ():
        for op in _operations(owner):
            if id(op) not in layers:
                layers.add(id(op))
                parts.append(
                    _Part(op, Frame(op.name, type(op).__name__, False, lines.get(id(op), "")))
                )
    return parts


def _operations(layer: Any) -> list[Any]:
    """Those in its graph, if it is a functional or a sequential Keras model."""
    import keras

    graph = internals.FUNCTIONAL.of(layer) if isinstance(layer, keras.Sequential) else layer
    return internals.OPERATIONS.of(graph) if isinstance(graph, keras.Function) else []


def _within(recorder: Recorder, frame: Frame, run: Any, /, *args: Any, **kwargs: Any) -> Any:
    with recorder.inside(replace(frame)):
        return run(*args, **kwargs)


def _simplified(nodes: list[Node]) -> list[Node]:
    """What the original writes in two steps only because its framework must."""
    users, uses = g.consumers(nodes), Counter(node.weights for node in nodes)

    def only_for_dense(node: Node) -> bool:
        return bool(users[node]) and all(
            uses[user.weights] == 1
            if isinstance(user.op, g.Dense)
            else isinstance(user.op, g.Activation | g.Dropout) and only_for_dense(user)
            for user in users[node]
        )

    for node in nodes:
        match node.op, [source.op for source in node.inputs]:
            case g.Conv() | g.Pool(), [g.Pad()] if uses[node.weights] == 1 or not node.weights:
                _take_in_padding(node)
            case g.Reshape(), [g.Reduce(keep=True) as op] if _drops_just(node, op.axes):
                if len(users[pooled := node.inputs[0]]) == 1:
                    node.op, node.inputs, node.name = (
                        replace(op, keep=False),
                        pooled.inputs,
                        pooled.name,
                    )
            case g.Index(entries), [g.Recurrent(bidirectional=False, sequences=True) as layer]:
                (whole,) = node.inputs
                last = (n - 1 if a == layer.time else range(n) for a, n in enumerate(whole.shape))
                if len(users[whole]) == uses[whole.weights] == 1 and entries == tuple(last):
                    node.op, node.inputs = replace(layer, sequences=False), whole.inputs
                    node.name, node.weights, node.frozen = whole.name, whole.weights, whole.frozen
            case g.Reshape(), _ if (len(node.inputs[0].shape), len(node.shape)) == (4, 2):
                node.op = g.Reshape(any_order=only_for_dense(node))
    return g.in_order(nodes[-1], nodes)


def _drops_just(node: Node, axes: g.Axes) -> bool:
    return node.shape == tuple(n for axis, n in enumerate(node.inputs[0].shape) if axis not in axes)


def _take_in_padding(node: Node) -> None:
    (padding,), op = node.inputs, node.op
    assert isinstance(op, g.Conv | g.Pool) and isinstance(padding.op, g.Pad)
    amounts, window = padding.op.amounts, op.window
    own = (*window.before, *window.after(op.spatial(padding.shape), op.spatial(node.shape)))
    if padding.op.value or padding.op.reflect or any(amounts[op.channel]) or max(own) > 0:
        return
    if isinstance(op, g.Pool):
        # A window of nothing but padding has no maximum of its own.
        wide = max(map(max, amounts)) >= min(window.size)
        if op.maximum and (wide or not g.never_negative(padding.inputs[0])):
            return
        op = replace(op, counts_padding=not op.maximum)
    before = op.spatial(tuple(first for first, _ in amounts))
    node.op, node.inputs = replace(op, window=replace(window, before=before)), padding.inputs
