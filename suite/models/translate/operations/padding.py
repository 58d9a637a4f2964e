"""Padding with a value, or with the tensor's own edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.frameworks.codegen import Code, call
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Node, Operation, Untranslatable
from suite.models.translate.operations.indexing import index, take
from suite.models.translate.operations.shapes import constant
from suite.models.translate.port_files import Step
from suite.models.translate.sizes import has_samples

#: The amounts at the start and at the end of each axis.
Padding = tuple[tuple[int, int], ...]
_NUMPY_MODES: dict[str, Any] = {"replicate": "edge", "circular": "wrap", "reflect": "reflect"}


@dataclass(frozen=True)
class Pad(Operation):
    amounts: Padding
    value: float
    reflect: bool

    def input_order(self, order: tuple[int, ...], channels_last: bool) -> tuple[int, ...]:
        """torch reflects only the last axes."""
        last = self.reflect and not channels_last
        return tuple(sorted(order, key=lambda axis: last and any(self.amounts[axis])))

    def to_keras(self, step: Step) -> str:
        amounts = tuple(self.amounts[axis] for axis in step.order)
        spatial = step.x.batch_first and not any(amounts[-1]) and step.dims <= 3
        if self.value or self.reflect or not spatial:
            mode = "reflect" if self.reflect else None
            return call("ops.pad", step.x, amounts, mode=mode, constant_values=self.value or None)
        return step.apply(f"ZeroPadding{step.dims}D", keras_padding(amounts[1:-1]))

    def to_torch(self, step: Step) -> str:
        amounts = tuple(self.amounts[axis] for axis in step.order)
        return torch_pad(step.x, amounts, self.value, self.reflect)


def keras_padding(amounts: Padding) -> Any:
    """Returns the shortest argument for a Keras layer that pads or crops by these amounts."""
    sides = {amount for pair in amounts for amount in pair}
    return sides.pop() if len(sides) == 1 else amounts[0] if len(amounts) == 1 else amounts


def torch_pad(x: Code, amounts: Padding, value: float, reflect: bool = False) -> str:
    while len(amounts) > 1 and not any(amounts[0]):
        amounts = amounts[1:]
    sides = tuple(amount for pair in reversed(amounts) for amount in pair)
    mode = "reflect" if reflect else None
    return call("nn.functional.pad", x, sides, mode=mode, value=value or None)


@converts("pad")
def _pad(g: Builder, x: Node, pad: Sequence[int], mode: str = "constant", value: Any = 0) -> Node:
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    return padded(g, x, ((0, 0),) * (x.rank - len(pairs)) + (*pairs[::-1],), value or 0, mode)


def padded(g: Builder, x: Node, wanted: Padding, value: float, mode: str = "constant") -> Node:
    """A negative amount cuts."""
    amounts = [*wanted]
    for axis, (before, after) in enumerate(wanted):
        if has_samples(x.shape[axis]) and (before or after):
            raise Untranslatable("padding across the samples of a batch")
        if mode != "constant" and (mode != "reflect" or min(before, after) < 0):
            if mode == "circular":  # It alone cuts before it pads.
                x = index(g, x, axis, slice(max(0, -before), after if after < 0 else None))
                before, after = max(0, before), max(0, after)
            size = x.shape[axis]
            places = np.pad(np.arange(size), (max(0, before), max(0, after)), _NUMPY_MODES[mode])
            places = places[max(0, -before) :][: size + before + after]
            x = take(g, x, axis, constant(g, places, "int32")) if before or after else x
            amounts[axis] = 0, 0
        else:
            x = index(g, x, axis, slice(max(0, -before), after if after < 0 else None))
            amounts[axis] = max(0, before), max(0, after)
    shape = [size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True)]
    op = Pad(tuple(amounts), float(value), mode == "reflect")
    return g.add(op, x, shape=shape) if any(map(any, amounts)) else x


@converts("constant_pad_nd")
def _pad_with_value(g: Builder, x: Node, pad: Sequence[int], value: Any = 0) -> Node:
    return _pad(g, x, pad, value=value)
