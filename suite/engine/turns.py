"""One trial of each entrant, in workers that take turns.

A machine's speed drifts by more than frameworks differ. Turns give all of them the same seconds,
and only one ever runs while a clock does. A single entrant simply runs from start to end.
"""

import contextlib
import time
from collections.abc import Callable, Sequence

from suite.contract import Device
from suite.engine.disturbance import Watch
from suite.engine.runner import TURN_S, Entrant, Outcome, Runner
from suite.plan import machine
from suite.workers.peer import Peer

#: The least share of its slices that a worker's CPU time must account for.
_COMPUTING_SHARE = 0.75
_MEMORY_MARGIN = 1.3
#: Frameworks hold about twice their peak on a device, and a context besides.
_DEVICE_MARGIN, _CONTEXT_BYTES = 2, 10**9


class Crowded(Exception):
    """The workers do not fit in memory together."""


class Waited(Exception):
    """A worker spent much of its slices waiting, so its suspensions may have helped it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


def take_turns(
    entrants: Sequence[Entrant],
    device: Device,
    watch: Watch,
    *,
    slices: bool,
    start_alone: bool,
    on_first_epoch: Callable[[float], None] = lambda seconds: None,
) -> list[Outcome]:
    """`start_alone` measures start-up, and finds out whether all fit in memory."""
    runners: list[Runner] = []
    workers: list[Peer] = []

    with contextlib.ExitStack() as stack:

        def start(entrant: Entrant) -> Runner:
            runners.append(Runner(entrant, shares_machine=len(entrants) > 1))
            workers.append(stack.enter_context(contextlib.closing(runners[-1].worker)))
            return runners[-1]

        if start_alone or len(entrants) == 1:
            for entrant in entrants:
                runner = start(entrant)
                runner.await_start()
                runner.run_epochs()
                on_first_epoch(runner.worker.epochs[0].seconds)
                if not _has_room(runners, len(entrants) - len(runners), device):
                    raise Crowded
                watch.check(workers)
        else:
            _start_together([start(entrant) for entrant in entrants])
            watch.skip(workers)
            for runner in runners:
                runner.run_epochs()
                watch.check(workers)
        while unfinished := [runner for runner in runners if runner.epochs_left]:
            sliced = slices and all(runner.can_be_sliced for runner in unfinished)
            lap(unfinished, sliced, between=lambda: watch.check(workers))
        answers = [runner.finish() for runner in runners]
        watch.check(workers, last=True)
    for runner in runners:
        timed = runner.epochs()[1:]
        computing_s, all_s = sum(e.cpu_s for e in timed), sum(e.seconds for e in timed)
        if runner.sliced and not watch.found and computing_s < _COMPUTING_SHARE * all_s:
            raise Waited(runner.entrant.name)
    return [
        Outcome(found, runner.epochs(), runner.startup_s, runner.wall_s, runner.sliced)
        for runner, found in zip(runners, answers, strict=True)
    ]


def _start_together(runners: Sequence[Runner]) -> None:
    for runner in runners:
        runner.await_start(beside=len(runners) - 1)
    shared_s = time.perf_counter() - runners[0].worker.started
    for runner in runners:
        runner.wall_s += shared_s / len(runners)


def lap(
    runners: Sequence[Runner], slices: bool, between: Callable[[], None] = lambda: None
) -> None:
    """The next epoch of each. All get as many slices, so their epochs cover the same seconds.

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


def _has_room(started: Sequence[Runner], more: int, device: Device) -> bool:
    """Whether these can all be at their peak at once, with `more` like the largest so far."""
    if len(started) + more < 2:
        return True
    peaks, regained = [], 0.0
    for runner in started:
        resident = runner.worker.total(lambda process: process.memory_info().rss)
        peaks.append(max(resident, runner.worker.epochs[-1].peak_rss_bytes or 0))
        regained += peaks[-1] - resident  # Given back between epochs, and needed in the next.
    if regained + _MEMORY_MARGIN * max(peaks) * more > machine.available_bytes():
        return False
    on_device = max(runner.worker.epochs[-1].peak_device_bytes or 0 for runner in started)
    needed = (_DEVICE_MARGIN * on_device + _CONTEXT_BYTES) * (len(started) + more)
    return not device.free_bytes or needed <= device.free_bytes
