"""LSTM and GRU layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from suite.contract.code_model import LayoutStep
from suite.frameworks.codegen import Code, call, unless
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Axes, Node, Operation, Untranslatable, Weight, drop_axes
from suite.models.translate.operations.elementwise import number_in
from suite.models.translate.operations.indexing import index
from suite.models.translate.operations.randomness import dropout
from suite.models.translate.operations.shapes import concat, reshape
from suite.models.translate.port_files import Step


@dataclass(frozen=True)
class Recurrent(Operation):
    """One recurrent layer. Further inputs are its first states, in the order that Keras takes."""

    #: "LSTM" or "GRU".
    kind: str
    time_axis: int
    bias: bool
    #: Whether the features of a second pass, from the last step to the first, are appended.
    bidirectional: bool
    #: Whether it gives the output of every step. Otherwise it gives each pass's last one.
    sequences: bool = True
    #: Whether it gives its last states too. Only a `Part` can then take its result.
    states: bool = False

    def orders(
        self, node: Node, main: Axes, present: list[Axes], channels_last: bool
    ) -> tuple[list[Axes], Axes]:
        order = 1 - self.time_axis, self.time_axis, 2
        own = order if self.sequences else drop_axes(order, (self.time_axis,))
        return [order, *[(0, 1)] * len(present[1:])], own

    def to_keras(self, step: Step) -> str:
        settings = {"use_bias": unless(self.bias, True), "return_sequences": self.sequences or None}
        settings["return_state"] = self.states or None
        if self.bidirectional:
            one = call(f"layers.{self.kind}", step.shape[-1] // 2, **settings, name="rnn")
            layer = step.layer("Bidirectional", Code(one))
        else:
            layer = step.layer(self.kind, step.shape[-1], **settings)
        return layer(step.x, initial_state=step.inputs[1:] or None)

    def to_torch(self, step: Step) -> str:
        sizes = step.x.shape[-1], step.shape[-1] // (2 if self.bidirectional else 1)
        settings = {"bias": unless(self.bias, True), "batch_first": True}
        layer = step.layer(self.kind, *sizes, **settings, bidirectional=self.bidirectional or None)
        kinds, given = 2 if self.kind == "LSTM" else 1, step.inputs[1:]
        first = tuple(Code(call("torch.stack", given[n::kinds])) for n in range(kinds))
        result = layer(step.x, *[first if kinds > 1 else first[0]] * bool(given))
        if self.states:
            return result
        if self.sequences:
            return f"{result}[0]"
        if not self.bidirectional:
            return f"{result}[0][:, -1]"
        states = step.file.body.assign(f"{result}[1][0]" if self.kind == "LSTM" else f"{result}[1]")
        return f"torch.cat([{states}[0], {states}[1]], 1)"


@dataclass(frozen=True)
class Part(Operation):
    """Of a recurrent layer's result: 0 is its output, and its last states follow as in Keras."""

    number: int
    takes_layer_name = False

    def output_order(self, order: Axes) -> Axes:
        return (0, 1) if self.number else order

    def to_keras(self, step: Step) -> str:
        return f"{step.x}[{self.number}]"

    def to_torch(self, step: Step) -> str:
        if not self.number:
            return f"{step.x}[0]"
        if getattr(step.node.inputs[0].op, "kind", "") == "GRU":
            return f"{step.x}[1][{self.number - 1}]"
        direction, kind = divmod(self.number - 1, 2)
        return f"{step.x}[1][{kind}][{direction}]"


@converts("lstm", "gru")
def _recurrent(
    g: Builder, x: Node, initial: Any, tensors: Sequence[Node], *rest: Any
) -> list[Node]:
    """Returns the outputs and the last states."""
    if len(rest) != 6 or isinstance(tensors, Node) or isinstance(rest[0], Sequence):
        raise Untranslatable("a packed sequence")
    bias, layers, rate, training, bidirectional, batch_first = rest
    is_lstm = g.operation == "lstm"
    initial, directions, each = initial if is_lstm else [initial], 1 + bidirectional, 2 + 2 * bias
    if len(tensors) != layers * directions * each:
        raise Untranslatable("an LSTM with a projection")
    op = Recurrent(g.operation.upper(), int(batch_first), bias, bidirectional, states=is_lstm)
    groups = (tensors[start : start + each] for start in range(0, len(tensors), each))
    states, cells, width = [], [], g.shape[-1] // directions
    given = initial if any(number_in(state) != 0 for state in initial) else []
    for layer in range(layers):
        x = dropout(g, x, rate if training and layer else 0, x.shape)
        weights = [w for _ in range(directions) for w in _keras_weights(g, next(groups))]
        first = [index(g, s, 0, layer * directions + d) for d in range(directions) for s in given]
        x = whole = g.add(op, x, *first, weights=tuple(weights))
        x = g.add(Part(0), whole) if is_lstm else whole
        for direction, time in enumerate([-1, 0][:directions]):
            features = slice(direction * width, (direction + 1) * width)
            state = index(g, index(g, x, op.time_axis, time), 1, features)
            states.append(reshape(g, state, (1, *state.shape)))
            cell = g.add(Part(2 + 2 * direction), whole, shape=state.shape)
            cells.append(reshape(g, cell, (1, *state.shape)))
    return [x, concat(g, states), concat(g, cells)][: 2 + is_lstm]


def _keras_weights(g: Builder, tensors: Sequence[Node]) -> list[Weight]:
    """Keras swaps a GRU's first two gates. Its LSTM has one bias, so torch's second starts at 0."""
    if not (held := g.weights(*tensors)):
        raise Untranslatable("a recurrent layer whose weights are computed, or are used elsewhere")
    gates: list[LayoutStep] = [("blocks", (3, 1, 0, 2))] if g.operation == "gru" else []
    pieces = [piece.then(*gates) for (piece,) in held]
    kernels: list[Weight] = [(piece.then(("transpose", (1, 0))),) for piece in pieces[:2]]
    return kernels + ([tuple(pieces[2 : 4 if gates else 3])] if pieces[2:] else [])
