"""Checks `--replicas` and `--nodes`, and words the notices that a run with them gives."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from suite.contract import Device, Network, Workload
from suite.contract.network import walk
from suite.contract.registry import implementation
from suite.contract.replicas import Replicas
from suite.errors import BadInput
from suite.plan.contenders import Contender
from suite.plan.settings import Settings
from suite.workers import limits


def rendezvous(settings: Settings) -> tuple[str, int]:
    """Return the host and the port at which node 0 listens."""
    text = (settings.rendezvous or "").strip()
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", text, re.ASCII)
    if not match or not 0 < int(match[2]) < 65536:
        raise BadInput(
            "Several nodes need --rendezvous HOST:PORT, with node 0's name or address and a free "
            "port there, as in --rendezvous gpu01:29500."
        )
    return match[1], int(match[2])


def check_nodes(settings: Settings) -> None:
    if settings.node_rank >= settings.nodes or (settings.rendezvous and settings.nodes == 1):
        raise BadInput(
            "--node-rank counts from 0, and --rendezvous is for two nodes or more. Give --nodes "
            "the number of machines."
        )
    if settings.nodes > 1:
        rendezvous(settings)


def replicated(contenders: Sequence[Contender], settings: Settings) -> list[Contender]:
    """Return each contender once for each count in `--replicas`.

    The counts take turns in one run, so that their ratios are paired like any others.
    """
    copies = []
    for contender, count in product(contenders, settings.replicas):
        replicas = Replicas(count, settings.nodes)
        if replicas and (settings.sync_batch_norm or _always_syncs(contender)):
            replicas = replace(replicas, sync_batch_norm=True)
        copies.append(replace(contender, replicas=replicas, scaled=len(settings.replicas) > 1))
    return copies


def _always_syncs(contender: Contender) -> bool:
    return implementation(contender.implementation).always_syncs_batch_norm


def check_replica_count(settings: Settings, samples: int, device: Device, gpus: int) -> None:
    most, batch = max(settings.replicas), min(settings.batch_size, samples)
    if most > (available := limits.cores() if device.id == "cpu" else gpus):
        what = "cores" if device.id == "cpu" else f"GPUs from {device.id} on"
        raise BadInput(
            f"--replicas {most} needs {most} {what}, and this machine has {available}. Give at "
            f"most --replicas {available}, or add machines with --nodes."
        )
    if (count := most * settings.nodes) > batch:
        remedy = "--batch-size" if settings.batch_size <= samples else "--samples"
        raise BadInput(
            f"{count} replicas cannot share a batch of {batch}. Raise {remedy} to {count} or more, "
            "or give fewer --replicas."
        )


def replica_notices(
    workload: Workload, settings: Settings, device: Device, contenders: Sequence[Contender]
) -> list[str]:
    counts = [each for n in settings.replicas if (each := Replicas(n, settings.nodes))]
    samples, size = workload.data.samples, workload.batch_size
    notices = []
    for replicas in counts:
        if repeats := replace(workload, replicas=replicas).epoch_rows - samples:
            uneven = [n for n in (min(size, samples), samples % size) if n % replicas.count]
            notices.append(
                f"A batch of {uneven[0]} does not divide among {replicas.count} replicas. Every "
                "contender fills such a batch up with its own first rows, which adds "
                f"{repeats:,} to an epoch's {samples:,} samples."
            )
    if device.id == "cpu" and max(settings.replicas) > 1:
        notices.append(
            "Replicas on a CPU share the cores that one replica has to itself, so they add no "
            "arithmetic power."
        )
    if counts and has_batch_norm(workload):
        notices.append(_batch_norm_notice(settings, contenders))
    return notices


def _batch_norm_notice(settings: Settings, contenders: Sequence[Contender]) -> str:
    if settings.sync_batch_norm:
        return "BatchNorm uses the statistics of the whole batch in every contender."
    text = "BatchNorm works as it does by default, with the statistics of each replica's own rows."
    for name in dict.fromkeys(each.implementation for each in contenders if _always_syncs(each)):
        text += f" In {name} that default is the whole batch, which costs an exchange."
    return f"{text} --sync-batch-norm uses the whole batch everywhere."


def has_batch_norm(workload: Workload) -> bool:
    model = workload.model
    if isinstance(model, Network):
        return any(layer.kind == "batch_norm" for layer in walk(model.layers))
    return any(origin.role == "variance" for origin in model.origins.values())
