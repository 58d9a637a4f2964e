"""Lets pytest-xdist run tests side by side, except those that are marked `alone`."""

import contextlib
import os
from pathlib import Path
from unittest import mock

from filelock import FileLock

from suite.engine import disturbance


def enter_worker():
    # pytest-benchmark would switch itself off in the pytest that a test starts.
    if os.environ.pop("PYTEST_XDIST_WORKER", None):
        # Beside a busy process, spinning threads make torch several times slower.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def ignoring_other_programs():
    """A run would throw away every round during which another test was at work."""
    return mock.patch.object(disturbance, "busy_cpu_s", lambda: 0.0)


def is_alone(item):
    return bool(item.get_closest_marker("alone"))


def order(items):
    """The quick tests of data come late, to fill the time in which the last slow file ends."""
    items.sort(key=lambda item: (is_alone(item), item.path.parent.name == "data"))


@contextlib.contextmanager
def turn_of(item):
    """Each worker has a lock, and a test that is alone takes them all."""
    with contextlib.ExitStack() as stack:
        if worker := getattr(item.config, "workerinput", None):
            folder, names = Path(item.config.option.basetemp).parent, [worker["workerid"]]
            if is_alone(item):
                names = [f"gw{number}" for number in range(worker["workercount"])]
            # While one waits at the gate, the others cannot take their locks again.
            with FileLock(folder / "gate.lock"):
                for name in names:
                    stack.enter_context(FileLock(folder / f"{name}.lock"))
        yield
