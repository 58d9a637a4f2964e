"""What a take-home script is written for, and how it refers to the user's own code."""

import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from suite.contract import Options, Workload
from suite.contract.code_model import ModelSource
from suite.contract.registry import implementation
from suite.frameworks.codegen import call
from suite.frameworks.program import Use
from suite.results.privacy import scrub

HELPERS = "suite.scripts.helpers"


@dataclass(frozen=True)
class Request:
    name: str
    workload: Workload
    device: str
    options: Options
    folder: Path
    #: Takes a file's usual name and its content, and returns the name that it got in the folder.
    save: Callable[[str, bytes], str]
    #: The file in the folder that has the weights which were timed.
    start: str
    speedups: str = "speedups"
    #: The contender's own interpreter.
    python: str | None = None
    #: For the usual name of a generated port's or loss's file, the one that it has in the folder.
    generated: Mapping[str, str] = field(default_factory=dict)
    #: What the user's training has and the contender did not run.
    left_out: tuple[str, ...] = ()

    @property
    def api(self) -> str:
        return implementation(self.name).api

    def reference(self, source: ModelSource, part: str, use: Use) -> str:
        """Return the expression for a function or class of the user's, such as their "loss"."""
        if source.pickled:
            file = self.save(f"{self.api}_{part}.pickle", pickle.loads(source.pickled).content)
            return call(use(f"{HELPERS}:from_pickle"), file, self.path(""))
        if source.module in ("torch.optim", "keras.optimizers"):
            return f"{source.module}.{source.function}"
        if source.module:
            folder = self.path(source.folder)
            return call(use(f"{HELPERS}:from_module"), source.module, source.function, folder)
        usual = f"{self.api}_{part}.py"
        file = self.generated.get(usual, usual) if source.text else self.path(source.path)
        return call(use(f"{HELPERS}:from_file"), file, source.function)

    def path(self, path: str) -> str:
        """Name a file without the user's name: relative to the script, or else to their home."""
        try:
            relative = os.path.relpath(path or ".", self.folder.resolve())
        except ValueError:  # It is on another drive.
            return scrub(path)
        return relative if scrub(f"/{relative}") == f"/{relative}" else scrub(path)
