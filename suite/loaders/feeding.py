"""Hands the batches of the user's loader to a trainer."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from suite.contract import Batch, Options, Workload
from suite.contract.loader import Variant
from suite.errors import BadInput
from suite.loaders.conversion import Arrays, Conversion, conversion_for
from suite.loaders.failures import blaming, definition
from suite.loaders.opening import open_loaders, with_settings


@dataclass
class Feed:
    #: An `OpenLoader`.
    opened: Any
    conversion: Conversion
    steps: int
    arrays: Arrays = field(default_factory=Arrays)

    def batches(self, epoch: int) -> Iterator[tuple[Any, Any]]:
        """The epoch's number seeds whatever the loader draws."""
        with contextlib.closing(self.opened.batches(epoch)) as batches:
            for left in reversed(range(self.steps)):
                if (batch := next(batches, None)) is None:
                    raise BadInput("Your loader gave fewer batches than at first. Lower --steps.")
                if not left:  # Keras asks for no more, and workers must end within the epoch.
                    batches.close()
                yield self.conversion.pair(batch, self.arrays)


class TimedFeed(Feed):
    """Gives the same batches in every epoch, and counts them.

    Without a loader in the workload, as in parity, it gives the recorded samples.
    """

    def __init__(self, workload: Workload, options: Options) -> None:
        super().__init__(None, conversion_for(workload.data), workload.steps_per_epoch)
        self.workload, self.described = workload, workload.data.loader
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
        if self.described:
            with blaming(definition(self.opened.loader)):
                yield from super().batches(self.described.source.seed)
            return
        order, size = self.workload.order(epoch), self.workload.step_rows
        for rows in np.split(order, range(size, len(order), size)):
            arrays = self.workload.data.read_batch(rows).arrays
            yield self.conversion.typed(arrays, self.arrays, False)
