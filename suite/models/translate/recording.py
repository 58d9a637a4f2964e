"""Records a forward pass as nodes, from the torch functions that it calls.

A Keras model runs on the torch backend, so its own layers and `keras.ops` end up here too.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from suite.frameworks.keras.internals import unwrapped
from suite.frameworks.torch.internals import TREE_MAP
from suite.models.inspect.tracing import tensors_in
from suite.models.translate import graph as g
from suite.models.translate.graph import Node, Untranslatable
from suite.models.translate.lines import running_line

#: Not 1, which a reshape could not tell from any other axis of that size.
BATCH = 3
_MAX_CONSTANT = 64
_READING = ("item", "bool", "int", "float", "index", "tolist", "numpy", "array", "setitem")
_DRAWING = ("rand", "normal", "uniform", "bernoulli", "multinomial", "poisson", "exponential")
#: These keep a parameter's values and their order.
_KEEPING = ("view", "reshape", "unsqueeze", "squeeze", "expand", "broadcast_to", "repeat", "tile")
_SAME = ("to", "contiguous", "clone", "float", "type_as", "cpu", "long", "int")
_ALIASES = {"axis": "dim", "keepdims": "keepdim", "axis0": "dim0", "axis1": "dim1"}
Handler = Callable[..., None]


@dataclass(frozen=True)
class Mask:
    """Random zeros and ones, which dropout by hand scales and multiplies with."""

    kept: float
    scaled: bool = False


@dataclass
class Frame:
    """A layer that is running."""

    name: str
    type: str
    #: Whether it has no layers inside, so that its name can go to one node.
    leaf: bool
    #: The line that made it, unless its code is the user's and so has a line of its own.
    line: str


class Recorder(TorchFunctionMode):
    def __init__(
        self, handlers: Mapping[str, Handler], tensors: Mapping[str, torch.Tensor]
    ) -> None:
        super().__init__()
        self.handlers, self.tensors = handlers, tensors
        self.nodes: list[Node] = []
        self.known: Any = WeakIdKeyDictionary()
        #: Each trained tensor, and each view of one, by the tensor's name.
        self.trained: Any = WeakIdKeyDictionary(
            {t: n for n, t in tensors.items() if t.requires_grad}
        )
        self.masks: Any = WeakIdKeyDictionary()
        #: The rows of a recurrent layer's final states, which have no node as a whole.
        self.stacks: Any = WeakIdKeyDictionary()
        self.frames: list[Frame] = []
        self.paused, self.outermost = 0, sys._getframe(1)
        #: Keras rewraps an error that passes through its layers, so the first is kept here.
        self.refusal: Untranslatable | None = None

    @contextlib.contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        self.frames.append(frame)
        try:
            yield
        except Untranslatable as error:
            self.refusal = self.refusal or Untranslatable(error.what, self.where())
            raise
        finally:
            self.frames.pop()

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        self.paused += 1
        try:
            yield
        finally:
            self.paused -= 1

    def where(self) -> str:
        frame = self.frames[-1] if self.frames else Frame("", "", False, "")
        line = frame.line or running_line(self.outermost)
        layer = f"{frame.name} ({frame.type})" if frame.name else "the model"
        return f"{layer}, at {line}" if line else layer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self.paused:
            return result
        args, kwargs = TREE_MAP.get()(unwrapped, (args, kwargs or {}))
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        try:
            self._note(name, result, args, {_ALIASES.get(k, k): v for k, v in kwargs.items()})
        except Untranslatable as error:
            self.refusal = self.refusal or Untranslatable(error.what, self.where())
            raise
        return result

    def _note(self, name: str, result: Any, args: Any, kwargs: dict[str, Any]) -> None:
        given = list(tensors_in([args, kwargs]))
        if name.startswith("new_") or name.endswith("_like"):
            given = []  # These read a tensor's shape and type alone.
        elif name in _SAME or name.endswith("_as"):
            given = given[:1]
        tracked = [tensor for tensor in given if tensor in self.known]
        if not any(True for _ in tensors_in(result)):
            if tracked and name in _READING:
                what = "assigning to a part of" if name == "setitem" else "reading the value of"
                raise Untranslatable(f"{what} a tensor")
        elif any(tensor in self.stacks for tensor in given):
            self._unstack(name, result, *args[:2])
        elif not tracked:
            self._loose(name, result, args, kwargs, given)
        elif name in _SAME and _keeps_values(tracked[0], result):
            self.known[result] = self.known[tracked[0]]
        elif name not in self.handlers:
            raise Untranslatable(name)
        else:
            try:
                inspect.signature(self.handlers[name]).bind(self, result, *args, **kwargs)
            except TypeError:
                raise Untranslatable(f"{name} with these arguments") from None
            self.handlers[name](self, result, *args, **kwargs)

    def _unstack(self, name: str, result: Any, stack: Any, key: Any = None) -> None:
        rows = self.stacks.get(stack, []) if torch.is_tensor(stack) else []
        row = key[0] if isinstance(key, tuple) else key
        whole = rows and torch.is_tensor(result) and result.shape == rows[0].shape
        if whole and name == "getitem" and isinstance(row, int):
            self.known[result] = rows[row]
        elif whole and len(rows) == 1 and name in ("squeeze", "view", "reshape"):
            self.known[result] = rows[0]
        else:
            raise Untranslatable(f"{name} of a recurrent layer's state")

    def _loose(
        self, name: str, result: Any, args: Any, kwargs: Any, given: list[torch.Tensor]
    ) -> None:
        """A step that does not involve the batch. Most give a constant, which needs no note."""
        first = given[0] if given else None
        if name == "bernoulli" and len(args) == 2 and not torch.is_tensor(args[1]):
            self.masks[result] = Mask(args[1])
        elif name == "dropout" and kwargs["training"] and args[0].eq(1).all():
            self.masks[result] = Mask(1 - kwargs["p"], scaled=True)
        elif name.startswith(_DRAWING):
            raise Untranslatable(f"drawing random numbers with {name}")
        elif any(tensor in self.masks for tensor in given):
            mask = self.masks.get(first)
            if not (
                mask and name in ("div", "truediv") and not mask.scaled and args[1] == mask.kept
            ):
                raise Untranslatable(f"{name} of a random mask")
            self.masks[result] = Mask(mask.kept, scaled=True)
        elif any(tensor in self.trained for tensor in given):
            whole = name == "getitem" and first is not None and result.numel() == first.numel()
            if not (whole or name in _KEEPING + _SAME) or first not in self.trained:
                raise Untranslatable(f"{name} of a parameter")
            self.trained[result] = self.trained[first]

    def node(self, tensor: Any) -> Node:
        if not torch.is_tensor(tensor) or tensor not in self.known:
            raise Untranslatable("a layer whose input does not come from the batch")
        found: Node = self.known[tensor]
        return found

    def add(
        self,
        result: torch.Tensor,
        op: g.Operation,
        inputs: Sequence[Node],
        batch: int | None = None,
        weight: torch.Tensor | None = None,
    ) -> Node:
        """`weight` is a layer's main tensor. The batch axis is the first input's by default."""
        axis = inputs[0].batch if batch is None else batch
        if isinstance(op, g.ByChannel) and axis:
            raise Untranslatable("a layer whose first axis is not that of the samples")
        node = Node(op, tuple(inputs), tuple(result.shape), axis, where=self.where())
        if self.frames and self.frames[-1].leaf and not isinstance(op, g.Permute):
            node.name, self.frames[-1].leaf = self.frames[-1].name, False
        if weight is not None:
            names = [name for name, tensor in self.tensors.items() if tensor is weight]
            if not names:
                raise Untranslatable("a layer whose weights are computed")
            node.weights, node.frozen = names[0], not weight.requires_grad
            node.name = node.name or names[0].rpartition(".")[0] or names[0]
        self.nodes.append(node)
        self.known[result] = node
        return node

    def operands(self, values: Sequence[Any], shape: Sequence[int]) -> tuple[list[Node], int]:
        """Of an operation on whole tensors that gives this shape, and the axis of its samples."""
        tracked = [self.known[v] for v in values if torch.is_tensor(v) and v in self.known]
        if any((len(n.shape), n.batch) != (len(shape), tracked[0].batch) for n in tracked):
            raise Untranslatable("broadcasting across the samples of a batch")
        batch = tracked[0].batch
        nodes = [self._operand(value, len(shape), batch) for value in values]
        self.nodes += [node for node in nodes if node not in tracked]
        return nodes, batch

    def _operand(self, value: Any, rank: int, batch: int) -> Node:
        if not torch.is_tensor(value):
            return Node(g.Scalar(value), (), (1,) * rank, batch)
        if value in self.known:
            return self.node(value)
        if value in self.masks:
            raise Untranslatable("a random mask that is not used as dropout")
        shape = (1,) * (rank - value.ndim) + tuple(value.shape)
        if name := self.trained.get(value):
            own = self.tensors[name].detach()
            per_sample = shape[batch] == BATCH and value.numel() == BATCH * own.numel()
            if not per_sample and (shape[batch], value.numel()) != (1, own.numel()):
                raise Untranslatable(
                    "a parameter that is repeated along another axis than the batch"
                )
            op = g.Parameter(*_spread(own), per_sample)
            return Node(op, (), shape, batch, name, name, where=self.where())
        values = value.detach().numpy().astype(np.float32).reshape(shape)
        if values.size == 1:
            return Node(g.Scalar(float(str(values.ravel()[0]))), (), shape, batch)
        if values.size > _MAX_CONSTANT or shape[batch] > 1 or not np.isfinite(values).all():
            raise Untranslatable(f"a constant of {values.size:,} values")
        name = next((name for name, tensor in self.tensors.items() if tensor is value), "")
        return Node(g.Constant(values), (), shape, batch, name, where=self.where())


def _keeps_values(given: torch.Tensor, cast: torch.Tensor) -> bool:
    ids = (torch.int32, torch.int64)
    return cast.dtype == torch.float32 or (given.dtype in ids and cast.dtype in ids)


def _spread(values: torch.Tensor) -> tuple[float, float]:
    """Their mean and deviation, without the digits that come from chance."""
    mean, deviation = values.mean().item(), values.std(correction=0).item()
    if values.min() == values.max():
        return float(f"{mean:.6g}"), 0.0
    by_chance = abs(mean) < 4 * deviation / values.numel() ** 0.5
    return 0.0 if by_chance else float(f"{mean:.2g}"), float(f"{deviation:.2g}")
