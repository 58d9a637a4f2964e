"""The record of one traced training step: its operations, weights and random draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from suite.contract.code_model import WeightPiece
from suite.contract.layers import Shape
from suite.frameworks.torch.op_counter import RandomNumbers

#: The key that stands for the batch among the keys of weight groups.
INPUT = "input"
#: A kind of layer is the words that messages use for it. These are the kinds with special rules.
DENSE, CONV, TRANSPOSED = "a dense layer", "a convolution", "a transposed convolution"
EMBEDDING, ATTENTION = "an embedding", "multi-head attention"
RECURRENT = LSTM, GRU, SIMPLE_RNN = "an LSTM", "a GRU", "a simple RNN"
#: torch functions that change only the order of values, and those that change only their type.
REARRANGING = frozenset(
    {"T", "cat", "chunk", "concat", "flatten", "flip", "getitem", "movedim", "permute", "reshape"}
    | {"pixel_shuffle", "pixel_unshuffle", "split", "squeeze", "stack", "swapaxes", "transpose"}
    | {"unbind", "unflatten", "unsqueeze", "view"}
)
CASTS = frozenset(("as_tensor", "clone", "contiguous", "double", "float", "half", "to", "type_as"))


@dataclass(frozen=True)
class Label:
    """Identifies a layer in the words that its author knows."""

    #: The layer's index among all layers of the model.
    place: int
    name: str
    type: str
    #: Whether it has no layers inside it, so that it can be blamed for whatever it calls.
    leaf: bool = True
    #: Its settings as its framework prints them, and the type that it claims to compute in.
    settings: str = ""
    dtype: str = ""

    def __str__(self) -> str:
        name = f"layer {self.name}" if self.name[:1].isdigit() else self.name or "the model"
        return f"{name} ({self.type})"


WHOLE_MODEL = Label(0, "", "model", leaf=False)


@dataclass(frozen=True)
class Checksum:
    """Sums over a tensor, which neither its layout nor a border of zeros changes."""

    total: float = 0
    magnitude: float = 0
    squares: float = 0

    @classmethod
    def of(cls, values: np.ndarray) -> Checksum:
        flat = values.ravel("K").astype(np.float64, copy=False)
        if not math.isfinite(total := flat.sum()):  # Attention masks hold infinities.
            flat = np.nan_to_num(flat, posinf=0, neginf=0)
            total = flat.sum()
        return cls(float(total), float(np.abs(flat).sum()), float(np.einsum("i,i", flat, flat)))

    def distance(self, other: Checksum) -> float:
        sums = max(abs(self.total - other.total), abs(self.magnitude - other.magnitude))
        squares = abs(self.squares - other.squares) / (max(self.squares, other.squares) or 1)
        return max(sums / (max(self.magnitude, other.magnitude) or 1), squares)


def distance(a: np.ndarray, b: np.ndarray) -> float:
    """The norm of the difference relative to the larger norm, or 1 if the shapes differ."""
    if a.shape != b.shape:
        return 1.0
    size = max(np.linalg.norm(a.ravel()), np.linalg.norm(b.ravel()))
    return float(np.linalg.norm((a - b).ravel()) / (size or 1))


@dataclass(frozen=True)
class Weight:
    """A kernel, a bias or the like, as pieces of the model's tensors put in Keras' order."""

    shape: Shape
    pieces: tuple[WeightPiece, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def first_result(result: Any) -> Any:
    return result[0] if isinstance(result, tuple | list) else result


@dataclass
class WeightGroup:
    """What gets paired between ports: the weights of a known layer (one in the layer tables), of
    one stage and direction of a recurrent layer, or else a single bare parameter."""

    #: Such as "a BatchNorm". It is empty for a bare parameter.
    kind: str
    #: By role, such as "kernel". The shape of the first decides what the group can be paired with.
    weights: dict[str, Weight]
    #: Settings must be equal in two ports. Geometry is compared only to explain different outputs.
    settings: dict[str, object] = field(default_factory=dict)
    geometry: dict[str, object] = field(default_factory=dict)
    #: In a layer with several groups, those of each stage feed those of the next.
    stage: int = 0
    feature_axis: int = -1
    #: Picks the group's output from what its layer returns. None if it is not in there.
    pick_output: Callable[[Any], Any] | None = first_result
    trainable: bool = True
    #: Whether the two frameworks may order the axes of its weights in any way.
    any_layout: bool = False
    #: torch's tensors that start at zero, since Keras has nothing in their place.
    extra_biases: tuple[str, ...] = ()
    #: For messages: how its update differs from Keras' by design.
    caveat: str = ""

    # The tracer fills in the rest.
    label: Label = WHOLE_MODEL
    key: str = ""
    #: The nearest groups that feed it, and all that it depends on. Bare ones are never parents.
    parents: frozenset[str] = frozenset()
    upstream: frozenset[str] = frozenset()
    #: The number of its step, and of the steps whose results it is given.
    step: int = 0
    inputs: tuple[int, ...] = ()
    output: Checksum | None = None
    #: A sum for each feature of its input, which shows the features' order.
    features: np.ndarray | None = None

    def __str__(self) -> str:
        return f"the parameter {self.key} of {self.label}" if self.bare else str(self.label)

    @property
    def bare(self) -> bool:
        return not self.kind

    @property
    def main(self) -> Weight:
        return next(iter(self.weights.values()))

    @property
    def tensor_names(self) -> list[str]:
        return [piece.origin for weight in self.weights.values() for piece in weight.pieces]

    @property
    def signature(self) -> tuple[str, Shape]:
        """What partners share. A 1x1 convolution is a dense layer, and a 1x3 window is one of 3."""
        shape = self.main.shape
        if self.kind in (CONV, DENSE, TRANSPOSED):
            kind = DENSE if self.kind == CONV else self.kind
            return kind, (*(n for n in shape[:-2] if n > 1), *shape[-2:])
        return self.kind, shape if self.kind == EMBEDDING else (self.main.size,)


@dataclass(frozen=True)
class Step:
    """A call on values from the batch: of a known layer, or outside those of a torch function."""

    #: The innermost layer that was running, and a number for that call of it.
    label: Label
    call: int
    #: The function, and its arguments other than tensors. Both are empty for a known layer.
    op: str
    arguments: str
    inputs: tuple[int, ...]
    #: The nearest weight groups that its result comes from, and all that it depends on.
    nearest: frozenset[str]
    upstream: frozenset[str]
    #: These describe its result, for the whole batch.
    size: int
    dtype: str
    checksum: Checksum

    def __str__(self) -> str:
        op = "indexing" if self.op == "getitem" else self.op
        return f"{op} in {self.label}" if self.op and not self.label.leaf else str(self.label)


@dataclass(frozen=True)
class RandomDraw:
    """The random numbers of one operation, and the layer that drew them."""

    label: Label
    numbers: RandomNumbers

    def __str__(self) -> str:
        kind = " normal ones" if self.numbers.normal else ""
        rate = f" for a rate of {self.numbers.rate:.4g}" if self.numbers.rate else ""
        return f"{self.numbers.count:,}{kind}{rate} in {self.label}"


@dataclass
class Trace:
    #: "torch" or "Keras", for messages.
    framework: str
    #: Steps are known by their index here. Step 0 is the batch.
    steps: list[Step] = field(default_factory=list)
    #: By key, in the order of execution.
    groups: dict[str, WeightGroup] = field(default_factory=dict)
    draws: list[RandomDraw] = field(default_factory=list)
    #: Each call of a known layer, with its first weight group and the arithmetic of that call.
    calls: list[tuple[Label, WeightGroup, int]] = field(default_factory=list)
    #: The names of known layers' weights that are used elsewhere too.
    tied: set[str] = field(default_factory=set)
    #: The model's output, the same without what the loss ignores, and the step that gave it.
    output: np.ndarray = field(default_factory=lambda: np.empty(0))
    centred_output: np.ndarray = field(default_factory=lambda: np.empty(0))
    output_step: int = 0
    forward_flops: int = 0
    #: These two counts include the backward pass, if there was one.
    flops: int = 0
    random_numbers: int = 0
    gradients: dict[str, np.ndarray] = field(default_factory=dict)
    #: The layers that the backward pass ran again.
    recomputed: list[Label] = field(default_factory=list)
    #: Whether Python may have chosen what to run by a random number.
    may_branch: bool = False

    def walk_back(self, ends: Iterable[int], stop_before: Collection[int] = ()) -> list[int]:
        """The steps that lead to `ends`, back to the nearest known layers and including those."""
        reached, waiting = set(), list(ends)
        while waiting:
            if (number := waiting.pop()) not in reached and number not in stop_before:
                reached.add(number)
                if self.steps[number].op:
                    waiting += self.steps[number].inputs
        return sorted(reached)

    def input_embeddings(self) -> list[WeightGroup]:
        """The embeddings that look up the batch's own values."""
        plain = {*CASTS, *REARRANGING, "int", "long", "type"}
        return [
            group
            for group in self.groups.values()
            if group.kind == EMBEDDING
            and all(n == 0 or self.steps[n].op in plain for n in self.walk_back(group.inputs))
        ]

    def name_last(self, keys: Collection[str]) -> str:
        """Names the one of these weight groups that ran last."""
        groups = [group for key, group in self.groups.items() if key in keys]
        return str(groups[-1]) if groups else "the input"
