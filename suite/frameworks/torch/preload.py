"""The fastest pipeline: every tensor moves to the device once, and batches are gathered there."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from suite.contract import Batch
from suite.contract.sampler import Sampler
from suite.frameworks.torch.augmentation import augmented
from suite.frameworks.torch.tensors import Pair, to_tensors


class Preloaded:
    def __init__(
        self, samples: Batch[np.ndarray], sampler: Sampler, device: str, channels_first: bool
    ) -> None:
        self.sampler, self.device, self.channels_first = sampler, device, channels_first
        self.samples = to_tensors(samples, channels_first, device)

    def batches(self, epoch: int) -> Iterator[Pair]:
        order = torch.from_numpy(self.sampler.order(epoch)).to(self.device)
        # index_select copies whole rows; x[rows] computes an offset for every element.
        batches = (
            self.samples.map(partial(torch.index_select, dim=0, index=rows))
            for rows in order.split(self.sampler.batch_size)
        )
        return augmented(batches, self.sampler, epoch, self.device, self.channels_first)
