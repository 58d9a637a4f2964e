"""Operations that are written here in terms of others, since torch has no such formula for them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

#: By the name of the ATen operation.
FORMULAS: dict[str, Callable[..., Any]] = {}


def _defines(*names: str) -> Callable[[Any], Any]:
    def register(formula: Any) -> Any:
        FORMULAS.update(dict.fromkeys(names, formula))
        return formula

    return register


@_defines("cdist")
def _distances(a: Tensor, b: Tensor, p: float = 2, mode: Any = None) -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], p, -1)
    return distances


@_defines("pdist")
def _distances_within(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    distances: Tensor = torch.linalg.vector_norm(x[first] - x[second], p, -1)
    return distances


@_defines("diagonal")
def _diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = x.movedim((dim1, dim2), (-2, -1))[..., max(0, -offset) :, max(0, offset) :]
    places = torch.arange(min(x.shape[-2:]))
    return x[..., places, places]


@_defines("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, values.flatten()[places].view(x.shape), x)


@_defines("index_fill")
def _index_fill(x: Tensor, dim: int, places: Tensor, value: Any) -> Tensor:
    """A place that is named twice passes its gradient to `value` once."""
    shape = [size if axis == dim % x.ndim else 1 for axis, size in enumerate(x.shape)]
    count = x.shape[dim] if x.ndim else 1
    named = (torch.arange(count)[:, None] == places.flatten() % count).any(1)
    return torch.where(named.view(shape), value, x)


@_defines("native_layer_norm")
def _layer_norm(x: Tensor, shape: list[int], scale: Any, bias: Any, epsilon: float) -> Any:
    variance, mean = torch.var_mean(x.detach(), [*range(-len(shape), 0)], False, True)
    return torch.layer_norm(x, shape, scale, bias, epsilon), mean, (variance + epsilon).rsqrt()


@_defines("native_group_norm")
def _group_norm(x: Tensor, scale: Any, bias: Any, samples: int, *rest: Any) -> Any:
    *_, groups, epsilon = rest
    variance, mean = torch.var_mean(x.reshape(samples, groups, -1), 2, False)
    return torch.group_norm(x, groups, scale, bias, epsilon), mean, (variance + epsilon).rsqrt()


@_defines("embedding_bag")
def _embedding_bag(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    factors: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int | None = None,
) -> Any:
    bags = (torch.arange(len(ids))[:, None] >= offsets).sum(1) - 1
    if padding is not None:  # The padding goes to a bag of its own, which is dropped.
        bags = torch.where(ids == padding % len(table), len(offsets), bags)
    rows = torch.embedding(table, ids, -1, by_frequency)
    rows = rows if factors is None else rows * factors[:, None]
    places, how = bags[:, None].expand(rows.shape), ("sum", "mean", "amax")[mode]
    empty = torch.zeros(len(offsets) + 1, table.shape[1])
    result = empty.scatter_reduce(0, places, rows, how, include_self=False)
    return result[: len(offsets) - has_last_offset], bags, bags, bags
