"""torch.distributed: joining the other processes, and BatchNorm over all their samples."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
from torch import distributed, nn

from suite.contract import Unavailable, Workload
from suite.frameworks.addresses import listen_at


def join(workload: Workload, device: str) -> None:
    """Sets up the process group, unless an earlier job in this process has."""
    place = workload.place
    if not distributed.is_available():
        raise Unavailable("this build of torch has no torch.distributed")
    if distributed.is_initialized():
        return
    store: distributed.Store
    if place.addresses:
        # Left to itself, the store would listen on every interface.
        socket = None if place.rank else listen_at(*place.addresses[0]).detach()
        store = distributed.TCPStore(
            *place.addresses[0],
            is_master=not place.rank,
            timeout=timedelta(minutes=10),
            wait_for_workers=False,
            master_listen_fd=socket,
        )
    else:
        store = distributed.FileStore(place.file, place.processes)
    backend = "gloo" if device == "cpu" else "nccl"
    distributed.init_process_group(
        backend, store=store, rank=place.rank, world_size=place.processes
    )


def replicas_of(model: object) -> int:
    wrapped = isinstance(model, nn.parallel.DistributedDataParallel)
    return distributed.get_world_size() if wrapped else 1


class _AllReduce(torch.autograd.Function):
    """Sums a tensor over all processes, and its gradient too."""

    @staticmethod
    def forward(context: Any, values: torch.Tensor) -> torch.Tensor:
        distributed.all_reduce(total := values.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return _AllReduce.forward(context, gradient)


def moments(x: torch.Tensor, axes: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean and the biased variance over all replicas, which have equally many samples."""
    own = torch.stack(torch.var_mean(x, tuple(axes), correction=0))
    rows = own.new_zeros(distributed.get_world_size(), *own.shape)
    rows[distributed.get_rank()] = own
    variances, means = _AllReduce.apply(rows).unbind(1)
    return means.mean(0), variances.mean(0) + means.var(0, correction=0)


def share_batch_norm(model: nn.Module, device: str) -> nn.Module:
    """Makes BatchNorm use the whole batch: by SyncBatchNorm on a GPU, and by our own on a CPU."""
    if device != "cpu":
        shared: nn.Module = nn.SyncBatchNorm.convert_sync_batchnorm(model)
        return shared
    for layer in model.modules():
        if type(layer).forward is nn.BatchNorm1d.forward:  # BatchNorm2d and 3d inherit it too.
            layer.forward = partial(_batch_norm, layer)
    return model


def _batch_norm(layer: Any, x: torch.Tensor) -> torch.Tensor:
    if not layer.training:
        return nn.BatchNorm1d.forward(layer, x)
    mean, variance = moments(x.float(), (0, *range(2, x.ndim)))
    if layer.track_running_stats:
        count = x.numel() // x.shape[1] * distributed.get_world_size()
        layer.num_batches_tracked += 1
        share = layer.momentum or 1 / int(layer.num_batches_tracked)
        layer.running_mean.lerp_(mean.detach(), share)
        layer.running_var.lerp_(variance.detach() * count / (count - 1), share)
    scale = (variance + layer.eps).rsqrt() * (layer.weight if layer.affine else 1)
    shift = (layer.bias if layer.affine else 0) - mean * scale
    channels = (-1, *[1] * (x.ndim - 2))
    return torch.addcmul(shift.view(channels), x, scale.view(channels)).to(x.dtype)
