"""Crops and flips a whole batch at once, on the device that holds it."""

from collections.abc import Iterator

import torch

from suite.contract import Augmentation, Batch
from suite.contract.sampler import Sampler
from suite.frameworks.torch.tensors import Pair


def augmented(
    batches: Iterator[Batch[torch.Tensor]],
    sampler: Sampler,
    epoch: int,
    device: str,
    channels_first: bool,
) -> Iterator[Pair]:
    """Yields the epoch's batches, cropped and flipped if the sampler asks for that."""
    if not (augmentation := sampler.augmentation):
        yield from (batch.pair for batch in batches)
        return
    fills = {name: torch.tensor(v, device=device) for name, v in sampler.fills.items()}
    height_axes = dict.fromkeys(fills, 1)
    if channels_first:
        height_axes["x"], fills["x"] = 2, fills["x"][:, None, None]
    all_moves = torch.from_numpy(sampler.moves(epoch)).to(device)
    for batch, moves in zip(batches, all_moves.split(sampler.batch_size), strict=True):
        moved = {
            name: _moved(batch.arrays[name], augmentation, moves, height_axes[name], fill)
            for name, fill in fills.items()
        }
        yield batch.updated(moved).pair


def _moved(
    images: torch.Tensor, how: Augmentation, moves: torch.Tensor, axis: int, fill: torch.Tensor
) -> torch.Tensor:
    """Applies one move to each image. `axis` is the height's, and the width's follows it."""
    (top, left, flip), shape = moves.unbind(1), images.shape
    if pad := how.padding:
        height, width = shape[axis : axis + 2]
        larger = (*shape[:axis], height + 2 * pad, width + 2 * pad, *shape[axis + 2 :])
        padded = fill.expand(larger).contiguous()
        padded.narrow(axis, pad, height).narrow(axis + 1, pad, width).copy_(images)
        # A view of every crop that could be taken, from which each sample picks its own.
        strides = (*padded.stride()[axis : axis + 2], *padded.stride())
        crops = padded.as_strided((2 * pad + 1, 2 * pad + 1, *shape), strides)
        images = crops[top, left, torch.arange(len(moves), device=moves.device)]
    if how.flip:
        flipped = flip.bool().view(-1, *[1] * (images.ndim - 1))
        images = torch.where(flipped, images.flip(axis + 1), images)
    # With one channel, other strides would make torch take the batch for channels_last.
    return images.reshape(-1).view(shape)
