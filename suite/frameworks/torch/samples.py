"""Datasets that make one sample at a time, for the `per_sample` and `files` pipelines."""

from typing import Any

import numpy as np
import torch
from torch.utils import data as torchdata

from suite.contract import Workload

Sample = tuple[torch.Tensor, Any]
#: A row. With augmentation, a list of the row and its move: a DataLoader's processes outlive the
#: epoch, so they learn its plan only from the sampler.
Index = int | list[int]


def _targets(workload: Workload) -> Any:
    y = np.array(workload.data.array("y_train"))
    return y.tolist() if y.ndim == 1 else y


class PerSample(torchdata.Dataset[Sample]):
    """What torchvision's datasets do: array, PIL image, ToTensor, Normalize, one at a time."""

    def __init__(self, workload: Workload) -> None:
        from PIL import Image
        from torchvision import transforms

        from suite.frameworks.image_files import load_picture

        self.data, self.augmentation = workload.data, workload.augmentation
        self.targets, scaling = _targets(workload), workload.data.scaling
        self.from_array, self.load = Image.fromarray, load_picture
        self.pad = transforms.Pad(self.augmentation.padding)
        self.crop, self.flip = transforms.functional.crop, transforms.functional.hflip
        self.transform = transforms.Compose(
            [transforms.ToTensor(), transforms.Normalize(scaling.mean, scaling.std)]
        )
        self.samples = self.list_samples()

    def list_samples(self) -> Any:
        images = np.array(self.data.array("raw_train"))
        return images[..., 0] if self.data.shape[2] == 1 else images

    def image(self, row: int) -> Any:
        return self.from_array(self.samples[row])

    def __getitem__(self, index: Index) -> Sample:
        if isinstance(index, int):
            return self.transform(self.image(index)), self.targets[index]
        # The calls that RandomCrop and RandomHorizontalFlip make, with the plan's numbers.
        row, top, left, flip = index
        image, y = self.image(row), self.targets[row]
        if self.augmentation.crop:
            image = self.crop(self.pad(image), top, left, *self.data.shape[:2])
        if self.data.task.places:
            y = self.augmentation.moved(y, np.array(index[1:]))
        return self.transform(self.flip(image) if flip else image), y


class Files(PerSample):
    """What ImageFolder does: opens, decodes and resizes a file for each sample."""

    def list_samples(self) -> Any:
        return self.data.image_files()

    def image(self, row: int) -> Any:
        path, plain = self.samples[row]
        return self.load(path, plain, self.data.shape)


class PerRow(torchdata.Dataset[Sample]):
    """`per_sample` for what Pillow cannot hold: all but 8-bit grey and RGB images."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.targets = workload, _targets(workload)
        self.rows = np.array(workload.data.array("raw_train"))

    def __getitem__(self, index: Index) -> Sample:
        row = index if isinstance(index, int) else index[0]
        x, y = self.workload.data.scale(self.rows[row]), self.targets[row]
        if not isinstance(index, int):
            x, y = self.workload.augmented(x, y, np.array(index[1:]))
        sample = torch.from_numpy(x)
        return sample.movedim(-1, 0) if x.ndim == 3 else sample, y
