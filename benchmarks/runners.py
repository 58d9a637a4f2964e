"""Starts the workers that the benchmarks in this folder let take turns."""

import contextlib
from collections.abc import Iterator, Sequence

from suite.engine.runner import Runner, TrialSpec
from suite.workers.jobs import Assignment, TimeEpochs


@contextlib.contextmanager
def started(assignments: Sequence[Assignment], timed_epochs: int) -> Iterator[list[Runner]]:
    """Yield a fresh worker for each assignment, waiting before its warm-up epoch."""
    with contextlib.ExitStack() as stack:
        runners = []
        for assignment in assignments:
            job = TimeEpochs(assignment, timed_epochs)
            spec = TrialSpec(assignment.implementation, job, None, 600)
            runners.append(Runner(spec, shares_machine=True))
            stack.callback(runners[-1].worker.close)
        for runner in runners:
            runner.await_start(beside=max(1, len(runners) - 1))
        yield runners
