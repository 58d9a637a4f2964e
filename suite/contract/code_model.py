"""Describes a model that code builds, so that any worker can build it again with equal weights.

`suite.models.inspect` makes this description. An API is "torch" or "keras".
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from suite.contract.layers import Shape
from suite.contract.network import Footprint, Randomness
from suite.contract.script import Script

#: One step of rearranging an array. "reshape" and "transpose" are NumPy's. "blocks" cuts the
#: first axis into as many blocks as its first number says, and keeps those that the others name.
LayoutStep = tuple[Literal["reshape", "transpose", "blocks"], tuple[int, ...]]
#: Before a sigmoid is inverted, its outputs are kept this far from 0 and 1. It is exact in float32.
SIGMOID_MARGIN = 2.0**-23
#: The check that fails for a gradient that is not what it should be.
GRADIENT = "gradient"


@dataclass(frozen=True)
class ModelSource:
    """A function that returns the model. It is in a file, a pickle, a module, a catalog or text."""

    function: str
    path: str = ""
    #: A function or model that was given to `suite.run`.
    pickled: bytes = field(default=b"", repr=False)
    #: A module to import, which may be in `folder`. A catalog's pretrained model is there too.
    module: str = ""
    folder: str = ""
    #: A library in which `function` names a model. For "saved", the model is the file at `path`.
    catalog: str = ""
    #: The code of a generated port.
    text: str = field(default="", repr=False)
    #: What the function may ask about the data.
    input_shape: Shape = ()
    classes: int = 0
    vocabulary: int = 0
    task: str = ""
    #: The names of the data's inputs, by which they are matched to the model's arguments.
    inputs: tuple[str, ...] = ("x",)
    #: The seed for the model's own initialisers.
    seed: int = 0
    #: The patterns of `--freeze`.
    freeze: str = ""
    #: "model" if the model's own loss is trained, "task" if it must not be, and "" if it may be.
    loss: str = ""
    #: How a batch is put together of its named arrays, as a Python literal, for a model's own step.
    batch: str = ""
    #: The code of the step that was lifted out of it, and how many losses that gives.
    step: str = field(default="", repr=False)
    updates: int = 1
    #: Whether only its predictions are timed.
    inference: bool = False
    #: Turns what the function stands for into the model, for one that is no model's builder.
    wrap: Callable[[Any], Any] | None = field(default=None, compare=False, repr=False)

    @property
    def facts(self) -> dict[str, object]:
        """The values for the function's parameters, by their names."""
        sizes = {"num_classes": self.classes, "input_shape": self.input_shape}
        return sizes | {"vocab_size": self.vocabulary, "task": self.task}

    @property
    def name(self) -> str:
        return self._title(Path(self.path).name)

    def __str__(self) -> str:
        return self._title(self.path)

    def for_samples(self, api: str, shape: Shape) -> ModelSource:
        """Sets `input_shape` from a sample's shape, with the channels where that API has them."""
        channels_first = api == "torch" and len(shape) == 3
        return replace(self, input_shape=(shape[2], *shape[:2]) if channels_first else shape)

    def _title(self, file: str) -> str:
        if self.text or self.catalog == "saved":
            return file or "the generated port"
        if self.catalog == "builtin":
            return self.function
        place = file or self.module or self.catalog
        return f"{place}:{self.function}" if place else self.function


@dataclass(frozen=True)
class Declared:
    """What the user's code says of its optimizers."""

    api: str = "torch"
    #: For each group of weights, a dictionary of `Optimizer`'s fields.
    recipes: tuple[dict[str, Any], ...] = field(default=(), hash=False)
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class WeightOrigin:
    """One of a model's tensors. Parity draws values for it by its role, such as "kernel"."""

    role: str
    shape: Shape
    #: For a kernel, its fan-in plus its fan-out.
    fans: int = 0
    #: The values that the model itself starts with, or the .npy file that holds them.
    values: np.ndarray | Path | None = field(default=None, compare=False, repr=False)

    @property
    def is_matrix(self) -> bool:
        """Whether it is a kernel, an embedding or any other parameter with several axes."""
        return self.role == "kernel" or (self.role == "parameter" and len(self.shape) > 1)

    @property
    def array(self) -> np.ndarray:
        own = self.values
        return np.asarray(np.load(own, mmap_mode="c") if isinstance(own, Path) else own)


@dataclass(frozen=True)
class WeightPiece:
    """All or part of an origin's values, rearranged into another framework's layout."""

    origin: str
    moves: tuple[LayoutStep, ...] = ()

    def then(self, *moves: LayoutStep) -> WeightPiece:
        return WeightPiece(self.origin, self.moves + moves)

    def cut(self, values: np.ndarray) -> np.ndarray:
        for move, numbers in self.moves:
            if move == "blocks":
                blocks = np.split(values, numbers[0])
                values = np.concatenate([blocks[number] for number in numbers[1:]])
            else:
                values = values.reshape(numbers) if move == "reshape" else values.transpose(numbers)
        return values


