"""Describes the user's own loader, so that any worker can open it again and read its batches."""

from dataclasses import dataclass, field
from typing import Literal

from suite.contract.code_model import ModelSource

#: The keys and indices that lead to one array of a batch.
Place = tuple[str | int, ...]
#: What turns a loader's labels into the task's targets.
LabelStep = Literal[
    "keep", "argmax", "shift", "drop_second_axis", "drop_last_axis", "add_axis", "move_channels"
]
#: After the epochs of the loader as it is, a trial times these variants of it.
Variant = Literal["preloaded", "with_workers"]


@dataclass(frozen=True)
class Loader:
    #: A function that returns the loader, or a training and a test loader.
    source: ModelSource
    #: Its class, such as "DataLoader", and the library that it needs.
    title: str
    library: str
    #: The batch size that its function and a plain dataset are given, and the largest that came.
    asked_batch_size: int
    batch_size: int
    steps: int
    #: For token ids, how many an epoch has with their padding.
    tokens: int
    places: dict[str, Place] = field(hash=False)
    channels_first: bool
    label_step: LabelStep
    #: Whether its samples differ in shape, and whether they must be padded to the largest.
    varies: bool
    pads: bool = False
    workers: int = 0
    #: Whether tf.data's autotuner is on. It keeps time by the wall, so it must not be suspended.
    autotunes: bool = False
    #: For a DataLoader without workers that can have some: how many the variant gets.
    spare_workers: int = 0
    #: A hash of the user's modules that it runs.
    imports: str = ""

    @property
    def variants(self) -> tuple[Variant, ...]:
        return ("preloaded", "with_workers") if self.spare_workers else ("preloaded",)
