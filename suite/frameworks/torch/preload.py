"""The fastest pipeline: every tensor moves to the device once, and batches are gathered there."""

from collections.abc import Iterator

import torch

from suite.contract import Workload
from suite.frameworks.torch.augmenting import Batch, augmented
from suite.frameworks.torch.loaders import to_tensor


class Preloaded:
    def __init__(self, workload: Workload, device: str, channels_first: bool) -> None:
        self.workload, self.device, self.channels_first = workload, device, channels_first
        self.x = to_tensor(workload.data.array("x_train"), channels_first, device)
        self.y = torch.tensor(workload.data.array("y_train"), device=device)

    def batches(self, epoch: int) -> Iterator[Batch]:
        plain = self._gathered(epoch)
        return augmented(plain, self.workload, epoch, self.device, self.channels_first)

    def _gathered(self, epoch: int) -> Iterator[Batch]:
        order = torch.from_numpy(self.workload.order(epoch)).to(self.device)
        for rows in order.split(self.workload.step_rows):
            # index_select copies whole rows; x[rows] computes an offset for every element.
            yield self.x.index_select(0, rows), self.y.index_select(0, rows)
