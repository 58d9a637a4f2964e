"""Fits a model file's layers to the data: names them and works out every shape."""

from collections import Counter
from collections.abc import Sequence

from suite.contract.layers import (
    FitContext,
    Layer,
    LayerError,
    LayerType,
    Residual,
    Shape,
    describe,
)
from suite.contract.network import walk
from suite.errors import BadInput


def fit_layers(entries: Sequence[LayerType], shape: Shape, classes: int) -> tuple[Layer, ...]:
    layers = _Fitter(classes).fit_all(entries, shape, "layer")
    last = layers[-1]
    binary = classes == 2 and last.output_shape == (1,)
    if last.output_shape != (classes,) and not binary:
        raise BadInput(
            f"the last layer ({last.name}) gives {describe(last.output_shape)} values, not one "
            f'for each of the data\'s {classes} classes or targets. End with type = "dense", '
            'units = "classes".'
        )
    if not any(layer.parameters for layer in walk(layers)):
        raise BadInput('no layer has weights. End with type = "dense", units = "classes".')
    return layers


class _Fitter:
    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.counts: Counter[str] = Counter()

    def fit_all(self, entries: Sequence[LayerType], shape: Shape, label: str) -> tuple[Layer, ...]:
        """Fits layers in sequence. Messages call each by `label` and its number."""
        layers: list[Layer] = []
        flattened: Shape = ()
        for number, entry in enumerate(entries, 1):
            block = entry if isinstance(entry, Residual) else None
            for _ in range(block.repeat if block else 1):
                layer = self.new_layer(entry.type, shape, flattened)
                layers.append(self.fit(entry, layer, f"{label} {number}"))
                if entry.type == "flatten" and _order_matters(shape):
                    flattened = shape
                elif entry.type == "dense":
                    flattened = ()
                shape = layers[-1].output_shape
                if block and block.activation:
                    layers.append(self.new_layer(block.activation, shape))
        if flattened:
            raise BadInput(
                f"{label} {len(entries)}: a flattened image must go on to a dense layer."
            )
        return tuple(layers)

    def new_layer(self, kind: str, shape: Shape, flattened_from: Shape = ()) -> Layer:
        self.counts[kind] += 1
        name = f"{kind}{self.counts[kind]}"
        return Layer(kind, name, shape, shape, flattened_from=flattened_from)

    def fit(self, entry: LayerType, layer: Layer, place: str) -> Layer:
        shape = layer.input_shape
        context = FitContext(
            self.classes, lambda inner, label: self.fit_all(inner, shape, f"{place}, {label}")
        )
        try:
            return entry.fit(layer, context)
        except LayerError as error:
            message = f"{place} ({layer.name}) gets {describe(shape)} values: {error}"
            raise BadInput(message) from None


def _order_matters(shape: Shape) -> bool:
    """Whether this is an image that flattens to different vectors as HWC and as CHW."""
    return len(shape) == 3 and shape[0] * shape[1] > 1 and shape[2] > 1
