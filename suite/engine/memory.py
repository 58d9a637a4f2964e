"""Tries whether a contender's batch fits in memory, without letting the machine run out of it."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace

from suite.contract.registry import implementation
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.results.study import BatchTry
from suite.text import format_bytes
from suite.workers import limits
from suite.workers.events import Finished
from suite.workers.handle import WorkerFailed
from suite.workers.jobs import TimeEpochs
from suite.workers.process import Worker

#: A batch fits if its peak stays below this share of the limit, since peaks vary between runs.
SAFE_SHARE = 0.95
#: The shares of the host's free memory at which a worker is ended, and at which its allocations
#: fail. The second holds even if this process is too late for the first.
HOST_SHARE, _HARD_SHARE = 0.8, 0.9
_POLL_S = 0.01
#: A heap keeps growing for about ten steps. A try on a CPU that stays below this share of the
#: limit has room for that, so it ends after the fewer of these epochs.
_CLOSE_SHARE, _FEWEST_EPOCHS, _MOST_EPOCHS = 0.8, 2, 6


def try_batch(plan: Plan, contender: Contender, size: int, limit_bytes: int | None) -> BatchTry:
    """Run a few epochs of two batches and the data's short last one, and score a test batch.

    Each shape of batch can get a program or a CUDA graph with memory of its own. `limit_bytes` is
    for the run's device.
    """
    on_cpu, free_bytes = plan.device.id == "cpu", limits.available_bytes()
    whole, recipe = plan.workload.data, plan.workload.optimizer
    last = whole.samples % size
    samples = 2 * size + (last if last > 1 else 0)  # BatchNorm may refuse a single sample.
    data = replace(whole.subsampled(samples), test_samples=min(whole.test_samples, size))
    recipe = replace(recipe, accumulate=min(recipe.accumulate, 2))
    workload = replace(plan.workload, data=data, batch_size=size, optimizer=recipe)
    # The steady allocator's heap can fragment to twice what the framework needs.
    options = {**contender.options, "malloc": contender.given.get("malloc", "system")}
    work = replace(plan, workload=workload).assignment(replace(contender, options=options))
    store = implementation(contender.implementation).store(options)
    is_held = store == "device" or (store == "host" and on_cpu)
    other_data = max(0, whole.preload_bytes - data.preload_bytes) if is_held else 0
    most_bytes = int(_HARD_SHARE * free_bytes) if on_cpu else None
    job = TimeEpochs(work, _MOST_EPOCHS - 1, most_bytes=most_bytes)
    host_bytes = min(HOST_SHARE * free_bytes, limit_bytes if on_cpu and limit_bytes else free_bytes)
    close_bytes = _CLOSE_SHARE * limit_bytes if on_cpu and limit_bytes else 0
    too_much = SAFE_SHARE * limit_bytes if limit_bytes else math.inf

    def epochs(peak: int) -> int:
        in_doubt = close_bytes <= peak + other_data <= too_much
        return _MOST_EPOCHS if in_doubt else _FEWEST_EPOCHS

    try:
        with contextlib.closing(Worker(job, contender.python, plan.timeout_s)) as worker:
            peak = _watch(worker, on_cpu, host_bytes, epochs)
    except WorkerFailed as failure:
        # A study stores this, and an error's own message can quote the data.
        cause = failure.reason if plan.has_public_data else failure.summary
        return BatchTry(size=size, problem="ran out of memory" if failure.out_of_memory else cause)
    tried = BatchTry(size=size, step_s=worker.epochs[-1].seconds * size / samples)
    tried.peak_bytes = peak + other_data if peak else None
    if limit_bytes and not tried.peak_bytes:
        tried.problem = "has a peak that cannot be read"
    elif limit_bytes and tried.peak_bytes and tried.peak_bytes > too_much:
        tried.problem = f"needs {tried.peak_bytes / limit_bytes:.1%} of the limit"
    return tried


def _watch(worker: Worker, on_cpu: bool, host_bytes: float, epochs: Callable[[int], int]) -> int:
    """Let the job run its epochs, and return its peak on the device. End it above `host_bytes`."""
    resident = peak = 0
    while not isinstance(worker.state, Finished):
        # A try that needs all of its epochs goes on to the score.
        if epochs(peak) <= len(worker.epochs) < _MOST_EPOCHS:
            break
        if worker.state:
            worker.go_on()
        worker.wait(_POLL_S)
        resident = max(resident, int(worker.total(lambda process: process.memory_info().rss)))
        if resident > host_bytes:
            raise WorkerFailed("failed", f"was ended at {format_bytes(host_bytes)}")
        for epoch in worker.epochs[-1:]:
            resident = max(resident, epoch.peak_rss_bytes or 0)
            peak = resident if on_cpu else epoch.peak_device_bytes or 0
    return peak
