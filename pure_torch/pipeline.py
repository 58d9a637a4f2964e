"""Batches as tensors on the device, with images as (N, C, H, W)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from suite.contract import Batch, Options, Workload, digest_weights
from suite.contract.sampler import Sampler
from suite.frameworks.torch.loaders import batch_source
from suite.frameworks.torch.preload import Preloaded
from suite.frameworks.torch.tensors import Pair, channels_last
from suite.loaders.conversion import torch_arrays
from suite.loaders.feeding import Feed, TimedFeed


def preload(samples: Batch[Any], sampler: Sampler, device: str, options: Options) -> Preloaded:
    return Preloaded(samples, sampler, device, channels_first=True)


def from_loader(feed: Feed, device: str, options: Options) -> Feed:
    feed.arrays = torch_arrays(device, channels_first=True)
    return feed


class Pipeline:
    """With `record`, it keeps the digests of what it hands to the training loop, for parity."""

    def __init__(self, workload: Workload, device: str, options: Options, record: bool) -> None:
        self.source: Any = (
            from_loader(TimedFeed(workload, options), device, options)
            if options["pipeline"] == "loader"
            else batch_source(workload, device, options, channels_first=True)
        )
        self.record = record
        self.seen: list[tuple[np.ndarray, ...]] = []

    def batches(self, epoch: int) -> Iterator[Pair]:
        batches = self.source.batches(epoch)
        return map(self._recorded, batches) if self.record else batches

    def _recorded(self, pair: Pair) -> Pair:
        tensors = Batch.of(*pair).arrays
        tensors["x"] = channels_last(tensors["x"])
        self.seen.append(tuple(map(_digests, tensors.values())))
        return pair


def _digests(tensor: torch.Tensor) -> np.ndarray:
    weighted = tensor.cpu().numpy() * digest_weights(tensor.shape[1:])
    return weighted.reshape(len(tensor), -1).sum(1)
