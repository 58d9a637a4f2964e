"""Ways to run the product from a test."""

import contextlib
import os
import subprocess
import sys
import textwrap
from unittest import mock

from suite.contract import Device
from suite.contract.registry import implementation
from suite.parity import checks as parity
from suite.parity.jobs import TrainBriefly
from suite.parity.reference.training import brief_workload, train_reference
from suite.plan import planner as planning
from suite.plan.duration import Duration
from suite.plan.planner import Planner
from suite.plan.settings import parse_settings
from suite.workers import process
from suite.workers.script_jobs import ExamineFit
from tests import fork_server
from tests.side_by_side import ignoring_other_programs

GPU = Device("cuda:0", "A GPU", 8 * 10**9, (8, 9))
COMMAND = [sys.executable, "-m", "tests"]
QUICK = ["--device", "cpu", "--samples", "80", "--batch-size", "32", "--epochs", "1"]


@contextlib.contextmanager
def as_in_the_running_test():
    """For a process that a test starts: it gets its workers in the same way as that test."""
    forks = fork_server.FOLDER in os.environ
    forking = fork_server.forking() if forks else contextlib.nullcontext()
    with ignoring_other_programs(), short_races(), forking:
        yield


def short_races():
    """A race would go on for as long as it may. This leaves it only its first heat."""
    return mock.patch.object(Duration, "race_s", lambda self: 0.0)


def lean_python(code, needs=""):
    """The command for `code`, without those of Keras' optional imports that `needs` never names."""
    absent = [name for name in ("jax", "tensorflow") if name not in needs]
    start = f"import gc, sys; gc.disable(); sys.modules.update(dict.fromkeys({absent}))"
    return [sys.executable, "-c", f"{start}\n{code}"]


def epochbench(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def plan(*contenders, **flags):
    flags = {"device": "cpu", "samples": 200, "batch_size": 32} | flags
    return Planner().plan(parse_settings({"contenders": contenders, **flags}))


def checks_here(planned, number=0):
    """The parity check, with the contender in this process, where a test can patch it."""
    # It imports torch, which would cost each `python -m tests` more than all else.
    from suite.parity.reference.user_model import train_users_model

    contender, brief = planned.contenders[number], brief_workload(planned.workload)
    evidence = TrainBriefly(planned.assignment(contender), brief).run(lambda event: None)
    api = implementation(contender.implementation).api
    if brief.code(api) or brief.loss or not brief.optimizer.is_usual:
        reference = train_users_model(brief, api, lambda stage: None)
    else:
        reference = train_reference(brief, api)
    return parity.check_all(evidence, reference, planned.workload, api)


def failed(checks):
    return {check.check for check in checks if not check.passed}


def interpreter(path, code):
    """A Python that runs `code` before the worker, for a contender's `python=` option."""
    launch = "sys.argv = sys.argv[1:]\nrunpy.run_path(sys.argv[0], run_name='__main__')\n"
    script = path.with_suffix(".py")
    script.write_text(f"import os, runpy, sys, time\n{textwrap.dedent(code)}\n{launch}")
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n')
    path.chmod(0o755)
    return path


def in_trials(path, statement):
    """A Python whose workers pass parity, then run `statement` in place of a trial."""
    code = f"from suite.workers import jobs\ndef run(self, emit):\n    {statement}\n"
    return interpreter(path, f"{code}jobs.TimeEpochs.run = run")


def examining_here():
    """Makes the planner run its jobs in this process, but for one that hooks into frameworks."""

    def run(job, *others):
        is_lasting = isinstance(job, ExamineFit)
        return process.run_job(job, *others) if is_lasting else job.run(lambda event: None)

    return mock.patch.object(planning, "run_job", run)
