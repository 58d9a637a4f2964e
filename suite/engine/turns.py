"""Runs one trial of each contender, in workers that take turns.

A machine's speed drifts by more than frameworks differ. Turns give all of them the same seconds,
and only one ever runs while a clock does. A single worker simply runs from start to end.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from suite.contract import Device
from suite.engine.disturbance import DisturbanceMonitor
from suite.engine.runner import TURN_S, Runner, TrialOutcome, TrialSpec
from suite.workers import limits

#: The least share of its slices that a worker's CPU time must account for.
_COMPUTING_SHARE = 0.75
_MEMORY_MARGIN = 1.3
#: Frameworks hold about twice their peak on a device, and a context besides.
_DEVICE_MARGIN, _CONTEXT_BYTES = 2, 10**9


class NotEnoughMemory(Exception):
    """The workers do not fit in memory together."""


class MostlyWaiting(Exception):
    """A worker spent much of its slices waiting, so its suspensions may have helped it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


def take_turns(
    specs: Sequence[TrialSpec],
    device: Device,
    monitor: DisturbanceMonitor,
    *,
    slices: bool,
    start_alone: bool,
    on_first_epoch: Callable[[float], None] = lambda seconds: None,
) -> list[TrialOutcome]:
    """`start_alone` starts one worker at a time, to measure start-up and see whether all fit."""
    runners: list[Runner] = []
    workers = []
    with contextlib.ExitStack() as stack:

        def start(spec: TrialSpec) -> Runner:
            runners.append(Runner(spec, shares_machine=len(specs) > 1))
            workers.append(stack.enter_context(contextlib.closing(runners[-1].worker)))
            return runners[-1]

        if start_alone or len(specs) == 1:
            for spec in specs:
                runner = start(spec)
                runner.await_start()
                runner.run_epochs()
                on_first_epoch(runner.worker.epochs[0].seconds)
                if not has_room(runners, len(specs) - len(runners), device):
                    raise NotEnoughMemory
                monitor.check(workers)
        else:
            _await_starts([start(replace(s, job=replace(s.job, hurries=True))) for s in specs])
            monitor.skip(workers)
            for runner in runners:
                runner.run_epochs()
                monitor.check(workers)
        while unfinished := [runner for runner in runners if runner.epochs_left]:
            sliced = slices and all(runner.can_be_sliced for runner in unfinished)
            run_next_epochs(unfinished, sliced, between=lambda: monitor.check(workers))
        measurements = [runner.finish() for runner in runners]
        monitor.check(workers, last=True)
    for runner in runners:
        timed = runner.epochs()[1:]
        waited = sum(e.cpu_s for e in timed) < _COMPUTING_SHARE * sum(e.seconds for e in timed)
        if waited and runner.sliced and not monitor.disturbance:
            raise MostlyWaiting(runner.spec.name)
    return [
        TrialOutcome(measured, each.epochs(), each.startup_s, each.wall_s, each.sliced, each.watts)
        for each, measured in zip(runners, measurements, strict=True)
    ]


def _await_starts(runners: Sequence[Runner]) -> None:
    for runner in runners:
        runner.await_start(beside=len(runners) - 1)
    shared_s = time.perf_counter() - runners[0].worker.started
    for runner in runners:
        runner.wall_s += shared_s / len(runners)


def run_next_epochs(
    runners: Sequence[Runner], slices: bool, between: Callable[[], None] = lambda: None
) -> None:
    """Run each worker's next epoch. All get as many slices, so the epochs cover the same seconds.

    `between` is called between turns, while no clock runs.
    """
    count = round(min(runner.expected_s for runner in runners) / TURN_S)
    if not slices or count < 2 or len(runners) < 2:
        for runner in runners:
            runner.run_epochs()
            between()
        return
    pending = {runner: runner.expected_s / count for runner in runners}
    while pending:
        pending = {runner: s for runner, s in pending.items() if not runner.run_slice(s)}
        between()


def has_room(started: Sequence[Runner], more: int, device: Device) -> bool:
    """Return whether all can peak at once, together with `more` workers like the largest."""
    if len(started) + more < 2:
        return True
    peaks = []
    released = 0.0  # Memory that is given back between epochs, and is needed again in the next.
    for runner in started:
        resident = runner.worker.total(lambda process: process.memory_info().rss)
        peaks.append(max(resident, runner.worker.epochs[-1].peak_rss_bytes or 0))
        released += peaks[-1] - resident
    if released + _MEMORY_MARGIN * max(peaks) * more > limits.available_bytes():
        return False
    on_device = max(runner.worker.epochs[-1].peak_device_bytes or 0 for runner in started)
    needed = (_DEVICE_MARGIN * on_device + _CONTEXT_BYTES) * (len(started) + more)
    return not device.free_bytes or needed <= device.free_bytes
