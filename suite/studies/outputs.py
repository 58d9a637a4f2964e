"""Keeps the flags that write files from overwriting inputs, results or each other's files."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from suite.data.sources import locate, names_function
from suite.errors import BadInput
from suite.results import store
from suite.storage import user_path


def data_files(source: str | None, encoding: str | None = None) -> list[Path]:
    """Return the files that are read for this `--data`."""
    if source and names_function(source):
        return [user_path(source.rpartition(":")[0])]
    return list(locate(source or "sample", encoding).files)


def refuse_overwriting(targets: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    seen = set()
    for target in filter(None, targets):
        if target.is_dir():
            raise BadInput(f"{target} is a folder. Give the name of a file to write.")
        if target.exists() and not target.is_file():
            continue  # A pipe or a device holds nothing that could be lost.
        if (real_path := os.path.realpath(target)) in seen:
            raise BadInput(f"{target} is given for two outputs. Give each its own name.")
        seen.add(real_path)
        if not target.exists():
            continue
        if any(path.is_file() and path.samefile(target) for path in inputs):
            raise BadInput(f"{target} is a file that is being read. Write to another name.")
        if Path(real_path).name in (store.RUN_FILE, store.STUDY_FILE):
            raise BadInput(f"{target} holds results. Write to another name.")
