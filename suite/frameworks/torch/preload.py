"""The fastest pipeline: every tensor moves to the device once, and batches are gathered there."""

from collections.abc import Iterator
from functools import partial

import torch

from suite.contract import Workload
from suite.frameworks.torch.augmentation import augmented
from suite.frameworks.torch.tensors import Pair, to_tensors


class Preloaded:
    def __init__(self, workload: Workload, device: str, channels_first: bool) -> None:
        self.workload, self.device, self.channels_first = workload, device, channels_first
        self.samples = to_tensors(workload.data.split("train"), channels_first, device)

    def batches(self, epoch: int) -> Iterator[Pair]:
        order = torch.from_numpy(self.workload.order(epoch)).to(self.device)
        # index_select copies whole rows; x[rows] computes an offset for every element.
        batches = (
            self.samples.map(partial(torch.index_select, dim=0, index=rows))
            for rows in order.split(self.workload.step_rows)
        )
        return augmented(batches, self.workload, epoch, self.device, self.channels_first)
