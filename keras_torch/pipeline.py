"""Batches as (N, H, W, C) tensors on the device, in the DataLoader that `fit` expects."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from suite.contract import Batch, Options
from suite.contract.sampler import Sampler
from suite.frameworks.torch.preload import Preloaded
from suite.frameworks.torch.tensors import Pair
from suite.loaders.conversion import torch_arrays
from suite.loaders.feeding import Feed


class Pipeline(IterableDataset[Pair]):
    feed: Any = None

    def __init__(self, source: Any, steps: int) -> None:
        self.source, self.steps, self.epoch = source, steps, 0
        self.dataset = DataLoader(self, batch_size=None)

    def begin_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def draw(self) -> int:
        return sum(1 for _ in self.dataset)

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Pair]:
        # A generator, because Keras makes iterators that it never reads: those cost nothing,
        # start no DataLoader workers, and cannot take the wrong epoch's order.
        yield from self.source.batches(self.epoch)


def preload(samples: Batch[Any], sampler: Sampler, device: str, options: Options) -> Pipeline:
    return Pipeline(Preloaded(samples, sampler, device, channels_first=False), sampler.steps)


def from_loader(feed: Feed, device: str, options: Options) -> Pipeline:
    pipeline = Pipeline(feed, feed.steps)
    pipeline.feed, feed.arrays = feed, torch_arrays(device, channels_first=False)
    return pipeline
