"""The DataLoader pipelines, which keep data on the host and copy each batch to the device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data as torchdata

from suite.contract import Dataset, Options, Workload

Batch = tuple[torch.Tensor, torch.Tensor]


def to_tensor(x: np.ndarray, channels_first: bool, device: str = "cpu") -> torch.Tensor:
    """A contiguous copy of samples, on the device."""
    if channels_first and x.ndim == 4:
        x = x.transpose(0, 3, 1, 2)
    return torch.from_numpy(x.copy(order="C")).to(device)


class EpochSampler(torchdata.Sampler[int]):
    """Yields the order that it was last given."""

    def __init__(self) -> None:
        self.order: list[int] = []

    def __iter__(self) -> Iterator[int]:
        return iter(self.order)


class PerSample(torchdata.Dataset[tuple[torch.Tensor, int]]):
    """What torchvision's datasets do: array, PIL image, ToTensor, Normalize, one at a time."""

    def __init__(self, data: Dataset) -> None:
        from PIL import Image
        from torchvision import transforms

        self.labels = data.array("y_train").tolist()
        self.from_array, self.open = Image.fromarray, Image.open
        self.transform = transforms.Compose(
            [transforms.ToTensor(), transforms.Normalize(data.scaling.mean, data.scaling.std)]
        )
        self.samples = self.list_samples(data)

    def list_samples(self, data: Dataset) -> Any:
        images = np.array(data.array("raw_train"))
        return images[..., 0] if data.shape[2] == 1 else images

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(self.from_array(self.samples[index])), self.labels[index]


class Files(PerSample):
    """What ImageFolder does: opens and decodes a file for each sample."""

    def list_samples(self, data: Dataset) -> Any:
        return data.image_files()

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        with self.open(self.samples[index]) as image:
            return self.transform(image), self.labels[index]


class PerRow(torchdata.Dataset[tuple[torch.Tensor, int]]):
    """`per_sample` for what Pillow cannot hold: tables, floats and 16-bit images."""

    def __init__(self, data: Dataset) -> None:
        self.rows, self.labels = np.array(data.array("raw_train")), data.array("y_train").tolist()
        self.scaling = data.scaling

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        sample = torch.from_numpy(self.scaling.apply(self.rows[index]))
        return sample.movedim(-1, 0), self.labels[index]


class Stream(torchdata.Dataset[Batch]):
    """Reads whole batches from the prepared file."""

    def __init__(self, data: Dataset, channels_first: bool) -> None:
        self.data, self.channels_first = data, channels_first

    def __getitem__(self, rows: list[int]) -> Batch:
        x, y = self.data.read_batch(rows)
        return to_tensor(x, self.channels_first), torch.from_numpy(y)


class Loaded:
    """Any pipeline but `preload`."""

    def __init__(
        self, workload: Workload, device: str, options: Options, channels_first: bool
    ) -> None:
        self.workload, self.device = workload, device
        self.sampler = EpochSampler()
        data, kind = workload.data, options["pipeline"]
        per_sample = kind in ("files", "per_sample")
        self.move_channels_last = per_sample and not channels_first
        dataset: torchdata.Dataset[Any]
        if kind == "files":
            dataset = Files(data)
        elif kind == "per_sample":
            dataset = PerSample(data) if data.fits_image_files else PerRow(data)
        elif kind == "stream":
            dataset = Stream(data, channels_first)
        else:
            x = to_tensor(data.array("x_train"), channels_first)
            dataset = torchdata.TensorDataset(x, torch.tensor(data.array("y_train")))
        batching: dict[str, Any] = {"batch_size": workload.batch_size, "sampler": self.sampler}
        if kind in ("batch_sampler", "stream"):
            # The dataset is indexed once, with the whole batch's rows.
            batches = torchdata.BatchSampler(self.sampler, workload.batch_size, drop_last=False)
            batching = {"batch_size": None, "sampler": batches}
        self.loader = torchdata.DataLoader(
            dataset,
            num_workers=options["workers"],
            persistent_workers=options["workers"] > 0,
            pin_memory=options["pin_memory"],
            **batching,
        )

    def batches(self, epoch: int) -> Iterator[Batch]:
        self.sampler.order = self.workload.order(epoch).tolist()
        # Only CUDA orders an asynchronous copy before the host memory is reused.
        overlap = self.device.startswith("cuda")
        for batch in self.loader:
            x, y = (tensor.to(self.device, non_blocking=overlap) for tensor in batch)
            yield x.movedim(1, -1) if self.move_channels_last else x, y
