"""The fastest pipeline: every tensor moves to the device once, and batches are gathered there."""

from collections.abc import Iterator

import torch

from suite.backends.torch.loaders import Batch, to_tensor
from suite.contract import Workload


class Preloaded:
    def __init__(self, workload: Workload, device: str, channels_first: bool) -> None:
        self.workload = workload
        self.x = to_tensor(workload.data.array("x_train"), channels_first, device)
        self.y = torch.tensor(workload.data.array("y_train"), device=device)

    def batches(self, epoch: int) -> Iterator[Batch]:
        order = torch.from_numpy(self.workload.order(epoch)).to(self.x.device)
        for rows in order.split(self.workload.batch_size):
            # index_select copies whole rows; x[rows] computes an offset for every element.
            yield self.x.index_select(0, rows), self.y.index_select(0, rows)
