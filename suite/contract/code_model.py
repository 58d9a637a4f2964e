"""A model that the user's own code builds, as far as workers and the parent need to know it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from suite.contract.network import Footprint, Randomness, Shape

#: "reshape" and "transpose" are NumPy's. "blocks" cuts the first axis into as many blocks as its
#: first number says, and keeps those that the other numbers name.
Move = tuple[Literal["reshape", "transpose", "blocks"], tuple[int, ...]]
#: Before a sigmoid is undone, its outputs are kept this far from 0 and 1. float32 holds it exactly.
NEARLY_CERTAIN = 2.0**-23


@dataclass(frozen=True)
class Source:
    """A function that returns the model. One of the fields after `function` says where it is."""

    function: str
    path: str = ""
    #: It was handed over in Python.
    pickled: bytes = field(default=b"", repr=False)
    #: A module to import, which may be in `folder`.
    module: str = ""
    folder: str = ""
    #: A library in which `function` names a model. For "saved", the model is the file at `path`.
    catalog: str = ""
    #: The code of a generated port.
    text: str = field(default="", repr=False)
    #: For the function's `input_shape` and `num_classes`, if it has those parameters.
    input_shape: Shape = ()
    classes: int = 0

    @property
    def name(self) -> str:
        return self._title(Path(self.path).name)

    def __str__(self) -> str:
        return self._title(self.path)

    def for_samples(self, api: str, shape: Shape) -> Source:
        """With the shape as that API's models take it."""
        channels_first = api == "torch" and len(shape) == 3
        return replace(self, input_shape=(shape[2], *shape[:2]) if channels_first else shape)

    def _title(self, file: str) -> str:
        if self.text or self.catalog == "saved":
            return file or "the generated port"
        place = file or self.module or self.catalog
        return f"{place}:{self.function}" if place else self.function


@dataclass(frozen=True)
class Origin:
    """Where a tensor's first values come from: its role, or else the user's own `values`."""

    role: str
    shape: Shape
    #: For a kernel, its fan-in plus its fan-out.
    fans: int = 0
    values: np.ndarray | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Piece:
    """An origin's values, or some of them, in another framework's order."""

    origin: str
    moves: tuple[Move, ...] = ()

    def then(self, *moves: Move) -> Piece:
        return Piece(self.origin, self.moves + moves)

    def cut(self, values: np.ndarray) -> np.ndarray:
        for move, numbers in self.moves:
            if move == "blocks":
                blocks = np.split(values, numbers[0])
                values = np.concatenate([blocks[number] for number in numbers[1:]])
            else:
                values = values.reshape(numbers) if move == "reshape" else values.transpose(numbers)
        return values


@dataclass(frozen=True)
class Tensor:
    """One of a model's weights, in its own layout."""

    name: str
    shape: Shape
    pieces: tuple[Piece, ...]

    def assemble(self, values_of: Callable[[str], np.ndarray]) -> np.ndarray:
        pieces = [piece.cut(values_of(piece.origin)).ravel() for piece in self.pieces]
        return np.concatenate(pieces).reshape(self.shape)


@dataclass(frozen=True)
class Mismatch:
    """The first place at which a model is not what it should be."""

    check: str
    layer: str
    explanation: str
    error: float = 1.0
    tolerance: float = 0.0


@dataclass(frozen=True)
class Code:
    """The model of one API. Its layers are known by their place in a list of them all."""

    source: Source
    tensors: tuple[Tensor, ...] = field(default=(), repr=False)
    #: The layers that draw random numbers, and those of them that do so in inference mode too.
    drawing: frozenset[int] = frozenset()
    stubborn: frozenset[int] = frozenset()
    randomness: Randomness = field(default_factory=Randomness)
    #: The layer whose softmax or sigmoid ends the model and is left out. Where no layer's can be,
    #: `undone` names the function whose probabilities are turned back into logits.
    left_out: int | None = None
    undone: Literal["softmax", "sigmoid"] | None = None
    mismatch: Mismatch | None = None
    #: Each measure by which it agrees with the other port, with its error and tolerance.
    agreements: tuple[tuple[str, float, float], ...] = ()
    takes_channels_last: bool = True
    #: What it does on the host in every step, as a predicate: "reads a tensor's value in Python".
    host_work: str | None = None
    #: The first layer with a kernel that keeps its own type under mixed precision.
    keeps_its_type: str | None = None


@dataclass(frozen=True)
class CodeModel:
    name: str
    sha256: str
    input_shape: Shape
    sample_type: str
    outputs: int
    parameters: int
    flops_per_sample: int
    footprints: tuple[Footprint, ...] = field(repr=False)
    #: By API. With two, the Keras tensors are pieces of the torch model's origins.
    code: Mapping[str, Code] = field(compare=False)
    origins: Mapping[str, Origin] = field(compare=False, repr=False)
    #: Why two ports are only comparable.
    unpaired: str | None = None
    notices: tuple[str, ...] = ()
    #: The API whose port epochbench wrote, or else why it could not write one.
    generated: str | None = None
    untranslated: str | None = None
    silent: bool = False
    #: Of the user's imported modules, and of the operations that a training step ran.
    fingerprint: str = ""

    def randomness(self, api: str) -> Randomness:
        return Randomness() if self.silent else self.code[api].randomness

    def without_randomness(self) -> CodeModel:
        return replace(self, silent=True)
