"""Workers' temporary folders. Those of a parent that was killed are removed by the next one."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from suite.cache import is_unlocked
from suite.storage import writing

_PREFIX, _LOCK, _LOCKED = "epochbench-", "epochbench.lock", "epochbench.locked"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    _remove_abandoned()
    with contextlib.ExitStack() as stack:
        with writing_scratch():
            made = tempfile.TemporaryDirectory("", _PREFIX, _root(), ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(made))
            stack.enter_context(FileLock(folder / _LOCK))
            (folder / _LOCKED).touch()  # From now on, a free lock means that its holder is gone.
        yield folder


def writing_scratch() -> contextlib.AbstractContextManager[None]:
    return writing(_root(), "Free some space, or set TMPDIR.")


def _remove_abandoned() -> None:
    for folder in _root().glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # The folder may be another user's.
            if (folder / _LOCKED).exists() and is_unlocked(folder / _LOCK):
                shutil.rmtree(folder)


def _root() -> Path:
    """Return a short path, since a DataLoader hangs if its socket's path exceeds 103 bytes."""
    root = tempfile.gettempdir()
    return Path("/tmp" if len(os.fsencode(root)) > 51 and os.access("/tmp", os.W_OK) else root)
