"""Batches as (N, C, H, W) tensors on the device."""

from collections.abc import Iterator

import numpy as np
import torch

from suite.contract import Options, Workload, digest_weights
from suite.frameworks.torch.augmenting import Batch
from suite.frameworks.torch.loaders import Loaded
from suite.frameworks.torch.losses import channels_last
from suite.frameworks.torch.preload import Preloaded


def build_pipeline(workload: Workload, device: str, options: Options) -> Preloaded | Loaded:
    if options["pipeline"] == "preload":
        return Preloaded(workload, device, channels_first=True)
    return Loaded(workload, device, options, channels_first=True)


class Recorded:
    """For parity: a pipeline that notes what it hands to the training loop."""

    def __init__(self, source: Preloaded | Loaded) -> None:
        self.source = source
        self.seen: list[tuple[np.ndarray, np.ndarray]] = []

    def batches(self, epoch: int) -> Iterator[Batch]:
        for x, y in self.source.batches(epoch):
            self.seen.append((_digests(channels_last(x)), _digests(y)))
            yield x, y


def _digests(batch: torch.Tensor) -> np.ndarray:
    weighted = batch.cpu().numpy() * digest_weights(batch.shape[1:])
    return weighted.reshape(len(batch), -1).sum(1)
