"""Lets pytest-xdist run tests side by side, except those that need the machine to themselves.

A run throws away any round that other programs disturb, so a test with real rounds is `alone`.
"""

import contextlib
import os
from pathlib import Path

from filelock import FileLock

_ALONE_FOLDERS = ("cli", "engine", "studies")


def enter_worker():
    # pytest-benchmark would switch itself off in the pytest that a test starts.
    if os.environ.pop("PYTEST_XDIST_WORKER", None):
        # Beside a busy process, spinning threads make torch several times slower.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def is_alone(item):
    return bool(item.get_closest_marker("alone")) or item.path.parent.name in _ALONE_FOLDERS


def put_alone_last(items):
    """Whole files. Mixed with the others, each such test would wait for one of those to end."""
    mixed = {item.path for item in items if not is_alone(item)}
    items.sort(key=lambda item: item.path not in mixed)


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
