"""Describes the user's models as one network, with the weights' places in each of them."""

import hashlib
import itertools
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from suite.backends.user_functions import describe as describe_error
from suite.contract import Dataset, Layer, Network
from suite.contract.network import Code, Mismatch, describe
from suite.errors import BadInput
from suite.models.weights import initial_weights
from suite.parity.ports import diagnosis
from suite.parity.ports.graph import Trace
from suite.parity.ports.pairing import pair, twins
from suite.parity.ports.tracing import Port, TorchPort

_TITLES = {"torch": "torch", "keras": "Keras"}
_MAX_TWIN_ORDERS = 64


def inspect_models(code: dict[str, Code], data: Dataset) -> Network:
    """With two ports, torch's is the network, and the Keras one is held against it."""
    x = np.array(data.thinned(min(16, data.samples)).array("x_train"))
    ports = {api: _open(api, source) for api, source in code.items()}
    traces = {api: _first_trace(ports[api], code[api], x, data) for api in ports}
    main = "torch" if "torch" in ports else "keras"
    bindings = [(node.layer, node.place) for node in traces[main].nodes] + ports[main].unused()
    dropouts = [Layer("dropout", "dropout", (), (), rate=r) for _, r in traces[main].dropouts]
    opaque = [(layer, place) for layer, place in bindings if layer.kind == "other"]
    layers = (*(layer for layer, _ in bindings), *dropouts)
    sources = b"".join(Path(c.path).read_bytes() + c.function.encode() for c in code.values())
    network = Network(
        " and ".join(f"{Path(c.path).name}:{c.function}" for c in code.values()),
        hashlib.sha256(sources + repr(layers).encode()).hexdigest(),
        data.shape,
        layers,
        own_weights=ports[main].get_weights(opaque),
    )
    found = {
        api: replace(code[api], mismatch=diagnosis.find_softmax(traces[api], _TITLES[api]))
        for api in ports
    }
    if len(ports) == 2:
        bindings, theirs, mismatch = _match(network, bindings, ports, traces, x)
        mismatch = mismatch or found["torch"].mismatch
        found["keras"] = replace(found["keras"], bindings=theirs, mismatch=mismatch)
    found[main] = replace(found[main], bindings=tuple(bindings))
    if isinstance(port := ports[main], TorchPort):
        found[main] = replace(found[main], takes_channels_last=port.takes_channels_last(x))
    return replace(network, code=found)


def _open(api: str, code: Code) -> Port:
    torch.manual_seed(0)
    random.seed(0)
    if api == "torch":
        return TorchPort(code)
    from suite.parity.ports.keras_tracing import KerasPort

    return KerasPort(code)


def _first_trace(port: Port, code: Code, x: np.ndarray, data: Dataset) -> Trace:
    name = f"{code.path}:{code.function}"
    try:
        trace = port.trace(x)
    except Exception as error:
        advice = _mending_flags(port, data) or "Change the model, --image-size or --channels."
        raise BadInput(
            f"{name} fails on samples of {describe(data.shape)}: {describe_error(error)}. {advice}"
        ) from None
    if not trace.nodes:
        raise BadInput(f"{name} has no weights to train. Return a model with layers.")
    if trace.output.shape != (len(x), len(data.classes)):
        raise BadInput(
            f"{name} gives {describe(trace.output.shape[1:])} values for a sample, and the data "
            f"has {len(data.classes)} classes. Give its last layer {len(data.classes)} outputs, "
            "or give --data the data that it was made for."
        )
    return trace


def _mending_flags(port: Port, data: Dataset) -> str | None:
    """Try the usual sizes and channels for one that the model takes."""
    if len(data.shape) != 3:
        return None
    declared = getattr(port.model, "input_shape", ()) if not isinstance(port, TorchPort) else ()
    sizes = [*filter(None, declared[1:2]), 28, 32, 48, 64, 96, 128, 224, 256, 299]
    for size, channels in itertools.product([None, *sizes], dict.fromkeys((data.shape[2], 3, 1))):
        try:
            port.trace(np.zeros((2, *((size, size) if size else data.shape[:2]), channels), "f"))
        except Exception:
            continue
        flags = [f"--image-size {size}"] * bool(size)
        flags += [f"--channels {channels}"] * (channels != data.shape[2])
        return f"Add {' '.join(flags)}."
    return None


Bound = list[tuple[Layer, int]]


def _match(
    network: Network,
    bindings: Bound,
    ports: dict[str, Port],
    traces: dict[str, Trace],
    x: np.ndarray,
) -> tuple[Bound, tuple[tuple[Layer, int], ...], Mismatch | None]:
    """torch's bindings, Keras' bindings and the first mismatch, under the best order of twins."""
    alike = twins(traces["keras"])
    orders = (c for n in range(len(alike) + 1) for c in itertools.combinations(alike, n))
    best: tuple[int, Mismatch] | None = None
    for swapped in itertools.islice(orders, _MAX_TWIN_ORDERS):
        pairing = pair(traces["torch"], traces["keras"], swapped)
        ours = {place: layer for layer, place in bindings}
        agreed, mismatch = _compare(network, ours, pairing.places, ports, x)
        # A layer that is left unpaired takes the dropout after it along.
        if pairing.mismatch and (
            not mismatch
            or (mismatch.check == "dropout_rates" and agreed + 1 == len(pairing.places))
        ):
            mismatch = pairing.mismatch
        if not mismatch:
            last = [ports[api].found for api in ("torch", "keras")]
            mismatch = diagnosis.compare_ends(*last)
        if not mismatch:
            theirs = tuple((ours[place], other) for place, other in pairing.places.items())
            return [(layer, place) for place, layer in ours.items()], theirs, None
        if best is None or agreed > best[0]:
            best = agreed, mismatch
    assert best is not None
    return bindings, (), best[1]


def _compare(
    network: Network,
    ours: dict[int, Layer],
    places: dict[int, int],
    ports: dict[str, Port],
    x: np.ndarray,
) -> tuple[int, Mismatch | None]:
    """How many paired layers agree, and the next one's mismatch. Notes flatten orders in `ours`."""
    weights = initial_weights(network, 0, distinct=True)
    ports["keras"].set_weights([(ours[place], other) for place, other in places.items()], weights)
    theirs = ports["keras"].trace(x)

    def retrace() -> Trace:
        ports["torch"].set_weights([(layer, place) for place, layer in ours.items()], weights)
        trace = ports["torch"].trace(x)
        for node in trace.nodes:
            node.layer = ours[node.place]
        return trace

    trace = retrace()
    if mismatch := diagnosis.compare_dropout(trace, theirs, places, None):
        return 0, mismatch
    for agreed, (place, other) in enumerate(places.items()):
        image = diagnosis.flattened_from(trace.node(place), theirs.node(other), trace, x.shape[1:])
        if image:
            ours[place] = replace(ours[place], flattened_from=image)
            trace = retrace()
        mismatch = diagnosis.compare_layer(trace.node(place), theirs.node(other), image)
        if mismatch := mismatch or diagnosis.compare_dropout(trace, theirs, places, place):
            return agreed, mismatch
    return len(places), None
