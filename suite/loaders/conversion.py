"""Turns a batch as the user's loader gives it into the `x` and `y` of a step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.contract import Batch, Dataset
from suite.contract.loader import LabelStep, Place
from suite.loaders.batches import as_targets, at, padded, to_numpy


@dataclass(frozen=True)
class Arrays:
    """The kind of arrays that a trainer takes."""

    #: NumPy, torch or TensorFlow's NumPy.
    xp: Any = np
    #: Makes one of any array, on the device.
    place: Callable[[Any], Any] = to_numpy
    channels_first: bool = False


def torch_arrays(device: str, channels_first: bool) -> Arrays:
    import torch

    def place(array: Any) -> Any:
        tensor = array if torch.is_tensor(array) else torch.tensor(np.asarray(array))
        if tensor.dtype == torch.float64:  # No step takes that type, and MPS cannot hold it.
            tensor = tensor.float()
        return tensor.to(device, non_blocking=device.startswith("cuda"))

    return Arrays(torch, place, channels_first)


@dataclass(frozen=True)
class Conversion:
    #: For each array of a step: the name that it has in `places`, a sample's shape, and its type.
    inputs: dict[str, tuple[str, tuple[int, ...], str]]
    targets: dict[str, tuple[str, tuple[int, ...], str]]
    places: dict[str, Place]
    label_step: LabelStep = "keep"
    channels_first: bool = False
    #: Whether batches are padded to those shapes, and whether they still differ in length.
    pads: bool = False
    varies: bool = False

    def pair(self, batch: Any, to: Arrays) -> tuple[Any, Any]:
        first, wanted = Arrays() if self.pads else to, self.inputs | self.targets
        stored = {own: first.place(at(batch, self.places[own])) for own, _, _ in wanted.values()}
        if "y" in stored:
            stored["y"] = as_targets(first.xp, stored["y"], self.label_step)
        if self.pads and self.channels_first:
            stored["x"] = np.moveaxis(stored["x"], 1, -1)
        found = {
            name: padded(stored[own], shape, own) if self.pads else stored[own]
            for name, (own, shape, _) in wanted.items()
        }
        return self.typed(found, to, self.channels_first and not self.pads)

    def typed(self, found: dict[str, Any], to: Arrays, channels_first: bool) -> tuple[Any, Any]:
        for name, (_, _, dtype) in (self.inputs | self.targets).items():
            found[name] = to.xp.asarray(to.place(found[name]), dtype=getattr(to.xp, dtype))
        if len(self.inputs["x"][1]) == 3 and channels_first != to.channels_first:
            x = to.xp.moveaxis(found["x"], *((1, -1) if channels_first else (-1, 1)))
            found["x"] = x.contiguous() if to.channels_first else x
        return Batch.named(self.inputs, self.targets, found.values()).pair


def conversion_for(data: Dataset) -> Conversion:
    like, own = data.read_batch([0]), data.loader
    inputs, targets = (
        {name: (data.stored_as(name), a.shape[1:], a.dtype.name) for name, a in arrays.items()}
        for arrays in (like.inputs, like.targets)
    )
    if not own:
        return Conversion(inputs, targets, {})
    facts = own.places, own.label_step, own.channels_first, own.pads, data.varies
    return Conversion(inputs, targets, *facts)
