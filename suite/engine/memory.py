"""Tries whether a contender's batch fits in memory, without letting the machine run out of it."""

import contextlib
from dataclasses import replace

from suite.contract.registry import implementation
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.results.study import BatchTry
from suite.text import format_bytes
from suite.workers import limits
from suite.workers.events import Finished
from suite.workers.handle import WorkerFailed
from suite.workers.jobs import Measurement, TimeEpochs
from suite.workers.process import Worker

#: A batch fits if its peak stays below this share of the limit, since peaks vary between runs.
SAFE_SHARE = 0.95
#: The shares of the host's free memory at which a worker is ended, and at which its allocations
#: fail. The second holds even if this process is too late for the first.
HOST_SHARE, _HARD_SHARE = 0.8, 0.9
_POLL_S = 0.01


def try_batch(plan: Plan, contender: Contender, size: int, limit_bytes: int | None) -> BatchTry:
    """Run two epochs of two batches. `limit_bytes` is for the run's device."""
    on_cpu, free_bytes = plan.device.id == "cpu", limits.available_bytes()
    whole = plan.workload.data
    data = replace(whole.subsampled(2 * size), test_samples=0)
    recipe = replace(plan.workload.optimizer, accumulate=min(plan.workload.optimizer.accumulate, 2))
    plan = replace(
        plan, workload=replace(plan.workload, data=data, batch_size=size, optimizer=recipe)
    )
    most_bytes = int(_HARD_SHARE * free_bytes) if on_cpu else None
    job = TimeEpochs(plan.assignment(contender), epochs=1, most_bytes=most_bytes)
    host_bytes = min(HOST_SHARE * free_bytes, limit_bytes if on_cpu and limit_bytes else free_bytes)
    try:
        with contextlib.closing(Worker(job, contender.python, plan.timeout_s)) as worker:
            measured, seen_bytes = _watch(worker, host_bytes)
    except WorkerFailed as failure:
        problem = "ran out of memory" if failure.out_of_memory else failure.reason
        return BatchTry(size=size, problem=problem)
    peak = max(measured.peak_rss_bytes or 0, seen_bytes) if on_cpu else measured.peak_device_bytes
    store = implementation(contender.implementation).store(contender.options)
    if peak and (store == "device" or (store == "host" and on_cpu)):
        peak += max(0, whole.preload_bytes - data.preload_bytes)
    tried = BatchTry(size=size, peak_bytes=peak, step_s=worker.epochs[-1].seconds / 2)
    if limit_bytes and not peak:
        tried.problem = "its peak memory cannot be read"
    elif limit_bytes and peak and peak > SAFE_SHARE * limit_bytes:
        tried.problem = f"needs {peak / limit_bytes:.1%} of the limit"
    return tried


def _watch(worker: Worker, most_bytes: float) -> tuple[Measurement, int]:
    """Let the job run, and return its answer and the most memory that its processes held."""
    peak = 0
    while not isinstance(worker.state, Finished):
        if worker.state:
            worker.go_on()
        worker.wait(_POLL_S)
        peak = max(peak, int(worker.total(lambda process: process.memory_info().rss)))
        if peak > most_bytes:
            raise WorkerFailed("failed", f"was ended at {format_bytes(most_bytes)}")
    return worker.state.answer, peak
