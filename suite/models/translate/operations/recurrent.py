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
    """One recurrent layer that starts from a state of zeros."""

    #: "LSTM" or "GRU".
    kind: str
    time_axis: int
    bias: bool
    #: Whether the features of a second pass, from the last step to the first, are appended.
    bidirectional: bool
    #: Whether it gives the output of every step. Otherwise it gives each pass's last one.
    sequences: bool = True

    def input_order(self, order: Axes, channels_last: bool) -> Axes:
        return (1 - self.time_axis, self.time_axis, 2)

    def output_order(self, order: Axes) -> Axes:
        return order if self.sequences else drop_axes(order, (self.time_axis,))

    def to_keras(self, step: Step) -> str:
        settings = {"use_bias": unless(self.bias, True), "return_sequences": self.sequences or None}
        if not self.bidirectional:
            return step.apply(self.kind, step.shape[-1], **settings)
        one_direction = call(f"layers.{self.kind}", step.shape[-1] // 2, **settings, name="rnn")
        return step.apply("Bidirectional", Code(one_direction))

    def to_torch(self, step: Step) -> str:
        sizes = step.x.shape[-1], step.shape[-1] // (2 if self.bidirectional else 1)
        settings = {"bias": unless(self.bias, True), "batch_first": True}
        result = step.apply(self.kind, *sizes, **settings, bidirectional=self.bidirectional or None)
        if self.sequences:
            return f"{result}[0]"
        if not self.bidirectional:
            return f"{result}[0][:, -1]"
        states = step.file.body.assign(f"{result}[1][0]" if self.kind == "LSTM" else f"{result}[1]")
        return f"torch.cat([{states}[0], {states}[1]], 1)"


@converts("lstm", "gru")
def _recurrent(
    g: Builder, x: Node, initial: Any, tensors: Sequence[Node], *rest: Any
) -> list[Node]:
    """Returns the outputs and the final states. No port can take an LSTM's cell state."""
    if len(rest) != 6 or isinstance(tensors, Node) or isinstance(rest[0], Sequence):
        raise Untranslatable("a packed sequence")
    bias, layers, rate, training, bidirectional, batch_first = rest
    if any(number_in(state) != 0 for state in (initial if g.operation == "lstm" else [initial])):
        raise Untranslatable("a recurrent layer with a first state of its own")
    directions, each = (2 if bidirectional else 1), (4 if bias else 2)
    if len(tensors) != layers * directions * each:
        raise Untranslatable("an LSTM with a projection")
    op = Recurrent(g.operation.upper(), 1 if batch_first else 0, bias, bidirectional)
    groups = (tensors[start : start + each] for start in range(0, len(tensors), each))
    states, width = [], g.shape[-1] // directions
    for layer in range(layers):
        x = dropout(g, x, rate if training and layer else 0, x.shape)
        weights = [w for _ in range(directions) for w in _keras_weights(g, next(groups))]
        x = g.add(op, x, weights=tuple(weights))
        for direction, time in enumerate([-1, 0][:directions]):
            features = slice(direction * width, (direction + 1) * width)
            state = index(g, index(g, x, op.time_axis, time), 1, features)
            states.append(reshape(g, state, (1, *state.shape)))
    return [x, concat(g, states)]


def _keras_weights(g: Builder, tensors: Sequence[Node]) -> list[Weight]:
    """Keras swaps a GRU's first two gates. Its LSTM has one bias, so torch's second starts at 0."""
    if not (held := g.weights(*tensors)):
        raise Untranslatable("a recurrent layer whose weights are computed, or are used elsewhere")
    gates: list[LayoutStep] = [("blocks", (3, 1, 0, 2))] if g.operation == "gru" else []
    pieces = [piece.then(*gates) for (piece,) in held]
    kernels: list[Weight] = [(piece.then(("transpose", (1, 0))),) for piece in pieces[:2]]
    return kernels + ([tuple(pieces[2 : 4 if gates else 3])] if pieces[2:] else [])
