"""What watching a script gives: its step as a model with a loss, and the batches that it took."""

from dataclasses import dataclass, field

import numpy as np

from suite.contract.code_model import Declared, ModelSource

#: The steps whose batches are recorded.
RECORDED_STEPS = 8


@dataclass
class Lifted:
    batch_size: int = 1
    parameters: int = 0
    precision: str = "float32"
    #: The model whose call gives the step's loss, or else why there is none.
    source: ModelSource | None = None
    why_not: str = ""
    declared: Declared | None = None
    #: The recorded batches, joined. `x` comes first, and has any channels last.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    #: Their names as a Keras model's batches nest them.
    structure: str = ""
    #: What the script does in a step, and the lifted step does not.
    left_out: list[str] = field(default_factory=list)
