"""Records a forward pass as nodes, from the torch functions that it calls.

A Keras model runs on the torch backend, so its own layers and `keras.ops` end up here too.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from suite.frameworks.keras.internals import unwrapped
from suite.frameworks.torch.internals import TREE_MAP
from suite.models.inspect.tracing import tensors_in
from suite.models.translate.graph import ChannelOp, Node, Operation, Untranslatable
from suite.models.translate.user_lines import running_line

#: The recorded batch's size. In a reshape, 1 could not be told from any other axis of that size.
BATCH_SIZE = 3
_VALUE_ACCESS = ("item", "bool", "int", "float", "index", "tolist", "numpy", "array", "setitem")
_RANDOM = ("rand", "normal", "uniform", "bernoulli", "multinomial", "poisson", "exponential")
#: These keep a parameter's values and their order.
_VIEWS = ("view", "reshape", "unsqueeze", "squeeze", "expand", "broadcast_to", "repeat", "tile")
_CASTS = ("to", "contiguous", "clone", "float", "type_as", "cpu", "long", "int")
_KEYWORD_ALIASES = {"axis": "dim", "keepdims": "keepdim", "axis0": "dim0", "axis1": "dim1"}

#: A handler adds the nodes for one call of a torch function. It takes the recorder, the call's
#: result and then torch's own arguments. A call that does not fit its signature is refused.
Handler = Callable[..., None]
_HANDLERS: dict[str, Handler] = {}


def handles(*functions: str) -> Callable[[Handler], Handler]:
    """Registers the handler of these torch functions. A `{}` in a name stands for 1, 2 and 3."""

    def register(handler: Handler) -> Handler:
        _HANDLERS.update({name.format(dims): handler for name in functions for dims in (1, 2, 3)})
        return handler

    return register


@dataclass(frozen=True)
class DropoutMask:
    """Random zeros and ones, which hand-written dropout scales and multiplies with."""

    keep_rate: float
    scaled: bool = False


@dataclass
class LayerInfo:
    name: str
    type: str
    #: Whether the next node gets its name. That starts true if it has no layers inside.
    names_node: bool
    #: The line that made it, or "" if its code is the user's and so has a line of its own.
    line: str


class Recorder(TorchFunctionMode):
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.tensors = tensors
        self.nodes: list[Node] = []
        #: The node of each tensor that derives from the batch.
        self.tracked: Any = WeakIdKeyDictionary()
        #: The name of each trained tensor, which its views share.
        self.trained: Any = WeakIdKeyDictionary(
            {tensor: name for name, tensor in tensors.items() if tensor.requires_grad}
        )
        self.masks: Any = WeakIdKeyDictionary()
        #: The nodes for the rows of a recurrent layer's final state, which has none as a whole.
        self.state_rows: Any = WeakIdKeyDictionary()
        #: The layers that are running, with the innermost last.
        self.layers = [LayerInfo("", "", False, "")]
        #: The torch function that is being recorded, without any underscores around its name.
        self.function = ""
        self.paused = False
        self.outermost_frame = sys._getframe(1)
        #: Keras rewraps an error that passes through its layers, so the first is kept here.
        self.refusal: Untranslatable | None = None

    @contextlib.contextmanager
    def inside(self, layer: LayerInfo) -> Iterator[None]:
        self.layers.append(replace(layer))
        try:
            yield
        except Untranslatable as error:
            self.refusal = self.refusal or Untranslatable(error.what, self.where())
            raise
        finally:
            self.layers.pop()

    def where(self) -> str:
        layer = self.layers[-1]
        line = layer.line or running_line(self.outermost_frame)
        title = f"{layer.name} ({layer.type})" if layer.name else "the model"
        return f"{title}, at {line}" if line else title

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self.paused:
            return result
        args, kwargs = TREE_MAP.get()(unwrapped, (args, kwargs or {}))
        self.function = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        try:
            self._record(result, args, {_KEYWORD_ALIASES.get(k, k): v for k, v in kwargs.items()})
        except Untranslatable as error:
            self.refusal = self.refusal or Untranslatable(error.what, self.where())
            raise
        return result

    def _record(self, result: Any, args: Any, kwargs: dict[str, Any]) -> None:
        name, inputs = self.function, list(tensors_in([args, kwargs]))
        if name.startswith("new_") or name.endswith("_like"):
            inputs = []  # These read a tensor's shape and type alone.
        elif name in _CASTS or name.endswith("_as"):
            inputs = inputs[:1]
        tracked = [tensor for tensor in inputs if tensor in self.tracked]
        if not list(tensors_in(result)):
            if tracked and name in _VALUE_ACCESS:
                what = "assigning to a part of" if name == "setitem" else "reading the value of"
                raise Untranslatable(f"{what} a tensor")
        elif any(tensor in self.state_rows for tensor in inputs):
            self._select_state_row(result, *args[:2])
        elif not tracked:
            self._follow_untracked(result, args, kwargs, inputs)
        elif name in _CASTS and _keeps_values(tracked[0], result):
            self.alias(result, tracked[0])
        elif name not in _HANDLERS:
            raise Untranslatable(name)
        else:
            try:
                inspect.signature(_HANDLERS[name]).bind(self, result, *args, **kwargs)
            except TypeError:
                raise Untranslatable(f"{name} with these arguments") from None
            _HANDLERS[name](self, result, *args, **kwargs)

    def _select_state_row(self, result: Any, state: Any, key: Any = None) -> None:
        rows = self.state_rows.get(state, []) if torch.is_tensor(state) else []
        row = key[0] if isinstance(key, tuple) else key
        is_whole_row = rows and torch.is_tensor(result) and result.shape == rows[0].shape
        if is_whole_row and self.function == "getitem" and isinstance(row, int):
            self.tracked[result] = rows[row]
        elif is_whole_row and len(rows) == 1 and self.function in ("squeeze", "view", "reshape"):
            self.tracked[result] = rows[0]
        else:
            raise Untranslatable(f"{self.function} of a recurrent layer's state")

    def _follow_untracked(self, result: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> None:
        """Follows masks and parameters through a call without the batch. The rest is constant."""
        name = self.function
        if name == "bernoulli" and len(args) == 2 and not torch.is_tensor(args[1]):
            self.masks[result] = DropoutMask(args[1])
        elif name == "dropout" and kwargs["training"] and args[0].eq(1).all():
            self.masks[result] = DropoutMask(1 - kwargs["p"], scaled=True)
        elif name.startswith(_RANDOM):
            raise Untranslatable(f"drawing random numbers with {name}")
        elif any(tensor in self.masks for tensor in inputs):
            mask = self.masks.get(inputs[0])
            divides = mask and not mask.scaled and name in ("div", "truediv")
            if not (divides and args[1] == mask.keep_rate):
                raise Untranslatable(f"{name} of a random mask")
            self.masks[result] = replace(mask, scaled=True)
        elif any(tensor in self.trained for tensor in inputs):
            takes_all = name == "getitem" and result.numel() == inputs[0].numel()
            if not (takes_all or name in _VIEWS + _CASTS) or inputs[0] not in self.trained:
                raise Untranslatable(f"{name} of a parameter")
            self.trained[result] = self.trained[inputs[0]]

    def node(self, tensor: Any) -> Node:
        if not torch.is_tensor(tensor) or tensor not in self.tracked:
            raise Untranslatable("a layer whose input does not come from the batch")
        return self.tracked[tensor]

    def alias(self, result: Tensor, tensor: Tensor) -> None:
        """Records a call that changes nothing."""
        self.tracked[result] = self.node(tensor)

    def add(
        self,
        result: Tensor,
        op: Operation,
        *inputs: Tensor | Node,
        batch_axis: int | None = None,
        weight: Tensor | None = None,
    ) -> Node:
        """`weight` is a layer's main tensor. The batch axis is the first input's by default."""
        sources = tuple(each if isinstance(each, Node) else self.node(each) for each in inputs)
        axis = sources[0].batch_axis if batch_axis is None else batch_axis
        if isinstance(op, ChannelOp) and axis != 0:
            raise Untranslatable("a layer whose first axis is not that of the samples")
        node = Node(op, sources, tuple(result.shape), axis, where=self.where())
        if (layer := self.layers[-1]).names_node and op.takes_layer_name:
            node.name = layer.name
            layer.names_node = False
        if weight is not None:
            node.weights = self.name_of(weight)
            if not node.weights:
                raise Untranslatable("a layer whose weights are computed")
            node.frozen = not weight.requires_grad
            node.name = node.name or node.weights.rpartition(".")[0] or node.weights
        self.nodes.append(node)
        self.tracked[result] = node
        return node

    def name_of(self, tensor: Tensor) -> str:
        return next((name for name, own in self.tensors.items() if own is tensor), "")


def _keeps_values(tensor: Tensor, cast: Tensor) -> bool:
    integers = (torch.int32, torch.int64)
    return cast.dtype == torch.float32 or (tensor.dtype in integers and cast.dtype in integers)
