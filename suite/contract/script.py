"""Describes training that runs in the user's own loop, of which epochbench sees only the steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from suite.contract.code_model import ModelSource


@dataclass(frozen=True)
class Script:
    #: A file or a function that trains. Without a `folder`, it is a function that builds a
    #: compiled Keras model, whose own `fit` gets the workload's data.
    source: ModelSource
    #: The implementation that it is written for.
    implementation: str = ""
    #: The time of a step, as it was when the script was examined.
    step_s: float = 0.0
    arguments: tuple[str, ...] = ()
    #: The folder in which it is run, and the one that keeps what it has downloaded.
    folder: str = ""
    downloads: str = ""
    #: For torch code, how many calls of an optimizer make a step.
    updates: int = 1
    #: The steps in one of its own epochs, or 0 if that is not known.
    epoch_steps: int = 0
    #: Whether it reads a DataLoader that has no workers, and could have some.
    lacks_workers: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether it is a whole program, which brings its own data."""
        return bool(self.folder)