@dataclass(frozen=True)
class WeightTensor:
    """One of a model's weights, in that model's layout. Its pieces are joined end to end."""

    name: str
    shape: Shape
    pieces: tuple[WeightPiece, ...]
    #: Its name in a weights file, and the one value that a fresh model fills it with, if any.
    path: str = ""
    fill: float | None = None

    def assemble(self, values_of: Callable[[str], np.ndarray]) -> np.ndarray:
        pieces = [piece.cut(values_of(piece.origin)).ravel() for piece in self.pieces]
        return (np.concatenate(pieces) if pieces[1:] else pieces[0]).reshape(self.shape)


@dataclass(frozen=True)
class Mismatch:
    """The first place at which a model is not what it should be."""

    check: str
    layer: str
    explanation: str
    error: float = 1.0
    tolerance: float = 0.0


@dataclass(frozen=True)
class WeightedCall:
    """A call of a known layer that has weights."""

    #: The layer's index, or in a model file its name.
    layer: int | str
    #: Names its weights. Its counterpart in the other port has the same.
    key: str
    #: For one sample: the forward pass, and the whole of a training step.
    forward_flops: int
    flops: int


@dataclass(frozen=True)
class Code:
    """The model in one API. A layer is known by its index in the list of all the model's layers."""

    source: ModelSource
    tensors: tuple[WeightTensor, ...] = field(default=(), repr=False)
    #: The layers that draw random numbers in training.
    random_layers: frozenset[int] = frozenset()
    #: The layers that draw random numbers in inference mode too.
    always_random_layers: frozenset[int] = frozenset()
    randomness: Randomness = field(default_factory=Randomness)
    #: Whether it returns a tuple, a dictionary or an object, in which the logits must be found.
    returns_structure: bool = False
    #: Training needs logits. This layer's softmax or sigmoid ends the model, and is removed.
    removed_activation: int | None = None
    #: If that function cannot be removed, its probabilities are turned back into logits.
    inverted_activation: Literal["softmax", "sigmoid"] | None = None
    mismatch: Mismatch | None = None
    #: Each measure by which it agrees with the other port, with its error and tolerance.
    agreements: tuple[tuple[str, float, float], ...] = ()
    takes_channels_last: bool = True
    #: What keeps it out of a CUDA graph, for a message: "reads a tensor's value in Python".
    host_work: str | None = None
    #: The first layer with a kernel that keeps its own type under mixed precision.
    layer_with_fixed_dtype: str | None = None
    #: JSON with a Keras model's `optimizer` and `loss`, and any model's other `settings`.
    compiled_with: str = ""
    #: Whether the user's Keras model lies inside one whose call gives its own loss.
    wrapped: bool = False
    #: For a generated torch port: whether it has an `added_loss`, and a method `constrain`.
    adds_loss: bool = False
    constrains: bool = False
    #: Whether it is a generated port that follows the samples' length or size.
    any_size: bool = False
    #: The parts of the user's training that no contender runs, such as "its own training_step".
    left_out: tuple[str, ...] = ()
    #: Its outputs equal the other port's only as logits, without a last softmax or the like.
    compared_as_logits: bool = False
    #: If it scales its own input, the `--normalize` that gives what it was written for.
    normalize: str | None = None
    #: In the order of the forward pass.
    weighted_calls: tuple[WeightedCall, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class CodeModel:
    """A model that code builds, in one API or in both. Each API's version is called a port."""

    name: str
    sha256: str
    input_shape: Shape
    outputs: int
    parameters: int
    flops_per_sample: int
    footprints: tuple[Footprint, ...] = field(repr=False)
    #: Each port, by its API. With two, the Keras tensors are cut from the torch model's origins.
    code: Mapping[str, Code] = field(compare=False)
    origins: Mapping[str, WeightOrigin] = field(compare=False, repr=False)
    #: Why the layers of two ports could not be paired, which makes them only "comparable".
    unpaired: str | None = None
    notices: tuple[str, ...] = ()
    #: The API whose port epochbench wrote.
    generated: str | None = None
    #: Why epochbench could not write the missing port.
    untranslated: str | None = None
    #: Dropout and all other randomness are switched off, as parity needs.
    deterministic: bool = False
    #: A hash of the user's imported modules, and of the operations that a training step ran.
    fingerprint: str = ""
    #: A hash of those modules alone, which no upgrade of a framework changes.
    imports: str = ""
    #: The part of `flops_per_sample` that is the forward pass.
    forward_flops: int = 0
    #: The optimizers that its own training step was seen to use.
    declared: Declared | None = field(default=None, compare=False, repr=False)
    #: The user's own loop. If the model has no `code`, every contender runs that.
    script: Script | None = None

    @property
    def differs_only_in_gradient(self) -> bool:
        """Whether two hand-written ports agree in all else."""
        keras = self.code.get("keras")
        if self.generated or not (keras and keras.mismatch and keras.agreements):
            return False
        return keras.mismatch.check == GRADIENT

    def randomness(self, api: str) -> Randomness:
        return Randomness() if self.deterministic else self.code[api].randomness

    def without_randomness(self) -> CodeModel:
        return replace(self, deterministic=True)
