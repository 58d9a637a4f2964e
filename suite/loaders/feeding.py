"""Hands the batches of the user's loader to a trainer, and counts them."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.contract import Batch, Options, Workload
from suite.contract.loader import Variant
from suite.errors import BadInput
from suite.loaders.batches import as_targets, at, padded, to_numpy
from suite.loaders.failures import blaming, definition
from suite.loaders.opening import open_loaders, with_settings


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


class Feed:
    """Without a loader in the workload, as in parity, it gives the recorded samples."""

    def __init__(self, workload: Workload, options: Options, arrays: Arrays) -> None:
        self.workload, self.arrays, self.described = workload, arrays, workload.data.loader
        self.like = workload.data.read_batch([0]).arrays
        self.samples = self.tokens = 0
        self.preloaded: list[tuple[Any, Any]] = []
        if own := self.described:
            with blaming([]):
                self.opened = open_loaders(own.source, own.asked_batch_size)[0]
            if options.get("workers"):
                self.opened = self.opened.with_workers(options["workers"])
            if options.get("pin_memory"):
                self.opened.loader = with_settings(self.opened.loader, pin_memory=True)

    @property
    def trained_on(self) -> tuple[int, int]:
        return self.samples, self.tokens

    def vary(self, variant: Variant) -> None:
        assert self.described
        self.preloaded = [*self._pairs(0)] if variant == "preloaded" else []
        if variant == "with_workers":
            self.opened = self.opened.with_workers(self.described.spare_workers)

    def batches(self, epoch: int) -> Iterator[tuple[Any, Any]]:
        if not epoch:
            self.samples = self.tokens = 0
        for pair in self.preloaded or self._pairs(epoch):
            shape = Batch.of(*pair).inputs["x"].shape
            self.samples, self.tokens = self.samples + shape[0], self.tokens + math.prod(shape)
            yield pair

    def _pairs(self, epoch: int) -> Iterator[tuple[Any, Any]]:
        workload = self.workload
        if not self.described:
            order = workload.order(epoch)
            for rows in np.split(order, range(workload.step_rows, len(order), workload.step_rows)):
                yield self._typed(workload.data.read_batch(rows).arrays, self.arrays, False)
            return
        batches = self.opened.batches(self.described.source.seed)
        with blaming(definition(self.opened.loader)), contextlib.closing(batches):
            for left in reversed(range(self.described.steps)):
                if (batch := next(batches, None)) is None:
                    raise BadInput("Your loader gave fewer batches than at first. Lower --steps.")
                if not left:  # Keras asks for no more, and workers must end within the epoch.
                    batches.close()
                yield self.converted(batch, self.arrays)

    def converted(self, batch: Any, arrays: Arrays) -> tuple[Any, Any]:
        """Turns a batch as the loader gives it into the `x` and `y` of a step."""
        own = self.described
        assert own
        first = Arrays() if own.pads else arrays
        found = {
            name: first.place(at(batch, own.places[name]))
            for name in self.like
            if name in own.places
        }
        found["y"] = as_targets(first.xp, found["y"], own.label_step)
        found = {name: found[self.workload.data.stored_as(name)] for name in self.like}
        if not own.pads:
            return self._typed(found, arrays, own.channels_first)
        if own.channels_first:
            found["x"] = np.moveaxis(found["x"], 1, -1)
        found = {
            name: padded(found[name], like.shape[1:], self.workload.data.stored_as(name))
            for name, like in self.like.items()
        }
        return self._typed(found, arrays, False)

    def _typed(self, found: dict[str, Any], to: Arrays, channels_first: bool) -> tuple[Any, Any]:
        for name, like in self.like.items():
            found[name] = to.xp.asarray(
                to.place(found[name]), dtype=getattr(to.xp, like.dtype.name)
            )
        if self.like["x"].ndim == 4 and channels_first != to.channels_first:
            x = to.xp.moveaxis(found["x"], *((1, -1) if channels_first else (-1, 1)))
            found["x"] = x.contiguous() if to.channels_first else x
        return self.workload.data.batch_of(found.values()).pair
