"""Describes training that runs in the user's own loop, of which epochbench sees only the steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from suite.contract.code_model import ModelSource


@dataclass(frozen=True)
class Script:
    #: A function that builds a compiled Keras model, whose own `fit` gets the workload's data.
    source: ModelSource
    #: The implementation that it is written for.
    implementation: str = ""
    #: The time of a step, as it was when the script was examined.
    step_s: float = 0.0
