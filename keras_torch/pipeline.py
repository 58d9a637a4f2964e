"""Batches as (N, H, W, C) tensors on the device, in the DataLoader that `fit` expects."""

from collections.abc import Iterator

from torch.utils.data import DataLoader, IterableDataset

from suite.contract import Options, Workload
from suite.frameworks.torch.loaders import batch_source
from suite.frameworks.torch.tensors import Pair
from suite.loaders.feeding import Feed, torch_arrays


class Pipeline(IterableDataset[Pair]):
    def __init__(self, workload: Workload, device: str, options: Options) -> None:
        self.feed = None
        if options["pipeline"] == "loader":
            self.feed = Feed(workload, options, torch_arrays(device, channels_first=False))
        self.source = self.feed or batch_source(workload, device, options, channels_first=False)
        self.epoch = 0
        self.dataset = DataLoader(self, batch_size=None)

    def begin_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def draw(self) -> int:
        return sum(1 for _ in self.dataset)

    def __len__(self) -> int:
        return self.source.workload.steps_per_epoch

    def __iter__(self) -> Iterator[Pair]:
        # A generator, because Keras makes iterators that it never reads: those cost nothing,
        # start no DataLoader workers, and cannot take the wrong epoch's order.
        yield from self.source.batches(self.epoch)
