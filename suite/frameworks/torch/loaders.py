"""The DataLoader pipelines, which keep data on the host and copy each batch to the device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data as torchdata

from suite.contract import Batch, Dataset, Options, Workload
from suite.frameworks.torch.augmentation import augmented
from suite.frameworks.torch.preload import Preloaded
from suite.frameworks.torch.samples import ArraySamples, ImageFiles, ImageSamples
from suite.frameworks.torch.tensors import Pair, to_tensors


class EpochSampler(torchdata.Sampler[Any]):
    """Yields the order that it was last given."""

    def __init__(self) -> None:
        self.order: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        return iter(self.order)


class Stream(torchdata.Dataset[list[torch.Tensor]]):
    """Reads whole batches from the prepared files."""

    def __init__(self, data: Dataset, channels_first: bool) -> None:
        self.data, self.channels_first = data, channels_first

    def __getitem__(self, rows: list[int]) -> list[torch.Tensor]:
        return list(to_tensors(self.data.read_batch(rows), self.channels_first).arrays.values())


class Loader:
    """Every pipeline but `preload`: a DataLoader over the dataset that the option names."""

    def __init__(
        self, workload: Workload, device: str, options: Options, channels_first: bool
    ) -> None:
        self.workload, self.device, self.channels_first = workload, device, channels_first
        self.sampler = EpochSampler()
        data, kind = workload.data, options["pipeline"]
        self.per_sample = kind in ("files", "per_sample")
        dataset: torchdata.Dataset[Any]
        if kind == "files":
            dataset = ImageFiles(workload)
        elif kind == "per_sample":
            dataset = ImageSamples(workload) if data.fits_image_files else ArraySamples(workload)
        elif kind == "stream":
            dataset = Stream(data, channels_first)
        else:
            tensors = to_tensors(data.split("train"), channels_first)
            dataset = torchdata.TensorDataset(*tensors.arrays.values())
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

    def batches(self, epoch: int) -> Iterator[Pair]:
        """A per-sample dataset augments each sample. The others leave that to the device."""
        order = self.workload.order(epoch)
        if not self.per_sample:
            loaded = self._load(order)
            return augmented(loaded, self.workload.sampler, epoch, self.device, self.channels_first)
        if self.workload.augmentation:
            order = np.column_stack([order, self.workload.moves(epoch)])
        return (batch.pair for batch in self._load(order))

    def _load(self, order: np.ndarray) -> Iterator[Batch[torch.Tensor]]:
        self.sampler.order = order.tolist()
        data = self.workload.data
        # Only CUDA orders an asynchronous copy before the host memory is reused.
        overlap = self.device.startswith("cuda")
        # Per-sample datasets give images with their channels first, as ToTensor does.
        move_channels = self.per_sample and not self.channels_first and len(data.shape) == 3
        for tensors in self.loader:
            x, *others = (tensor.to(self.device, non_blocking=overlap) for tensor in tensors)
            yield data.batch_of([x.movedim(1, -1) if move_channels else x, *others])


def batch_source(
    workload: Workload, device: str, options: Options, channels_first: bool
) -> Preloaded | Loader:
    """The source of batches that the option `pipeline` names."""
    if options["pipeline"] == "preload":
        return Preloaded(workload.data.split("train"), workload.sampler, device, channels_first)
    return Loader(workload, device, options, channels_first)
