"""The flags that a resumed command runs with."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from suite.errors import BadInput, StorageError
from suite.plan.settings import each_text, flag, shareable
from suite.results.privacy import OTHER_HOME, restore
from suite.results.schema import Document
from suite.storage import cache_folder, write_text


def _private_file(folder: Path) -> Path:
    """Not in the results' folder, which gets shared."""
    name = hashlib.sha256(ascii(str(folder.resolve())).encode()).hexdigest()[:32]
    return cache_folder() / "flags" / f"{name}.json"


def remember(given: Mapping[str, Any], folder: Path) -> None:
    """Keep the flags in which results hide another person's home folder."""
    keys = [key for key, value in shareable(given).items() if OTHER_HOME in str(value)]
    if hidden := {key: each_text(given[key], str) for key in keys}:
        with contextlib.suppress(StorageError):  # Resuming will then ask for them.
            write_text(_private_file(folder), json.dumps(hidden))


def resumed(earlier: Document, given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The stored flags, overridden by those that are given now."""
    private = {}
    with contextlib.suppress(OSError, ValueError):
        private = json.loads(_private_file(folder).read_text())
    flags = {key: each_text(value, restore) for key, value in earlier.flags.items()}
    for key, value in earlier.flags.items():
        if OTHER_HOME in str(value) and key not in given:
            if shareable(private).get(key) != value:
                what = "the contenders" if key == "contenders" else flag(key)
                raise BadInput(
                    f"Cannot resume: the results hide a home folder in {value}. Give {what} again."
                )
            flags[key] = private[key]
    for run in earlier.all_runs().values():
        flags.setdefault("epochs", run.epochs)  # The default depends on the schedule.
    return flags | dict(given)
