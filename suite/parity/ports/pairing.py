"""Pairs the layers of two ports by their place in the graph.

The order of execution will not do: Keras runs a shortcut's convolution earlier than torch does.
"""

from dataclasses import dataclass

from suite.contract.network import Mismatch, describe
from suite.parity.ports.graph import Node, Trace


@dataclass
class Pairing:
    #: Keras' place for each of torch's, as far as the ports agree, in torch's order.
    places: dict[int, int]
    #: What stopped the pairing.
    mismatch: Mismatch | None = None


def title(ours: Node, theirs: Node) -> str:
    return f"{ours.layer.name} (Keras: {theirs.layer.name})"


def _kernel(node: Node) -> tuple[str, tuple[int, ...]]:
    return node.layer.kind, node.layer.shapes[0][1]


def _futures(trace: Trace) -> dict[int, int]:
    """A digest of everything that follows each node, which tells twin branches apart."""
    futures: dict[int, int] = {}
    for node in reversed(trace.nodes):
        after = sorted(futures.get(n.place, 0) for n in trace.nodes if node.place in n.parents)
        futures[node.place] = hash((_kernel(node), node.layer.output_shape, *after))
    return futures


def twins(trace: Trace) -> list[tuple[int, int]]:
    """Pairs of layers that the graph cannot tell apart. Only their outputs can."""
    futures = _futures(trace)
    return [
        (a.place, b.place)
        for number, a in enumerate(trace.nodes)
        for b in trace.nodes[number + 1 :]
        if a.parents == b.parents and futures[a.place] == futures[b.place]
    ]


def pair(torch: Trace, keras: Trace, swapped: tuple[tuple[int, int], ...] = ()) -> Pairing:
    """Twins are paired in their order of execution, but for those that are `swapped`."""
    free = list(keras.nodes)
    for a, b in swapped:
        i, j = (next(n for n, node in enumerate(free) if node.place == p) for p in (a, b))
        free[i], free[j] = free[j], free[i]
    futures = _futures(torch), _futures(keras)
    places: dict[int, int] = {}
    for ours in torch.nodes:
        if ours.layer.kind == "other":
            return Pairing(places, _unpaired(ours, "torch", _UNKNOWN_KIND))
        parents = {places.get(parent) for parent in ours.parents}
        here = [node for node in free if node.parents == parents]
        fitting = [node for node in here if _kernel(node) == _kernel(ours)]
        if not fitting:
            return Pairing(places, _nothing_fits(ours, here, free))
        theirs = max(
            fitting,
            key=lambda node: (
                futures[1][node.place] == futures[0][ours.place],
                node.layer.output_shape == ours.layer.output_shape,
            ),
        )
        if mismatch := _compare(ours, theirs):
            return Pairing(places, mismatch)
        places[ours.place] = theirs.place
        free = [node for node in free if node is not theirs]
    if free:
        return Pairing(places, _unpaired(free[0], "Keras", "the torch model has no such layer"))
    return Pairing(places)


_UNKNOWN_KIND = "weights are carried only between 2-D convolutions, dense layers and BatchNorm"


def _unpaired(node: Node, api: str, why: str) -> Mismatch:
    name = node.layer.name
    return Mismatch("pairing", name, f"{api}'s layer {name} cannot be paired: {why}")


def _nothing_fits(ours: Node, here: list[Node], free: list[Node]) -> Mismatch:
    def words(node: Node) -> str:
        kind, shape = _kernel(node)
        return f"{kind} of {describe(shape)} weights"

    if other := next((node for node in here if node.layer.kind == "other"), None):
        return _unpaired(other, "Keras", _UNKNOWN_KIND)
    if not here:
        why = "no Keras layer is fed by the same layers"
        why += ". Likely cause: a missing layer or shortcut" if free else ""
        return _unpaired(ours, "torch", why)
    theirs = next((node for node in here if node.layer.kind == ours.layer.kind), here[0])
    why = (
        f"it is a {words(ours)}, and in its place Keras has {theirs.layer.name}, a {words(theirs)}"
    )
    if theirs.layer.kind == ours.layer.kind and theirs.layer.input_shape != ours.layer.input_shape:
        why += ". Their inputs differ; likely cause: padding or pooling before it"
    return _unpaired(ours, "torch", why)


def _compare(ours: Node, theirs: Node) -> Mismatch | None:
    a, b, where = ours.layer, theirs.layer, title(ours, theirs)
    if a.output_shape != b.output_shape:
        return Mismatch(
            "shape",
            a.name,
            f"{where} gives {describe(a.output_shape)} in torch and {describe(b.output_shape)} in "
            f"Keras. Likely cause: padding or stride, here or in the pooling before it (torch: "
            f"{ours.settings or 'none'}; Keras: {theirs.settings or 'none'})",
        )
    if a.bias != b.bias:
        lacking = "Keras" if a.bias else "torch"
        return Mismatch("bias", a.name, f"{where} has a missing bias in {lacking}")
    return None
