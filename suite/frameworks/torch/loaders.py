"""The DataLoader pipelines, which keep data on the host and copy each batch to the device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data as torchdata

from suite.contract import Dataset, Options, Workload
from suite.frameworks.torch.augmenting import Batch, augmented
from suite.frameworks.torch.samples import Files, PerRow, PerSample


def to_tensor(x: np.ndarray, channels_first: bool, device: str = "cpu") -> torch.Tensor:
    """A contiguous copy of samples, on the device."""
    if channels_first and x.ndim == 4:
        x = x.transpose(0, 3, 1, 2)
    return torch.from_numpy(x.copy(order="C")).to(device)


class EpochSampler(torchdata.Sampler[Any]):
    """Yields the order that it was last given."""

    def __init__(self) -> None:
        self.order: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        return iter(self.order)


class Stream(torchdata.Dataset[Batch]):
    """Reads whole batches from the prepared file."""

    def __init__(self, data: Dataset, channels_first: bool) -> None:
        self.data, self.channels_first = data, channels_first

    def __getitem__(self, rows: list[int]) -> Batch:
        x, y = self.data.read_batch(rows).arrays.values()
        return to_tensor(x, self.channels_first), torch.from_numpy(y)


class Loaded:
    """Any pipeline but `preload`."""

    def __init__(
        self, workload: Workload, device: str, options: Options, channels_first: bool
    ) -> None:
        self.workload, self.device, self.channels_first = workload, device, channels_first
        self.sampler = EpochSampler()
        data, kind = workload.data, options["pipeline"]
        self.per_sample = kind in ("files", "per_sample")
        self.move_channels_last = self.per_sample and not channels_first and len(data.shape) == 3
        dataset: torchdata.Dataset[Any]
        if kind == "files":
            dataset = Files(workload)
        elif kind == "per_sample":
            dataset = PerSample(workload) if data.fits_image_files else PerRow(workload)
        elif kind == "stream":
            dataset = Stream(data, channels_first)
        else:
            x = to_tensor(data.array("x_train"), channels_first)
            dataset = torchdata.TensorDataset(x, torch.tensor(data.array("y_train")))
        batching: dict[str, Any] = {"batch_size": workload.step_rows, "sampler": self.sampler}
        if kind in ("batch_sampler", "stream"):
            # The dataset is indexed once, with the whole batch's rows.
            batches = torchdata.BatchSampler(self.sampler, workload.step_rows, drop_last=False)
            batching = {"batch_size": None, "sampler": batches}
        self.loader = torchdata.DataLoader(
            dataset,
            num_workers=options["workers"],
            persistent_workers=options["workers"] > 0,
            pin_memory=options["pin_memory"],
            **batching,
        )

    def batches(self, epoch: int) -> Iterator[Batch]:
        """Datasets that hold tensors leave the augmentation to the device."""
        order = self.workload.order(epoch)
        if not self.per_sample:
            plain = self._loaded(order)
            return augmented(plain, self.workload, epoch, self.device, self.channels_first)
        if self.workload.augmentation:
            order = np.column_stack([order, self.workload.moves(epoch)])
        return self._loaded(order)

    def _loaded(self, order: np.ndarray) -> Iterator[Batch]:
        self.sampler.order = order.tolist()
        # Only CUDA orders an asynchronous copy before the host memory is reused.
        overlap = self.device.startswith("cuda")
        for batch in self.loader:
            x, y = (tensor.to(self.device, non_blocking=overlap) for tensor in batch)
            yield x.movedim(1, -1) if self.move_channels_last else x, y
