"""Parity jobs with a fault planted in each process."""

import contextlib
from dataclasses import dataclass
from unittest import mock

import numpy as np

from suite.contract import workload
from suite.contract.replicas import positions
from suite.parity.jobs import TrainBriefly


def _same_rows(samples, batch_size, replicas, place):
    """Every replica gets the first one's."""
    first = positions(samples, batch_size, replicas, type(place)(0, replicas.count))
    size, own = (
        replicas.padded_size(batch_size) // replicas.count,
        replicas.count // place.processes,
    )
    return np.concatenate([np.tile(first[s : s + size], own) for s in range(0, len(first), size)])


def _no_exchange():
    from torch.nn.parallel import DistributedDataParallel

    forward = DistributedDataParallel.forward

    def alone(self, *inputs, **named):
        with self.no_sync():
            return forward(self, *inputs, **named)

    return mock.patch.object(DistributedDataParallel, "forward", alone)


def _no_exchange_in_tensorflow():
    from keras_tf.optimizers import Adam

    return mock.patch.object(Adam, "_all_reduce_sum_gradients", lambda self, pairs: pairs)


FAULTS = {
    None: contextlib.nullcontext,
    "same rows": lambda: mock.patch.object(workload, "positions", _same_rows),
    "no exchange": _no_exchange,
    "no exchange in TensorFlow": _no_exchange_in_tensorflow,
    "own statistics": lambda: mock.patch("pure_torch.model.share_batch_norm", lambda m, _: m),
}


@dataclass(frozen=True)
class Planted(TrainBriefly):
    fault: str | None = None

    def run(self, emit):
        with FAULTS[self.fault]():
            return super().run(emit)
