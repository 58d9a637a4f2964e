"""Datasets that make one sample at a time, for the `per_sample` and `files` pipelines."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch.utils import data as torchdata

from suite.contract import Workload


class Samples(torchdata.Dataset[tuple[Any, ...]], ABC):
    """A subclass makes each sample's `x`. Its other arrays are looked up as they are stored."""

    def __init__(self, workload: Workload) -> None:
        self.data, self.augmentation = workload.data, workload.augmentation
        self.fills = workload.padding_values if self.augmentation else {}
        # Labels are a list of ints, as in torchvision's datasets.
        self.others = {
            name: array.tolist() if array.ndim == 1 and array.dtype == "int64" else np.array(array)
            for name, array in self.data.split("train").arrays.items()
            if name != "x"
        }

    @abstractmethod
    def x(self, row: int, move: list[int]) -> torch.Tensor: ...

    def __getitem__(self, index: int | list[int]) -> tuple[Any, ...]:
        """With augmentation, the index is the row followed by its move. A DataLoader's processes
        outlive the epoch, so only the sampler can tell them its moves."""
        row, move = (index, []) if isinstance(index, int) else (index[0], index[1:])
        sample: list[Any] = [self.x(row, move)]
        for name, array in self.others.items():
            moves = name in self.fills
            sample.append(self.augmentation.moved(array[row], move) if moves else array[row])
        return tuple(sample)


class ImageSamples(Samples):
    """Does what torchvision's datasets do: array, PIL image, ToTensor, Normalize."""

    def __init__(self, workload: Workload) -> None:
        # The other pipelines do not pay for these imports.
        from PIL import Image
        from torchvision import transforms

        from suite.frameworks.image_files import load_image

        super().__init__(workload)
        self.from_array, self.load_image = Image.fromarray, load_image
        self.pad = transforms.Pad(self.augmentation.padding)
        self.crop, self.flip = transforms.functional.crop, transforms.functional.hflip
        normalize = transforms.Normalize(self.data.scaling.mean, self.data.scaling.std)
        self.transform = transforms.Compose([transforms.ToTensor(), normalize])
        self.samples = self.list_samples()

    def list_samples(self) -> Any:
        images = np.array(self.data.array("raw_train"))
        return images[..., 0] if self.data.shape[2] == 1 else images

    def image(self, row: int) -> Any:
        return self.from_array(self.samples[row])

    def x(self, row: int, move: list[int]) -> torch.Tensor:
        image = self.image(row)
        # These are the calls that RandomCrop and RandomHorizontalFlip make, with our numbers.
        if self.augmentation.crop:
            image = self.crop(self.pad(image), *move[:2], *self.data.shape[:2])
        return self.transform(self.flip(image) if move and move[2] else image)


class ImageFiles(ImageSamples):
    """Does what ImageFolder does: opens, decodes and resizes a file for each sample."""

    def list_samples(self) -> Any:
        return self.data.image_files()

    def image(self, row: int) -> Any:
        path, plain = self.samples[row]
        return self.load_image(path, plain, self.data.shape)


class ArraySamples(Samples):
    """Scales rows in NumPy, for all that Pillow cannot hold: anything but 8-bit grey and RGB."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.rows = np.array(self.data.array("raw_train"))

    def x(self, row: int, move: list[int]) -> torch.Tensor:
        x = self.data.scale(self.rows[row])
        sample = torch.from_numpy(self.augmentation.moved(x, move, self.fills["x"]) if move else x)
        return sample.movedim(-1, 0) if x.ndim == 3 else sample
