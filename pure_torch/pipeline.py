"""Batches as (N, C, H, W) tensors on the device."""

from collections.abc import Iterator

import numpy as np

from suite.backends.torch.loaders import Batch, Loaded
from suite.backends.torch.preload import Preloaded
from suite.contract import Options, Workload, digest_weights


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
        weights = digest_weights(self.source.workload.data.shape)
        for x, y in self.source.batches(epoch):
            weighted = x.movedim(1, -1).cpu().numpy() * weights
            self.seen.append((weighted.reshape(len(y), -1).sum(1), y.cpu().numpy()))
            yield x, y
