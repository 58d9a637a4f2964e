"""Finds the first layer at which two paired ports differ, and the likely cause."""

import math
from dataclasses import replace

import numpy as np

from suite.contract.network import Mismatch, Shape
from suite.parity.ports.graph import Node, Trace
from suite.parity.ports.pairing import title

#: Honest ports stay below 2e-5 through fifty layers; a wrong epsilon deep in one gives 9e-4.
TOLERANCE = 1e-4


def distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape:
        return math.inf
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(ours) or 1))


def flattened_from(ours: Node, theirs: Node, trace: Trace, image: Shape) -> Shape:
    """The image that torch flattened as CHW where Keras flattened it as HWC, if there is one.

    The inputs decide, because a port may permute before it flattens.
    """
    if ours.input.ndim != 2 or distance(ours.input, theirs.input) <= TOLERANCE:
        return ()
    features = ours.input.shape[1]
    before = [trace.node(parent).layer for parent in ours.parents]
    widths = [(layer.flattened_from or layer.output_shape)[-1] for layer in before] or [image[-1]]
    for channels in (*widths, sum(widths)):
        if features % channels == 0:
            turned = ours.input.reshape(-1, channels, features // channels).transpose(0, 2, 1)
            if distance(turned.reshape(ours.input.shape), theirs.input) <= TOLERANCE:
                return (features // channels, 1, channels)
    return ()


def compare_layer(ours: Node, theirs: Node, flattened: Shape) -> Mismatch | None:
    a, b, where = ours.layer, theirs.layer, title(ours, theirs)
    output = ours.output
    if flattened and a.kind == "batch_norm":
        output = output.reshape(len(output), flattened[2], -1).transpose(0, 2, 1)
    error = distance(output.reshape(theirs.output.shape), theirs.output)

    def found(check: str, text: str) -> Mismatch:
        return Mismatch(check, a.name, f"{where} {text}")

    if not math.isclose(a.epsilon, b.epsilon, rel_tol=0.01):
        return found(
            "epsilon", f"has BatchNorm's epsilon {a.epsilon:g} in torch, {b.epsilon:g} in Keras"
        )
    if not math.isclose(a.momentum, b.momentum, rel_tol=1e-3):
        return found(
            "momentum",
            f"keeps other running statistics: BatchNorm's momentum {a.momentum:g} in torch is "
            f"{1 - a.momentum:g} in Keras, not {1 - b.momentum:g}",
        )
    if ours.trainable != theirs.trainable:
        return found("update", f"is frozen in {'Keras' if ours.trainable else 'torch'} alone")
    if error <= TOLERANCE:
        return None
    cause = "an activation, pooling or its padding, or the flatten order, just before this layer"
    if distance(*_cropped(ours.input, theirs.input)) <= TOLERANCE:
        cause = (
            f"padding (torch: {ours.settings}; Keras: {theirs.settings}). With a stride, Keras' "
            '"same" pads one side more: use ZeroPadding2D and "valid"'
            if a.kind == "conv"
            else "the layer runs in another mode, or along another axis"
        )
    text = f"{where} differs in its output by {error:.2g}. Likely cause: {cause}"
    return Mismatch("output", a.name, text, error if math.isfinite(error) else 1.0, TOLERANCE)


def _cropped(a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    """Without the border that a separate padding layer gave one of them."""
    if a.ndim != 4 or b.ndim != 4:
        return [a, b]
    height, width = min(a.shape[1], b.shape[1]), min(a.shape[2], b.shape[2])
    tops = [((x.shape[1] - height) // 2, (x.shape[2] - width) // 2) for x in (a, b)]
    return [x[:, i : i + height, j : j + width] for x, (i, j) in zip((a, b), tops, strict=True)]


def compare_dropout(
    torch: Trace, keras: Trace, places: dict[int, int], after: int | None
) -> Mismatch | None:
    """The dropouts whose latest weighted layer is `after`; None stands for the input."""
    turn = {place: number for number, place in enumerate(places)}
    theirs_turn = {places[place]: number for place, number in turn.items()}

    def rates(trace: Trace, turns: dict[int, int]) -> list[float]:
        return sorted(
            round(rate, 6)
            for parents, rate in trace.dropouts
            if max((turns.get(p, math.inf) for p in parents), default=None) == turn.get(after)  # type: ignore[arg-type]
        )

    ours, theirs = rates(torch, turn), rates(keras, theirs_turn)
    if ours == theirs:
        return None
    name = where = "the input"
    if after is not None:
        name, where = (
            torch.node(after).layer.name,
            title(torch.node(after), keras.node(places[after])),
        )
    shown = [", ".join(map(str, found)) or "none" for found in (ours, theirs)]
    text = f"the dropout rate after {where} is {shown[0]} in torch and {shown[1]} in Keras"
    return Mismatch("dropout_rates", name, text)


def find_softmax(trace: Trace, api: str, where: str = "") -> Mismatch | None:
    if trace.output.min() < 0 or not np.allclose(trace.output.sum(1), 1, atol=1e-4):
        return None
    name = trace.nodes[-1].layer.name
    text = (
        f"{where or name} is followed by a softmax in {api}, before a loss that expects "
        "logits. Remove the softmax"
    )
    return Mismatch("softmax", name, text)


def compare_ends(torch: Trace, keras: Trace) -> Mismatch | None:
    name, where = torch.nodes[-1].layer.name, title(torch.nodes[-1], keras.nodes[-1])
    if softmax := find_softmax(keras, "Keras", where) or find_softmax(torch, "torch", where):
        return replace(softmax, layer=name)
    error = distance(*(t.output - t.output.mean(1, keepdims=True) for t in (torch, keras)))
    if error <= TOLERANCE:
        return None
    text = f"the logits differ by {error:.2g}. Likely cause: an activation or pooling after {where}"
    return Mismatch("logits", name, text, error if math.isfinite(error) else 1.0, TOLERANCE)
