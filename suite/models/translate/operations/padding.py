"""Padding with a value, or with the tensor's own edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.frameworks.codegen import Code, call
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Node, Operation, Untranslatable, has_samples
from suite.models.translate.operations.indexing import index, take
from suite.models.translate.operations.shapes import constant
from suite.models.translate.port_files import Step

#: The amounts at the start and at the end of each axis.
Padding = tuple[tuple[int, int], ...]
_NUMPY_MODES: dict[str, Any] = {"replicate": "edge", "circular": "wrap"}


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
    amounts = [(0, 0)] * (x.rank - len(pairs)) + pairs[::-1]
    for axis, (before, after) in enumerate(amounts):
        if has_samples(x.shape[axis]) and (before or after):
            raise Untranslatable("padding across the samples of a batch")
        x = index(g, x, axis, slice(max(0, -before), after if after < 0 else None))
        amounts[axis] = max(0, before), max(0, after)
        if mode in _NUMPY_MODES and any(amounts[axis]):
            places = np.pad(np.arange(x.shape[axis]), amounts[axis], _NUMPY_MODES[mode])
            x = take(g, x, axis, constant(g, places, "int32"))
    if x.shape == g.shape:
        return x
    return g.add(Pad(tuple(amounts), float(value or 0), mode == "reflect"), x)


@converts("constant_pad_nd")
def _pad_with_value(g: Builder, x: Node, pad: Sequence[int], value: Any = 0) -> Node:
    return _pad(g, x, pad, value=value)
