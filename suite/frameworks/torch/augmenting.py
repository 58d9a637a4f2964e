"""Crops and flips a whole batch at once, on the device that holds it."""

from collections.abc import Iterator

import torch

from suite.contract import Augmentation, Workload

Batch = tuple[torch.Tensor, torch.Tensor]


def augmented(
    batches: Iterator[Batch], workload: Workload, epoch: int, device: str, channels_first: bool
) -> Iterator[Batch]:
    """The epoch's batches, with its moves if the workload has any."""
    if not (how := workload.augmentation):
        yield from batches
        return
    black = torch.tensor(workload.data.black, device=device)
    axis, black = (2, black[:, None, None]) if channels_first else (1, black)
    planned = torch.from_numpy(workload.moves(epoch)).to(device)
    for (x, y), moves in zip(batches, planned.split(workload.step_rows), strict=True):
        if workload.data.task.places:
            y = _moved(y, how, moves, 1, y.new_zeros(()))
        yield _moved(x, how, moves, axis, black), y


def _moved(
    images: torch.Tensor, how: Augmentation, moves: torch.Tensor, axis: int, fill: torch.Tensor
) -> torch.Tensor:
    """`axis` is that of the height."""
    (top, left, flip), shape = moves.unbind(1), images.shape
    if rim := how.padding:
        height, width = shape[axis : axis + 2]
        larger = (*shape[:axis], height + 2 * rim, width + 2 * rim, *shape[axis + 2 :])
        padded = fill.expand(larger).contiguous()
        padded.narrow(axis, rim, height).narrow(axis + 1, rim, width).copy_(images)
        # A view of every crop that could be taken, from which each sample picks its own.
        strides = (*padded.stride()[axis : axis + 2], *padded.stride())
        crops = padded.as_strided((2 * rim + 1, 2 * rim + 1, *shape), strides)
        images = crops[top, left, torch.arange(len(moves), device=moves.device)]
    if how.flip:
        flipped = flip.bool().view(-1, *[1] * (images.ndim - 1))
        images = torch.where(flipped, images.flip(axis + 1), images)
    # With one channel, other strides would make torch take the batch for channels_last.
    return images.reshape(-1).view(shape)
