"""Which images make up each split, and what their labels are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

#: A class or a number as text, a row of numbers, or the file of a mask.
Label = str | tuple[float, ...] | Path
Labelled = dict[Path, Label]


@dataclass
class Listing:
    train: Labelled = field(default_factory=dict)
    test: Labelled = field(default_factory=dict)
    task: str | None = None
    #: For labels that are rows of numbers.
    column_names: Sequence[str] = ()
    label_files: list[Path] = field(default_factory=list)
    #: The folders of splits without labels.
    unlabelled: list[Path] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
