"""What one training step shows of a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from suite.contract.code_model import Piece
from suite.contract.network import Shape
from suite.frameworks.torch.op_counter import Drawn

#: Stands for the batch, among the keys of units.
INPUT = "input"
RECURRENT = ("lstm", "gru", "rnn")
#: Functions that change the order of values, and those that change only their type.
REARRANGING = frozenset(
    {"T", "cat", "chunk", "concat", "flatten", "flip", "getitem", "movedim", "permute", "reshape"}
    | {"pixel_shuffle", "pixel_unshuffle", "split", "squeeze", "stack", "swapaxes", "transpose"}
    | {"unbind", "unflatten", "unsqueeze", "view"}
)
CASTS = frozenset(("as_tensor", "clone", "contiguous", "double", "float", "half", "to", "type_as"))


@dataclass(frozen=True)
class Label:
    """A layer, as its author knows it."""

    place: int
    name: str
    type: str
    #: It has no layers inside it, so that it can be blamed for whatever it calls.
    leaf: bool = True
    #: In its framework's own words.
    settings: str = ""
    #: The type that it says it computes in.
    dtype: str = ""

    def __str__(self) -> str:
        name = f"layer {self.name}" if self.name[:1].isdigit() else self.name or "the model"
        return f"{name} ({self.type})"


@dataclass(frozen=True)
class Sketch:
    """Sums over a tensor, which neither its layout nor a border of zeros changes."""

    total: float
    magnitude: float
    squares: float

    @classmethod
    def of(cls, values: np.ndarray) -> Sketch:
        flat = values.ravel("K").astype(np.float64, copy=False)
        if not math.isfinite(total := flat.sum()):  # Attention masks hold infinities.
            flat = np.nan_to_num(flat, posinf=0, neginf=0)
            total = flat.sum()
        return cls(float(total), float(np.abs(flat).sum()), float(np.einsum("i,i", flat, flat)))

    @property
    def positive(self) -> float:
        """The sum of the positive values, which a ReLU does not change either."""
        return (self.total + self.magnitude) / 2

    def distance(self, other: Sketch) -> float:
        sums = max(abs(self.total - other.total), abs(self.magnitude - other.magnitude))
        squares = abs(self.squares - other.squares) / (max(self.squares, other.squares) or 1)
        return max(sums / (max(self.magnitude, other.magnitude) or 1), squares)


def distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape:
        return 1.0
    size = max(np.linalg.norm(ours.ravel()), np.linalg.norm(theirs.ravel()))
    return float(np.linalg.norm((ours - theirs).ravel()) / (size or 1))


@dataclass(frozen=True)
class Part:
    """The weights that play one role in a unit. Their pieces give them in Keras' order."""

    shape: Shape
    pieces: tuple[Piece, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def first_result(result: Any) -> Any:
    return result[0] if isinstance(result, tuple | list) else result


@dataclass
class Unit:
    """Weights that can be paired: a known layer's, one direction's of a recurrent layer, or a
    bare parameter, which is any other."""

    label: Label
    kind: str
    #: The first is the one whose shape must agree.
    parts: dict[str, Part]
    #: These must be equal in two ports.
    settings: dict[str, object] = field(default_factory=dict)
    #: These are compared only to explain outputs that differ.
    geometry: dict[str, object] = field(default_factory=dict)
    #: Within its layer, it is fed by the units of the stage before.
    stage: int = 0
    #: The axis of its input that holds the features.
    axis: int = -1
    #: Picks its own output from what its layer returns, if that holds it.
    pick: Callable[[Any], Any] | None = first_result
    trainable: bool = True
    #: Tensors that are held at zero, since Keras has nothing in their place.
    extras: tuple[str, ...] = ()
    #: How its update differs from Keras' by design.
    caveat: str = ""

    key: str = ""
    #: The nearest units that feed it, and all that it depends on. Bare ones are never parents.
    parents: frozenset[str] = frozenset()
    upstream: frozenset[str] = frozenset()
    #: Its step, and the steps whose results it is given.
    step: int = 0
    inputs: tuple[int, ...] = ()
    output: Sketch | None = None
    #: A sum for each feature of its input, which shows their order.
    features: np.ndarray | None = None
    flops: int = 0

    def __str__(self) -> str:
        return (
            f"the parameter {self.key} of {self.label}" if self.kind == "bare" else str(self.label)
        )

    @property
    def main(self) -> Part:
        return next(iter(self.parts.values()))

    @property
    def tensors(self) -> list[str]:
        """The names of those that its parts are cut from."""
        return [piece.origin for part in self.parts.values() for piece in part.pieces]

    @property
    def signature(self) -> tuple[str, Shape]:
        """A 1x1 convolution is a dense layer, and a window of 1x3 is one of 3."""
        shape = self.main.shape
        if self.kind in ("conv", "dense", "transposed"):
            kind = "transposed" if self.kind == "transposed" else "linear"
            return kind, (*(n for n in shape[:-2] if n > 1), *shape[-2:])
        return self.kind, shape if self.kind == "embedding" else (self.main.size,)


@dataclass(frozen=True)
class Step:
    """A known layer's call, or outside those one torch function's, on values from the batch."""

    label: Label
    #: Numbers the calls of layers.
    call: int
    #: The function, and its arguments other than tensors. Empty for a known layer.
    op: str
    arguments: str
    inputs: tuple[int, ...]
    #: The nearest units that its result comes from, and all that it depends on.
    units: frozenset[str]
    upstream: frozenset[str]
    #: Of its result, for the whole batch.
    size: int
    dtype: str
    sketch: Sketch

    def __str__(self) -> str:
        op = "indexing" if self.op == "getitem" else self.op
        return f"{op} in {self.label}" if self.op and not self.label.leaf else str(self.label)


@dataclass
class Draw:
    """Random numbers, and where they first meet values from the batch."""

    label: Label
    drawn: Drawn
    after: frozenset[str]
    #: They are drawn inside the unit that `after` names.
    inside: bool = False
    #: The step whose result they are applied to.
    applied_to: int | None = None
    #: How far its layer moved its input, relative to that input's size.
    strength: float | None = None


@dataclass
class Trace:
    steps: list[Step] = field(default_factory=list)
    #: By key, in the order of execution.
    units: dict[str, Unit] = field(default_factory=dict)
    draws: list[Draw] = field(default_factory=list)
    output: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: The same, without what the loss ignores.
    centred: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: The step that gave the output.
    last: int = 0
    forward_flops: int = 0
    #: Left out of the counts: Keras may try a recurrent cell once before it runs the sequence.
    rehearsed_flops: int = 0
    #: These are of the whole step, if it had a backward pass.
    flops: int = 0
    drawn: int = 0
    gradients: dict[str, np.ndarray] = field(default_factory=dict)
    #: The layers that the backward pass ran again.
    repeated: list[Label] = field(default_factory=list)
    #: Python may have chosen what to run by a random number.
    may_branch: bool = False

    def between_units(self, roots: Iterable[int]) -> list[int]:
        """The steps that lead to `roots`, back to the nearest known layers and with those."""
        found, waiting = set(), list(roots)
        while waiting:
            if (number := waiting.pop()) not in found:
                found.add(number)
                waiting += self.steps[number].inputs if self.steps[number].op else ()
        return sorted(found)

    def first_embeddings(self) -> list[Unit]:
        """Those that look up the batch's own values."""
        plain = {*CASTS, *REARRANGING, "int", "long", "type"}
        return [
            unit
            for unit in self.units.values()
            if unit.kind == "embedding"
            and all(not n or self.steps[n].op in plain for n in self.between_units(unit.inputs))
        ]

    def latest(self, keys: Iterable[str]) -> str:
        """The one of these units that ran last, in words."""
        units = [unit for key, unit in self.units.items() if key in set(keys)]
        return str(units[-1]) if units else "the input"


@dataclass(frozen=True)
class Unpaired:
    """Why two ports cannot be compared value by value from some layer on."""

    layer: str
    why: str


def both(ours: object, theirs: object) -> str:
    return f"{ours} in torch and {theirs} in Keras"
