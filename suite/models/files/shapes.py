"""Fits a model file's layers to the data: names them and works out every shape."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from suite.contract.network import Layer, Shape, describe, walk
from suite.errors import BadInput
from suite.models.files import schema


def resolve(entries: Sequence[schema.LayerEntry], shape: Shape, classes: int) -> tuple[Layer, ...]:
    layers = _Resolver(classes).chain(entries, shape, "layer ")
    last = layers[-1]
    if last.output_shape not in [(classes,), *[(1,)] * (classes == 2)]:
        raise BadInput(
            f"the last layer ({last.name}) gives {describe(last.output_shape)} values, not one "
            f'for each of the data\'s {classes} classes or targets. End with type = "dense", '
            'units = "classes".'
        )
    if not any(layer.parameters for layer in walk(layers)):
        raise BadInput('no layer has weights. End with type = "dense", units = "classes".')
    return layers


class _Resolver:
    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.counts: Counter[str] = Counter()

    def chain(
        self, entries: Sequence[schema.LayerEntry], shape: Shape, place: str
    ) -> tuple[Layer, ...]:
        layers: list[Layer] = []
        flattened: Shape = ()
        for number, entry in enumerate(entries, 1):
            block = entry if isinstance(entry, schema.Residual) else None
            for _ in range(block.repeat if block else 1):
                blank = replace(self.named(entry.type, shape), flattened_from=flattened)
                layers.append(self.fill(blank, entry, f"{place}{number}"))
                if entry.type == "flatten" and len(shape) == 3 and _order_matters(shape):
                    flattened = shape
                elif entry.type == "dense":
                    flattened = ()
                shape = layers[-1].output_shape
                if block and block.activation:
                    layers.append(self.named(block.activation, shape))
        if flattened:
            raise BadInput(f"{place}{len(entries)}: a flattened image must go on to a dense layer.")
        return tuple(layers)

    def named(self, kind: str, shape: Shape) -> Layer:
        self.counts[kind] += 1
        return Layer(kind, f"{kind}{self.counts[kind]}", shape, shape)

    def fill(self, layer: Layer, entry: schema.LayerEntry, place: str) -> Layer:
        shape = layer.input_shape

        def refuse(problem: str) -> NoReturn:
            raise BadInput(f"{place} ({layer.name}) gets {describe(shape)} values: {problem}")

        def slide(size: int, stride: int, padding: int, width: int) -> Layer:
            if min(shape[:2]) + 2 * padding < size:
                refuse(
                    f"its {size}x{size} window does not fit. Use a smaller window, padding, "
                    "less pooling before it or a larger --image-size."
                )
            sides = [(side + 2 * padding - size) // stride + 1 for side in shape[:2]]
            return replace(
                layer, output_shape=(*sides, width), size=size, stride=stride, padding=padding
            )

        if (entry.type == "conv" or entry.type.endswith("pool")) and len(shape) != 3:
            refuse(
                "it needs an image. Put it before any flatten; for other inputs use --model mlp."
            )
        match entry:
            case schema.Conv():
                if shape[-1] % entry.groups or entry.filters % entry.groups:
                    refuse(
                        f"groups = {entry.groups} must divide both its {shape[-1]} input "
                        f"channels and its {entry.filters} filters."
                    )
                if entry.padding == "same" and entry.kernel % 2 == 0:
                    refuse('padding = "same" needs an odd kernel. Give the padding as a number.')
                padding = entry.padding
                if isinstance(padding, str):
                    padding = entry.kernel // 2 if padding == "same" else 0
                slid = slide(entry.kernel, entry.stride, padding, entry.filters)
                return replace(slid, groups=entry.groups, bias=entry.bias)
            case schema.Pool():
                return slide(entry.size, entry.stride or entry.size, 0, shape[-1])
            case schema.BatchNorm():
                if len(shape) == 2:
                    refuse("it needs an image or a vector. Put a flatten before it.")
                return replace(layer, momentum=entry.momentum, epsilon=entry.epsilon)
            case schema.Dropout():
                return replace(layer, rate=entry.rate)
            case schema.Dense():
                if len(shape) != 1:
                    refuse("it needs a vector. Put a flatten or a global pooling before it.")
                units = self.classes if entry.units == "classes" else entry.units
                return replace(layer, output_shape=(units,), bias=entry.bias)
            case schema.Residual():
                if layer.flattened_from:
                    refuse("put a dense layer between the flatten and this block.")
                body = self.chain(entry.layers, shape, f"{place}, layer ")
                shortcut = self.chain(entry.shortcut, shape, f"{place}, shortcut ")
                ours = body[-1].output_shape
                theirs = shortcut[-1].output_shape if shortcut else shape
                if ours != theirs:
                    refuse(
                        f"its layers give {describe(ours)} and its shortcut {describe(theirs)}. "
                        "Pad the convolutions, or add a shortcut with a 1x1 convolution."
                    )
                return replace(layer, output_shape=ours, body=body, shortcut=shortcut)
        if entry.type == "flatten":
            return replace(layer, output_shape=(math.prod(shape),))
        if entry.type.startswith("global"):
            return replace(layer, output_shape=shape[-1:])
        return layer


def _order_matters(image: Shape) -> bool:
    """Whether flattening as HWC and as CHW give different vectors."""
    return image[0] * image[1] > 1 and image[2] > 1
