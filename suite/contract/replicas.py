"""Data-parallel training: which rows each replica gets, and where a process finds the others."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Replicas:
    """The copies of a model that share each batch. It is false if there is only one."""

    per_node: int = 1
    nodes: int = 1
    #: BatchNorm uses the statistics of the whole batch, and not of each replica's rows.
    sync_batch_norm: bool = False

    @property
    def count(self) -> int:
        return self.per_node * self.nodes

    @property
    def batch_norm_groups(self) -> int:
        """Into how many parts a batch falls for BatchNorm, each with its own statistics."""
        return 1 if self.sync_batch_norm else self.count

    def __bool__(self) -> bool:
        return self.count > 1

    def padded_size(self, rows: int) -> int:
        """Rounds a batch's size up, so that it divides among the replicas."""
        return rows + -rows % self.count


@dataclass(frozen=True)
class ProcessRank:
    """Where one process stands among those that train together. All hold equally many replicas."""

    rank: int = 0
    processes: int = 1
    #: The rendezvous file, on a single machine. Several meet at the first node's address.
    file: str = ""
    #: A host and a free port of each node.
    addresses: tuple[tuple[str, int], ...] = ()
    #: The network interface that leads to the others.
    interface: str = ""


def positions(samples: int, batch_size: int, replicas: Replicas, place: ProcessRank) -> np.ndarray:
    """The places in an epoch's order that one process trains on, batch after batch.

    A batch that does not divide is filled up with its own first rows. With equal shares, the mean
    of the replicas' gradients is that of the batch, and every engine accepts it.
    """

    def share(rows: int) -> np.ndarray:
        whole = np.resize(np.arange(rows), replicas.padded_size(rows))
        return np.split(whole, place.processes)[place.rank]

    full, rest = divmod(samples, batch_size)
    starts = batch_size * np.arange(full)[:, None]
    return np.append(starts + share(min(batch_size, samples)), samples - rest + share(rest))


def local_devices(first: str, count: int) -> list[str]:
    """The device of each replica: consecutive GPUs from `first` on, or the CPU for all."""
    kind, _, index = first.partition(":")
    return [f"{kind}:{int(index) + n}" if index else first for n in range(count)]
