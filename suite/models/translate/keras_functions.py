"""Stands in, during an export, for those functions of Keras' torch backend that read values."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from suite.frameworks.keras import internals
from suite.frameworks.patching import Patches
from suite.models.translate.builder import Builder
from suite.models.translate.exporting import Exporter
from suite.models.translate.graph import Node, Untranslatable
from suite.models.translate.operations.pooling import GridSample

_PADDING = {"constant": "zeros", "nearest": "border", "reflect": "reflection"}


def replace_functions(exporter: Exporter, patches: Patches) -> None:
    for function in (normal, uniform, randint, dropout):
        patches.set(internals.BACKEND_RANDOM.get(), function.__name__, function)
    patches.set(internals.BACKEND_IMAGE.get(), "affine_transform", partial(_affine, exporter))


def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, **_: Any) -> Any:
    return torch.randn(shape) * stddev + mean


def uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, **_: Any) -> Any:
    return torch.rand(shape) * (maxval - minval) + minval


def randint(shape: Any, minval: int, maxval: int, **_: Any) -> Any:
    return torch.randint(minval, maxval, shape)


def dropout(inputs: Tensor, rate: float, noise_shape: Any = None, **_: Any) -> Any:
    if noise_shape is None:
        return torch.dropout(inputs, rate, True)
    return inputs * torch.dropout(torch.ones(mask_shape(noise_shape, inputs)), rate, True)


def mask_shape(noise_shape: Sequence[int | None], x: Tensor | Node) -> list[int]:
    sizes = zip(noise_shape[::-1], x.shape[::-1], strict=False)
    return [own if size is None else size for size, own in sizes][::-1]


def _affine(
    e: Exporter,
    images: Tensor,
    transform: Tensor,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    """Keras loops over the samples."""
    if fill_mode not in _PADDING or data_format == "channels_first":
        raise Untranslatable(f"a transform of images with {fill_mode=} and {data_format=}")
    height, width = images.shape[1:3]
    rows, columns = torch.arange(height)[:, None].float(), torch.arange(width).float()
    a = transform[:, :6, None, None].unbind(1)
    across, down = a[0] * columns + a[1] * rows + a[2], a[3] * columns + a[4] * rows + a[5]
    grid = torch.stack([(2 * across + 1) / width - 1, (2 * down + 1) / height - 1], -1)
    planes = images.permute(0, 3, 1, 2) - fill_value

    def convert(g: Builder, *nodes: Node) -> Node:
        return g.add(GridSample(interpolation, _PADDING[fill_mode]), *nodes)

    return e.opaque(convert, [planes, grid], planes.shape).permute(0, 2, 3, 1) + fill_value
